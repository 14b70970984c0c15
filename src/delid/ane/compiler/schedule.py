"""Order the operators so that the work changes hands between the CPU and the ANE as seldom as it can."""

from collections import defaultdict
from collections.abc import Sequence

from delid.ane.compiler.lowering import Lowered
from delid.ane.compiler.tensor import Buffer


def schedule(nodes: Sequence[Lowered]) -> list[list[Lowered]]:
    """Return runs of nodes that alternate between the two devices."""
    return min((_as_early_as_possible(nodes, cpu_first) for cpu_first in (True, False)), key=len)


def _as_early_as_possible(nodes: Sequence[Lowered], cpu_first: bool) -> list[list[Lowered]]:
    ready: dict[str | Buffer, int] = {}
    runs = defaultdict(list)
    for item in nodes:
        # An operator may share a rearranged copy of its input with an earlier one, so buffers count too.
        needs: list[str | Buffer] = [*item.node.reads, *(x.buffer for step in item.work.steps for x in step.sources)]
        run = max((ready.get(need, 0) for need in needs), default=0)
        if (run % 2 == 0) != ((item.reason is not None) == cpu_first):
            run += 1
        runs[run].append(item)
        ready.update(dict.fromkeys(item.node.outputs, run))
        ready.update(dict.fromkeys((step.result.buffer for step in item.work.steps), run))
    return [runs[run] for run in sorted(runs)]
