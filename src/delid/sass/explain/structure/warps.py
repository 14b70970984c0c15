"""Which of a block's warps can come to a piece of code."""

import math

import numpy as np

from delid.sass.architecture import MOST_THREADS, WARP
from delid.sass.explain.structure.data_flow import DataFlow
from delid.sass.ir.primitives import Op, Ty
from delid.sass.ssa.by_thread import Numbers
from delid.sass.ssa.first_round import FirstRound
from delid.sass.ssa.values import Form, Value


class _ThreadsAlone(FirstRound):
    """It makes nothing up."""

    def _leaf(self, value: Value) -> Numbers | None:
        is_known = value.op in (Op.SHUFFLE, Op.REDUCE) or value.attr in ("threadIdx.x", "SR_LANEID")
        return super()._leaf(value) if is_known and value.op is not Form.PHI else None


def most_threads(flow: DataFlow) -> int:
    code = flow.study.code
    return math.prod(code.required_block) if code.required_block else code.max_threads or MOST_THREADS


def warps_reaching(flow: DataFlow, target: int) -> list[int]:
    """Only a test of the thread's index keeps a warp away."""
    threads = most_threads(flow)
    function, state = flow.function, _ThreadsAlone(flow.analysis, (threads, 1), ())
    reaching = {at: np.full(threads, at == function.entry) for at in function.blocks}
    for at, block in function.blocks.items():
        condition = flow.analysis.conditions.get(at)
        truths = state.of(condition) if condition and condition.type is Ty.PRED else None
        for side, following in enumerate(block.successors):
            if following >= 0:
                reaching[following] |= reaching[at] & (True if truths is None else truths != side)
    # Code that no thread reaches is still explained, as if all did.
    reached = np.flatnonzero(reaching[target]) if reaching[target].any() else np.arange(threads)
    return sorted(set((reached // WARP).tolist()))
