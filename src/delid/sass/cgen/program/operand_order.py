"""Undoes the compiler's swapping of operands, so that like operations are written alike."""

from collections.abc import Hashable

from delid.sass.cgen.addresses import Array
from delid.sass.cgen.inference import Types
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ssa.polynomials import CONSTANT, Polynomials, as_key
from delid.sass.ssa.values import Form, Value

_COMMUTING = (Op.FADD, Op.FMUL, Op.FMA, Op.FMIN, Op.FMAX)
_COMMUTING_PAIRS = ("__hadd2", "__hmul2", "__hfma2")
_PASSING_ON = (Op.BITCAST, Op.ITEM, Op.TRUNC, Op.HIGH, Op.PACK, Op.FLOAT_TO_FLOAT, Op.FLUSH, Op.SELECT, Form.PHI)
_FARTHEST = 8


def swapped_values(types: Types) -> set[Value]:
    """Those whose first two operands come the other way round than in the first operation on such operands.

    Two loads come in the order of their arrays.
    """
    first_seen: dict[Hashable, Hashable] = {}
    swapped = set()
    for value in sorted(filter(_commutes, types.analysis.users), key=lambda each: each.number):
        origins = [_origin(types, each) for each in value.args[:2]]
        # Of two NaNs, arithmetic on doubles passes on a certain one. A tile's products are worth that.
        if value.type is Ty.F64 and not all(each.op is Op.LOAD and each.attr.space is Space.SHARED for each in origins):
            continue
        (left, left_place), (right, right_place) = (_kind(types, each) for each in origins)
        is_right_first = origins[0].op is origins[1].op is Op.LOAD and left_place > right_place
        leading = first_seen.setdefault((value.op, frozenset((left, right))), right if is_right_first else left)
        if left_place > right_place if left == right else left != leading:
            swapped.add(value)
    return swapped


def _commutes(value: Value) -> bool:
    return value.op in _COMMUTING or (value.op is Form.PAIRWISE and value.attr[0].startswith(_COMMUTING_PAIRS))


def _origin(types: Types, value: Value) -> Value:
    for _ in range(_FARTHEST):
        if value.op not in _PASSING_ON:
            break
        sources = types.addresses.sources(value) or value.args
        value = next((each for each in sources if each.op is not Op.CONST), sources[0])
    return value


def _kind(types: Types, value: Value) -> tuple[Hashable, tuple[int, ...]]:
    """With its parameter and its offset, for a load."""
    if value.op is Form.PARAMETER:
        return value, ()
    if value.op is not Op.LOAD:
        return value.op, ()
    address = Polynomials.within(types.analysis.graph).of(value.args[0])
    by_thread = as_key({term: table for term, table in address.items() if term.axis})
    base, constant = types.location(value.args[0], value.attr).base, int(address.get(CONSTANT, [0])[0])
    if isinstance(base, Array):
        return (base, by_thread), (0, constant)
    pointers = [each.attr for each in types.addresses.roots(base) if each.op is Form.PARAMETER]
    return (*pointers, by_thread), (*pointers, constant)
