"""The table from operations to their spellings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from delid.sass.cgen.expression import Expression, call
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value

if TYPE_CHECKING:
    from delid.sass.cgen.printer import Printer

Spelling = Callable[["Printer", Value], Expression]
_SPELLINGS: dict[Op | Form, Spelling] = {}
_EXACT: set[Op | Form] = {Op.CONST}


def spelling(*ops: Op | Form, is_exact: bool = False) -> Callable[[Spelling], Spelling]:
    """`is_exact` promises that, from an exact printer, it compiles to the same bits. Otherwise it is pseudo-code."""
    _EXACT.update(ops if is_exact else ())

    def register(spell: Spelling) -> Spelling:
        _SPELLINGS.update(dict.fromkeys(ops, spell))
        return spell

    return register


def has_exact_spelling(op: Op | Form) -> bool:
    return op in _EXACT


def spelled(p: Printer, v: Value) -> Expression:
    if v.op in _SPELLINGS:
        return _SPELLINGS[v.op](p, v)
    return applied(p, v, v.op.name.lower() + (f"_{v.attr}" if isinstance(v.attr, str) else ""))


def applied(p: Printer, v: Value, name: str) -> Expression:
    """A function of the value's own arguments."""
    return call(name, p.types.of(v), *(p.operand(each) for each in p.arguments(v)))
