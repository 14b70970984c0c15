"""The kernel as structured pseudo-code, and the names that this gives its values."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from delid.sass.cfg.blocks import Function
from delid.sass.cgen.addresses import function_identifier
from delid.sass.cgen.inference import Types
from delid.sass.cgen.program import ProgramPrinter, annotated_function
from delid.sass.cgen.program.tree import Written
from delid.sass.cgen.spelling.tensor import abridged_run
from delid.sass.ir.primitives import Op
from delid.sass.ssa.analysis import Analysis
from delid.sass.ssa.values import Form, Value

_INDENT = "    "
_MOST_FUNCTIONS = 100
_ARRAYS = re.compile(r" *\w+ ((?:\w+(?:\[\d+\])*(?:, )?)+)(?: = \{\})?;")
_RUN = re.compile(r"\{([^{}()]+)\}")


class PseudoCode(NamedTuple):
    lines: list[tuple[str, frozenset[Value]]]
    names: dict[Value, str]


class _Printer(ProgramPrinter):
    def __init__(self, types: Types, wishes: Mapping[Value, str]) -> None:
        super().__init__(types)
        self.wishes = wishes
        # A name that the source uses for something else would mislead.
        in_source = {each.name for each in types.addresses.source.assignments}
        self._reserved = super().reserved_names() | (in_source - set(wishes.values()))

    def reserved_names(self) -> set[str]:
        return self._reserved


def routines_of(analysis: Analysis) -> set[int]:
    """The entries of the slow paths of operations that have been recognised as a whole."""
    calls = [each for each in analysis.effects() if each.op is Form.CALL and each.attr.entry is not None]
    return {each.attr.entry for each in calls} - {each.attr.entry for each in calls if each in analysis.users}


def pseudo_code(types: Types, source_names: Mapping[Value, str], routines: set[int]) -> PseudoCode:
    analysis = types.analysis
    result = PseudoCode([(text, frozenset()) for text in _tiles(types)], {})
    # `y[i] = max(x[i], 0.0f)` says more than two lines with the source's variable between them.
    inline = {each for each in source_names if each.op is Op.LOAD and _uses(analysis, each) <= 1}
    printer = _Printer(types, {value: name for value, name in source_names.items() if value not in inline})
    for function in [each for each in analysis.flow.functions if each.entry not in routines][:_MOST_FUNCTIONS]:
        body = list(_with_short_runs(annotated_function(printer, function)))
        result.lines.extend(body if function.kind == "kernel" else _framed(analysis, function, body))
        result.names.update({value: variable.text for value, variable in printer.variables.items()})
    if (left_out := len(analysis.flow.functions) - len(routines) - _MOST_FUNCTIONS) > 0:
        result.lines.append((f"// and {left_out} more functions", frozenset()))
    return result


def _with_short_runs(lines: Iterable[Written]) -> Iterator[tuple[str, frozenset[Value]]]:
    """A list of all the elements of an array, or of one row, is that array or row."""
    shapes: dict[str, list[int]] = {}

    def shortened(found: re.Match[str]) -> str:
        items = found[1].split(", ")
        shape = shapes.get(items[0].partition("[")[0], [])
        for start in range(len(shape)):
            row = items[0].removesuffix("[0]" * (len(shape) - start))
            if items == [row + "".join(f"[{at}]" for at in place) for place in product(*map(range, shape[start:]))]:
                return row
        return abridged_run(items)

    for text, values in lines:
        if declaration := _ARRAYS.fullmatch(text):
            for name, *lengths in (re.findall(r"\w+", each) for each in declaration[1].split(", ")):
                shapes[name] = list(map(int, lengths))
        yield _RUN.sub(shortened, text) if any(each.op is Op.MATRIX for each in values) else text, values


def _tiles(types: Types) -> Iterator[str]:
    for array in sorted((each for each in types.arrays if each.comment), key=lambda each: each.offset):
        lengths = "".join(f"[{each}]" for each in array.rows or [""])
        yield f"__shared__ {types.element(array)} {array.name}{lengths};{array.comment}"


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
