"""A model's tree of modules, with the time and the error of each."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from delid.ane import Program
from delid.ane.check import LayerError
from delid.ane.compiler.placement import Operator
from delid.ane.modules import Module
from delid.core.words import counted
from delid.report.ane.scores import error_text
from delid.report.document import Block, Branch, Column, Measure, Tree
from delid.report.quantities import quantity

_MOST_MARKED = 3


def tree(
    program: Program,
    modules: Sequence[Module],
    layers: Sequence[LayerError] = (),
    details: Callable[[Operator], Sequence[Block]] = lambda _: (),
) -> Tree:
    """A module has the sum of its operators' times, and the largest of their errors."""
    seconds = {each.name: each.seconds for each in program.estimate().operators}
    errors = {each.name: each.added for each in layers if not each.inherits}
    marks = {"slowest": _largest(seconds), "largest error": _largest(errors)}
    total = sum(seconds.values())

    def cells(module: Module) -> Iterator[str]:
        operators = module.operators
        on_cpu = sum(each.device == "cpu" for each in operators)
        macs, time = sum(each.macs for each in operators), sum(seconds.get(each.name, 0) for each in operators)
        yield module.name + (f" × {len(module.parts)}" if module.is_repeat else "")
        yield module.operator.kind if module.operator else counted(len(operators), "operator")
        yield "ANE" if not on_cpu else "CPU" if on_cpu == len(operators) else f"{on_cpu} on CPU"
        yield Measure(quantity(macs) if macs else "", macs)
        yield Measure(quantity(time, "s") if time else "untimed" if on_cpu else "", time)
        yield Measure(f"{time / total:.1%}" if time else "", time)
        if layers:
            error = max((errors[each.name] for each in operators if each.name in errors), default=None)
            yield Measure("" if error is None else error_text(error), error or 0)

    def branch(module: Module) -> Branch:
        names = {each.name for each in module.operators}
        worst = ", ".join(mark for mark, marked in marks.items() if not names.isdisjoint(marked))
        row, parts = tuple(cells(module)), tuple(map(branch, module.parts))
        if module.operator:
            return Branch(row, details=details(module.operator), mark=worst, full_name=module.operator.name)
        return Branch(row, parts, mark=worst, is_repeat=module.is_repeat)

    numbers = ("Multiply-adds", "Time", "Share", *(["Error added"] if layers else []))
    columns = [Column("Module", "code"), Column("Type"), Column("On"), *(Column(it, "number") for it in numbers)]
    return Tree(columns, tuple(map(branch, modules)))


def _largest(amounts: Mapping[str, float]) -> list[str]:
    """The few that stand out, with their equals. A NaN is as bad as can be."""
    sizes = {name: math.inf if math.isnan(amount) else amount for name, amount in amounts.items() if amount}
    top = sorted(sizes.values(), reverse=True)[: min(_MOST_MARKED, max(len(sizes) // 8, 1))]
    return [name for name, size in sizes.items() if size >= top[-1]]
