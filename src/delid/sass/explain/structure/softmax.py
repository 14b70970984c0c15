"""Softmax, online or not, and attention: a softmax between two products."""

from collections.abc import Sequence
from functools import cached_property

from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import SCALING, DataFlow, function_of
from delid.sass.explain.structure.products import MatrixProduct
from delid.sass.explain.structure.reductions import COMPARISON, Reductions
from delid.sass.ir.primitives import Op
from delid.sass.ssa.values import Form, Value, bare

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
            parts = flow.upstream(exponential.args[0], lambda each: each.op in SCALING)
            is_of_old = any(each in self._running for each in parts)
            return is_of_old and any(map(flow.loop_around, [exponential])) and self._scales_a_sum(exponential)

        return list(filter(is_correction, self.exponentials))

    def _scales_a_sum(self, factor: Value) -> bool:
        flow = self._flow
        near = flow.downstream([factor], stop=lambda each: each.op not in (Op.FMUL, Op.FMA, Op.BITCAST, Op.SELECT))
        factors = (operand for each in near if each.op in (Op.FMUL, Op.FMA) for operand in each.args[:2])
        return any(flow.is_carried(bare(each)) or bare(each).op is Op.ITEM for each in factors if each not in near)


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
    scores = flow.downstream(pair[0].values, stop=lambda each: each.op not in (*SCALING, Op.ITEM))
    masks = [
        each
        for each in scores
        if each.op is Op.SELECT and any(bare(it).constant == _MINUS_INFINITY for it in each.args[1:])
    ]
    masking = "some are masked, " if masks else ""
    text = f"{kind}: a product gives scores, {masking}and a second product takes their softmax."
    return Claim("operator", text, flow.study.addresses_of(*pair[0].values, *pair[1].values))
