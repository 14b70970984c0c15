"""What a kernel is, by what its data passes through."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations

from delid.sass.cfg.blocks import Loop
from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import DataFlow, function_of, in_words, is_access, space_of
from delid.sass.explain.structure.products import MatrixProduct, load_behind
from delid.sass.explain.structure.reductions import COMPARISON, WELFORD, Reductions
from delid.sass.explain.subjects import plain
from delid.sass.ir.graph import walk
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.ir.traits import CROSS_LANE
from delid.sass.ssa.values import Form, Value, bare

_COPYING = (
    Op.LOAD,
    Op.STORE,
    Op.ITEM,
    Op.BITCAST,
    Op.PACK,
    Op.TRUNC,
    Op.HIGH,
    Op.ZEXT,
    Op.PERMUTE,
    Op.SELECT,
    Form.PHI,
)
_FUNCTION_NAMES = {"root": "a square root", "division": "a division"}
_MINUS_INFINITY = 0xFF800000


class Softmax:
    """The exponentials of values less their maximum, and what is done with their sum."""

    def __init__(self, flow: DataFlow, reductions: Reductions) -> None:
        self._flow, self.maxima = flow, reductions.results("max", COMPARISON)
        after_maxima = flow.downstream(self.maxima)
        self.exponentials = flow.where(lambda each: function_of(each) == "exp" and each in after_maxima)
        self.after = flow.downstream(self.exponentials)
        self.sums = [each for each in reductions.results("sum") if each in self.after]
        after_sums = flow.downstream(self.sums)
        self.divisions = flow.where(lambda each: function_of(each) == "division" and each.args[-1] in after_sums)
        self.logarithms = flow.where(lambda each: function_of(each) == "log" and each in after_sums)
        self._running = [
            each for each in flow.where(flow.is_carried) if each in after_maxima and self._is_maximum(each)
        ]

    def _is_maximum(self, phi: Value) -> bool:
        flow = self._flow
        sources = flow.upstream(phi, lambda each: each.op in (Form.PHI, Op.BITCAST, Op.SELECT, Op.FLUSH))
        return any(each.op is Op.FMAX or each in self.maxima for each in sources)

    @cached_property
    def corrections(self) -> list[Value]:
        """Exponentials of the old maximum less the new one, by which earlier sums are scaled."""
        flow = self._flow

        def is_correction(exponential: Value) -> bool:
            parts = flow.upstream(exponential.args[0], lambda each: each.op in _SCALING)
            is_of_old = any(each in self._running for each in parts)
            return is_of_old and any(map(flow.loop_around, [exponential])) and self._scales_a_sum(exponential)

        return list(filter(is_correction, self.exponentials))

    def _scales_a_sum(self, factor: Value) -> bool:
        flow = self._flow
        near = flow.downstream([factor], stop=lambda each: each.op not in (Op.FMUL, Op.FMA, Op.BITCAST, Op.SELECT))
        factors = (operand for each in near if each.op in (Op.FMUL, Op.FMA) for operand in each.args[:2])
        return any(flow.is_carried(bare(each)) or bare(each).op is Op.ITEM for each in factors if each not in near)


_SCALING = (Op.FADD, Op.FMUL, Op.FMA, Op.FNEG, Op.BITCAST, Op.FLUSH, Op.SELECT)


def attention_pair(
    flow: DataFlow, products: Sequence[MatrixProduct], softmax: Softmax
) -> tuple[MatrixProduct, MatrixProduct] | None:
    """The product that gives the scores, and the one that takes their exponentials."""
    by_size = sorted(products, key=MatrixProduct.weight, reverse=True)
    for first in by_size:
        scores = flow.downstream(first.values, stop=lambda each: function_of(each) == "exp")
        if any(each.args[0] in scores for each in softmax.exponentials):
            for second in (each for each in by_size if each is not first):
                if not softmax.after.isdisjoint((*second.steps[0].a, *second.steps[0].b)):
                    return first, second
    return None


def attention_claim(flow: DataFlow, pair: tuple[MatrixProduct, MatrixProduct], softmax: Softmax) -> Claim:
    kind = "Flash attention" if softmax.corrections else "Attention"
    scores = flow.downstream(pair[0].values, stop=lambda each: each.op not in (*_SCALING, Op.ITEM))
    masks = [
        each
        for each in scores
        if each.op is Op.SELECT and any(bare(it).constant == _MINUS_INFINITY for it in each.args[1:])
    ]
    masking = "some are masked, " if masks else ""
    text = f"{kind}: a product gives scores, {masking}and a second product takes their softmax."
    return Claim("operator", text, flow.study.addresses_of(*pair[0].values, *pair[1].values))


def product_claim(flow: DataFlow, products: Sequence[MatrixProduct], main: MatrixProduct, is_matrix: bool) -> Claim:
    places = flow.study.addresses_of(*main.values)
    if not is_matrix:
        loads = [load for word in (*main.steps[0].a, *main.steps[0].b) if (load := load_behind(flow, word))]
        arrays = f" of {flow.listed(loads)}" if all(each.site for each in loads) else ""
        return Claim("operator", f"Sums of products{arrays}, as in a dot product or a convolution.", places)
    unit = "on tensor cores" if main.instruction else f"on {_FLOATS[main.values[0].type]} FMAs"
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


_FLOATS = {Ty.F16: "fp16", Ty.BF16: "bf16", Ty.F32: "fp32", Ty.F64: "fp64"}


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
    after_roots = flow.downstream(roots)
    if roots and _scales_data(flow, after_roots):
        subtracts = any(_subtracts_mean(flow, each, after_sums - after_roots) for each in after_sums)
        if reductions.results(WELFORD) or (subtracts and _adds_elements(flow, sums)):
            text = "Normalisation by mean and variance, as in LayerNorm."
        else:
            text = "Normalisation by the root of a sum of squares, as in RMSNorm."
        return Claim("operator", text, places(*roots))
    across = [*reductions.by_lanes, *reductions.by_trees]
    own = [each for each in across if each.is_scan] or across or reductions.in_threads
    results = [each.value for each in own]
    after = flow.downstream(results)
    if own and own[0].is_scan and any(each.op is Op.STORE and each.args[0] in after for each in flow.effects):
        text = "Data moves to places that a scan gives, as in a radix sort or a stream compaction."
        return Claim("operator", text, places(*results))
    if after.isdisjoint(flow.outputs):
        return None
    kind = f"{'A scan' if own[0].is_scan else 'A reduction'}{'' if across else ' within each thread'}"
    return Claim("operator", f"{kind}: {reductions.named(own)}{_functions_in(flow)}.", places(*results))


def _scales_data(flow: DataFlow, scales: set[Value]) -> bool:
    products = (each for each in scales if each.op in (Op.FMUL, Op.FMA) or function_of(each) == "division")
    return any(factor in flow.data and factor not in scales for each in products for factor in each.args[:2])


def _adds_elements(flow: DataFlow, sums: Sequence[Value]) -> bool:
    """As they are, and not only their squares."""
    terms = (term for each in flow.feeding(sums) if each.op is Op.FADD for term in each.args)
    return any((load := load_behind(flow, each)) and space_of(load) is Space.GLOBAL for each in terms)


def _subtracts_mean(flow: DataFlow, value: Value, means: set[Value]) -> bool:
    """From the data, or its square from the mean of the squares."""
    if value.op not in (Op.FADD, Op.FMA):
        return False
    for *terms, rest in permutations(value.args) if value.op is Op.FADD else [value.args]:
        is_negative = any(it.op is Op.FNEG or (it.op is Op.CONST and it.attr >> it.type.bits - 1) for it in terms)
        bases = {plain(each.args[0] if each.op is Op.FNEG else each) for each in terms}
        is_of_data, is_square = rest in flow.data and load_behind(flow, rest), len(bases) < len(terms)
        if is_negative and not means.isdisjoint(bases) and (is_square or (is_of_data and rest not in means)):
            return True
    return False


def _functions_in(flow: DataFlow) -> str:
    functions = dict.fromkeys(function_of(each) for each in flow.values if each in flow.data)
    names = [_FUNCTION_NAMES.get(name, name) for name in functions if name]
    return f", with {in_words(names)}" if names else ""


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
    is_copy = bool(sources) and all(each.op in _COPYING for each in flow.downstream(sources))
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
        kind, verb = ("scatter", "written") if any(each.op is not Op.LOAD for each in scattered) else ("gather", "read")
        arrays = flow.listed(each for each in scattered if (each.op is Op.LOAD) == (verb == "read"))
        return Claim("operator", f"A {kind}: {arrays} is {verb} at places that depend on the data.", places)
    if any(each.op is not Op.STORE for each in outputs) or any(flow.is_carried(each) for each in data):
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
    sums = flow.downstream(product.values, stop=lambda each: each.op not in _COPYING and each not in steps)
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
    text = f"It {in_words([first.replace(' it', ' the result', 1), *others])}."
    yield Claim("epilogue", text, flow.study.addresses_of(*outputs))


def _actions(flow: DataFlow, value: Value, results: set[Value]) -> Iterator[str | Value]:
    """In words, or the load that is added."""
    if name := function_of(value):
        yield "divides it" if name == "division" else f"applies {_FUNCTION_NAMES.get(name, name)}"
    elif value.op is Op.FLOAT_TO_FLOAT and value.type.bits < value.args[0].type.bits:
        yield f"rounds it to {_FLOATS.get(value.type, value.type.label)}"
    elif value.op is Op.FMAX and any(each.constant == 0 for each in value.args):
        yield "applies ReLU"
    elif value.op in (Op.FMAX, Op.FMIN) or (value.op is Form.PAIRWISE and re.search("max|min", value.attr[0])):
        yield "clamps it"
    elif value.op in (Op.FADD, Op.FMUL, Op.FMA):
        factors, addends = ((), value.args) if value.op is Op.FADD else (value.args[:2], value.args[2:])
        if results.isdisjoint(factors):
            factors, addends = (), (*factors, *addends)
        for factor in (each for each in factors if each not in results):
            if function_of(bare(factor)) == "division":
                yield "divides it"
            elif factor.op is not Op.CONST:
                yield "scales it"
        sources = (it for each in addends if each not in results for it in flow.upstream(each))
        if load := next((each for each in sources if each.op is Op.LOAD and each.site), None):
            yield load
