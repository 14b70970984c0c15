"""Signs and constant operands of floats. Arithmetic itself is never rearranged."""

from delid.sass.analysis.graph import Graph, rule
from delid.sass.analysis.values import Value
from delid.sass.ir.primitives import Op


@rule(Op.FNEG, Op.FABS)
def sign(g: Graph, v: Value) -> Value | None:
    (operand,) = v.args
    if v.op is operand.op is Op.FNEG:
        return operand.args[0]
    if v.op is Op.FABS and operand.op in (Op.FNEG, Op.FABS):
        return g.make(Op.FABS, v.type, *operand.args)
    return None


@rule(Op.FMIN, Op.FMAX)
def bound_last(g: Graph, v: Value) -> Value | None:
    left, right = v.args
    if left.op is Op.CONST and right.op is not Op.CONST:
        return g.make(v.op, v.type, right, left, attr=v.attr)
    return None
