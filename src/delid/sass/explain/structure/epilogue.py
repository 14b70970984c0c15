"""What becomes of a product's result on its way to global memory."""

import re
from collections.abc import Iterator

from delid.core.words import joined
from delid.sass.cfg.blocks import Loop
from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import (
    COPYING,
    FLOATS,
    FUNCTION_NAMES,
    SCALING,
    DataFlow,
    function_of,
    is_access,
    space_of,
)
from delid.sass.explain.structure.products import MatrixProduct
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.values import Form, Value


def epilogue_claims(flow: DataFlow, product: MatrixProduct, loop: Loop | None, steps: set[Value]) -> Iterator[Claim]:
    """`steps` are those of all the products."""
    after = flow.downstream(product.values)
    outputs = [each for each in flow.outputs if each in after]
    if not outputs:
        return
    atomics = [each for each in outputs if each.op is Op.ATOMIC or (each.op is Op.BULK_COPY and each.attr.reduction)]
    if atomics:
        text = "Partial sums are added to global memory atomically, as in split-K."
        yield Claim("split-K", text, flow.study.addresses_of(*atomics))
    in_loop = set(flow.within(loop, after)) if loop and not flow.within(loop, outputs) else set()
    sums = flow.downstream(product.values, stop=lambda each: each.op not in COPYING and each not in steps)
    later = (
        flow.downstream(sums - in_loop | {each for each in sums if each in steps}, stop=steps.__contains__) - in_loop
    )
    found = [it for each in sorted(later - steps, key=lambda it: it.number) for it in _actions(flow, each, after)]
    added = [each for each in found if isinstance(each, Value)]
    from_global = [each for each in added if space_of(each) is Space.GLOBAL]
    adding = f"adds values from {flow.listed(from_global) if from_global else 'shared memory'}"
    actions = dict.fromkeys(each if isinstance(each, str) else adding for each in found)
    if any(is_access(each, Op.STORE, Space.SHARED) for each in later):
        actions["passes it through shared memory"] = None
    widest = max((each.attr.size for each in outputs if each.op is Op.STORE), default=0)
    means = (
        " by TMA"
        if any(each.op is Op.BULK_COPY for each in outputs)
        else f", {widest} bytes at a time"
        if widest
        else ""
    )
    actions[f"{'adds it to' if atomics else 'stores it in'} {flow.listed(outputs)}{means}"] = None
    first, *others = actions
    text = f"It {joined([first.replace(' it', ' the result', 1), *others])}."
    yield Claim("epilogue", text, flow.study.addresses_of(*outputs))


def _actions(flow: DataFlow, value: Value, results: set[Value]) -> Iterator[str | Value]:
    """In words, or the load that is added."""
    if name := function_of(value):
        yield "divides it" if name == "division" else f"applies {FUNCTION_NAMES.get(name, name)}"
    elif value.op is Op.FLOAT_TO_FLOAT and value.type.bits < value.args[0].type.bits:
        yield f"rounds it to {FLOATS.get(value.type, value.type.label)}"
    elif value.op is Op.FMAX and any(each.constant == 0 for each in value.args):
        yield "applies ReLU"
    elif value.op in (Op.FMAX, Op.FMIN) or (value.op is Form.PAIRWISE and re.search("max|min", value.attr[0])):
        yield "clamps it"
    elif value.op in (Op.FADD, Op.FMUL, Op.FMA):
        factors, addends = ((), value.args) if value.op is Op.FADD else (value.args[:2], value.args[2:])
        if results.isdisjoint(factors):
            factors, addends = (), (*factors, *addends)
        for factor in (each for each in factors if each not in results):
            if any(function_of(it) == "division" for it in flow.upstream(factor, lambda each: each.op in SCALING)):
                yield "divides it"
            elif factor.op is not Op.CONST:
                yield "scales it"
        sources = (it for each in addends if each not in results for it in flow.upstream(each))
        if load := next((each for each in sources if each.op is Op.LOAD and each.site), None):
            yield load
