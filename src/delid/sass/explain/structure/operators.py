"""What a kernel is, by what its data passes through."""

from collections import Counter
from collections.abc import Sequence

from delid.core.words import joined
from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import (
    COPYING,
    FLOATS,
    FUNCTION_NAMES,
    DataFlow,
    function_of,
    is_access,
    space_of,
)
from delid.sass.explain.structure.products import MatrixProduct, load_behind
from delid.sass.explain.structure.reductions import WELFORD, Reductions
from delid.sass.explain.structure.softmax import Softmax
from delid.sass.explain.subjects import plain
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ir.traits import CROSS_LANE
from delid.sass.ssa.values import Form, Value


def product_claim(flow: DataFlow, products: Sequence[MatrixProduct], main: MatrixProduct, is_matrix: bool) -> Claim:
    places = flow.study.addresses_of(*main.values)
    if not is_matrix:
        loads = [load for word in (*main.steps[0].a, *main.steps[0].b) if (load := load_behind(flow, word))]
        arrays = f" of {flow.listed(loads)}" if all(each.site for each in loads) else ""
        return Claim("operator", f"Sums of products{arrays}, as in a dot product or a convolution.", places)
    unit = "on tensor cores" if main.instruction else f"on {FLOATS[main.values[0].type]} FMAs"
    together = [each for each in products if each.loop is main.loop and each.instruction]
    results = [flow.downstream(each.values, stop=flow.is_carried) for each in together]
    is_chain = any(not after.isdisjoint(it.steps[0].a + it.steps[0].b) for after in results for it in together)
    if len(together) > 1 and is_chain:
        return Claim(
            "operator", f"A chain of matrix products {unit}, in which one's result is another's factor.", places
        )
    if any(each.op is Op.BULK_COPY and each.attr.im2col for each in flow.effects):
        return Claim("operator", f"A convolution as an implicit GEMM, {unit}.", places)
    return Claim("operator", f"A matrix product (GEMM) {unit}.", places)


def reducing_claim(flow: DataFlow, reductions: Reductions, softmax: Softmax) -> Claim | None:
    places, sums = flow.study.addresses_of, reductions.results("sum", WELFORD)
    if softmax.divisions and not flow.downstream(softmax.divisions).isdisjoint(flow.outputs):
        text = "Softmax: exponentials of the values less their maximum, divided by their sum."
        return Claim("operator", text, places(*softmax.exponentials, *softmax.divisions))
    if softmax.logarithms:
        text = "Log-sum-exp, as in log-softmax or cross-entropy: the logarithm of a sum of exponentials."
        return Claim("operator", text, places(*softmax.exponentials, *softmax.logarithms))
    after_sums = flow.downstream(sums)
    roots = flow.where(lambda each: function_of(each) == "root" and each in after_sums)
    if roots and _scales_data(flow, roots):
        terms = [_terms(flow, each) for each in sums]
        if reductions.results(WELFORD) or "elements" in terms:
            return Claim("operator", "Normalisation by mean and variance, as in LayerNorm.", places(*roots))
        if "squares" in terms:
            return Claim("operator", "Normalisation by the root of a sum of squares, as in RMSNorm.", places(*roots))
    across = [*reductions.by_lanes, *reductions.by_trees]
    own = [each for each in across if each.is_scan] or across or reductions.in_threads
    results = [each.value for each in own]
    after = flow.downstream(results)
    if own and own[0].is_scan and any(each.op is Op.STORE and each.args[0] in after for each in flow.effects):
        text = "Data moves to places that a scan gives, as in a radix sort or a stream compaction."
        return Claim("operator", text, places(*results))
    if after.isdisjoint(flow.outputs):
        return None
    is_shared = across or any(space_of(each) is Space.SHARED or each.op is Op.ATOMIC for each in after)
    kind = f"{'A scan' if own[0].is_scan else 'A reduction'}{'' if is_shared else ' within each thread'}"
    return Claim("operator", f"{kind}: {reductions.named(own)}{_functions_in(flow)}.", places(*results))


def _scales_data(flow: DataFlow, roots: Sequence[Value]) -> bool:
    scales = flow.downstream(roots)
    # The steps that refine a root multiply it by its own operand.
    own = {each for root in roots for each in flow.upstream(root.args[0], lambda it: it.op in COPYING)}
    products = (each for each in scales if each.op in (Op.FMUL, Op.FMA) or function_of(each) == "division")
    factors = {plain(it.args[0] if it.op is Op.FNEG else it) for each in products for it in each.args[:2]}
    return not flow.data.isdisjoint(factors - scales - own)


def _terms(flow: DataFlow, total: Value) -> str | None:
    """What a sum adds up."""
    parts = flow.feeding([total])
    products = [each.args[:2] for each in parts if each.op in (Op.FMUL, Op.FMA) and flow.data.issuperset(each.args[:2])]
    if products:
        return "squares" if any(first is second for first, second in products) else None
    return "elements" if any(is_access(each, Op.LOAD, Space.GLOBAL) for each in parts) else None


def _functions_in(flow: DataFlow) -> str:
    functions = dict.fromkeys(function_of(each) for each in flow.values if each in flow.data)
    names = [FUNCTION_NAMES.get(name, name) for name in functions if name]
    return f", with {joined(names)}" if names else ""


def plain_claim(flow: DataFlow) -> Claim | None:
    """For a kernel with no products and no reductions."""
    loads, outputs = flow.accesses(Op.LOAD, Space.GLOBAL), flow.outputs
    if not outputs or any(_is_opaque(flow, each) for each in flow.effects):
        return None
    places, target = flow.study.addresses_of(*outputs), flow.listed(outputs)
    data = flow.data
    indexed = [each for each in flow.effects if space_of(each) and each.args[0] in data and _has_loaded_index(each)]
    if counts := [it for it in indexed if it.op is Op.ATOMIC and it.attr.operation == "add" and it.args[1].constant]:
        text = "A histogram: atomics count at places that depend on the data."
        return Claim("operator", text, flow.study.addresses_of(*counts))
    stored = flow.feeding(outputs)
    sources = [each for each in loads if each in stored] or [each for each in loads if not data.isdisjoint(outputs)]
    is_copy = bool(sources) and all(each.op in COPYING for each in flow.downstream(sources))
    if any(each.op in CROSS_LANE or space_of(each) is Space.SHARED or each.op is Op.BULK_COPY for each in flow.effects):
        stages = [each for each in flow.effects if space_of(each) is Space.SHARED]
        if (
            is_copy
            and stages
            and not indexed
            and not any(each.op is Op.COMPARE and each.args[0] in data for each in flow.values)
        ):
            return Claim(
                "operator", f"A copy of {flow.listed(sources)} through shared memory, as in a transpose.", places
            )
        return None
    if scattered := [each for each in indexed if space_of(each) is Space.GLOBAL]:
        kind, verb = ("scatter", "writes") if any(each.op is not Op.LOAD for each in scattered) else ("gather", "reads")
        arrays = flow.listed(each for each in scattered if (each.op is Op.LOAD) == (verb == "reads"))
        text = f"A {kind}{_functions_in(flow)}: it {verb} {arrays} at places that depend on the data."
        return Claim("operator", text, places)
    if any(each.op is not Op.STORE for each in outputs) or any(flow.is_carried(each) for each in data):
        return None
    loops = [(loop, store) for store in outputs for loop in flow.function.loops if flow.within(loop, [store])]
    if not all(flow.moves_with(*each) for each in loops):
        return None
    if is_copy and not any(each.op is Op.COMPARE and not data.isdisjoint(each.args) for each in flow.values):
        return Claim("operator", f"A copy from {flow.listed(sources)} to {target}.", places)
    if not sources:
        return None
    kind = "A stencil or a window" if _most_elements(flow, outputs[0]) > 2 else "Elementwise"
    return Claim(
        "operator", f"{kind}: each thread works out {target} from {flow.listed(sources)}{_functions_in(flow)}.", places
    )


def _is_opaque(flow: DataFlow, effect: Value) -> bool:
    is_call = effect.op is Form.CALL and bool(flow.users(effect))
    return is_call or effect.op in (Form.UNKNOWN, Op.UNMODELLED)


def _has_loaded_index(access: Value) -> bool:
    """A loaded pointer is not one."""
    parts = walk([access.args[0]], stop=lambda each: each.site is not None)
    return access.args[0].type is Ty.B32 or any(
        each.op in (Op.MUL, Op.SHL)
        and any(it.op is Op.LOAD and it.site for it in walk([each], stop=lambda it: it.site is not None))
        for each in parts
    )


def _most_elements(flow: DataFlow, store: Value) -> int:
    """That one stored element takes from one array."""
    word = store.args[1]
    parts = walk([word], stop=lambda each: each.site is not None)
    arrays = Counter(flow.array(each) for each in parts if is_access(each, Op.LOAD, Space.GLOBAL))
    return max(arrays.values(), default=0)
