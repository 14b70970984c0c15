"""The kernel as structured pseudo-code, and the names that this gives its values."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from delid.sass.analysis.addresses import function_identifier
from delid.sass.analysis.blocks import Function
from delid.sass.analysis.inference import Types
from delid.sass.analysis.program import ProgramPrinter, annotated_function
from delid.sass.analysis.ssa import Analysis
from delid.sass.analysis.values import Form, Value
from delid.sass.ir.primitives import Op

_INDENT = "    "


class PseudoCode(NamedTuple):
    lines: list[tuple[str, frozenset[Value]]]
    names: dict[Value, str]


class _Printer(ProgramPrinter):
    def reserved_names(self) -> set[str]:
        """A name that the source uses for something else would mislead."""
        in_source = {each.name for each in self.types.addresses.source.assignments}
        return super().reserved_names() | (in_source - set(self.wishes.values()))


def is_routine(analysis: Analysis, function: Function) -> bool:
    """Whether it is the slow path of an operation that has been recognised as a whole."""
    calls = [each for each in analysis.effects() if each.op is Form.CALL and each.attr.entry == function.entry]
    return function.kind == "device" and bool(calls) and not any(each in analysis.users for each in calls)


def pseudo_code(types: Types, source_names: Mapping[Value, str]) -> PseudoCode:
    analysis = types.analysis
    result = PseudoCode([], {})
    for function in analysis.flow.functions:
        if is_routine(analysis, function):
            continue
        printer = _Printer(types)
        # `y[i] = max(x[i], 0.0f)` says more than two lines with the source's variable between them.
        printer.wishes = {
            value: name for value, name in source_names.items() if value.op is not Op.LOAD or _uses(analysis, value) > 1
        }
        body = [(each.text, each.values) for each in annotated_function(printer, function)]
        result.lines.extend(body if function.kind == "kernel" else _framed(analysis, function, body))
        result.names.update({value: variable.text for value, variable in printer.variables.items()})
    return result


def _uses(analysis: Analysis, value: Value) -> int:
    users = analysis.users.get(value, ())
    return sum(_uses(analysis, user) if user.op in (Op.BITCAST, Op.FLUSH) else 1 for user in users)


def _framed(
    analysis: Analysis, function: Function, body: list[tuple[str, frozenset[Value]]]
) -> Iterator[tuple[str, frozenset[Value]]]:
    inputs = ", ".join(map(str, analysis.signatures[function.entry].inputs))
    if function.kind == "device":
        head = f"{function_identifier(function.name)}({inputs}) {{"
    else:
        head = f"{{  // from {function.entry:#06x}, which nothing is seen to reach"
    yield from (("", frozenset()), (head, frozenset()))
    yield from ((_INDENT + text, values) for text, values in body)
    yield "}", frozenset()
