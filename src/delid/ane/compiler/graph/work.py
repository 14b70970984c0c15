"""Count the multiply-adds of an operator by its definition, wherever it runs."""

import math

from delid.ane.compiler.graph.model import Graph, Node

# The input that holds the weights.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "DeformConv": 1, "com.microsoft.FusedConv": 1}
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
_RECURRENT = ("LSTM", "GRU", "RNN")


def multiply_adds(graph: Graph, node: Node) -> int:
    """Elementwise work counts as none, and so does work whose shapes depend on the data."""
    result = next((graph.shape(name) for name in node.outputs if name), None)
    shapes = [graph.shape(name) if name else () for name in node.inputs]
    if result is None or None in shapes:
        return 0
    inputs = [shape or () for shape in shapes]
    outputs, kind = math.prod(result), node.kind.removeprefix("com.microsoft.")
    if node.kind in _CONVOLUTIONS:
        return outputs * math.prod(inputs[_CONVOLUTIONS[node.kind]][1:])
    if kind == "ConvTranspose":
        return math.prod(inputs[0]) * math.prod(inputs[1][1:])
    if kind in (*_PRODUCTS, "Gemm", "FusedGemm", "FusedMatMul"):
        return outputs * inputs[0][-2:][0 if node.attributes.get("transA") else -1]
    if kind in _RECURRENT:
        return math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
    if node.kind == "com.microsoft.Attention":
        return math.prod(inputs[0][:2]) * math.prod(inputs[1]) + 2 * outputs * inputs[0][1]
    if kind == "Einsum" and len(inputs) > 1:
        terms, _ = einsum_terms(node.attributes["equation"], [len(shape) for shape in inputs])
        labelled = sorted(
            pair for term, shape in zip(terms, inputs, strict=True) for pair in zip(term, shape, strict=True)
        )
        return math.prod(dict(labelled).values())
    return 0


def is_uncounted(graph: Graph, node: Node) -> bool:
    """Whether the node does multiply-adds whose number depends on the data."""
    multiplies = node.kind in (*_CONVOLUTIONS, *_PRODUCTS, *_RECURRENT, "ConvTranspose", "Gemm", "Einsum")
    return multiplies and any(graph.shape(name) is None for name in (*node.reads, *filter(None, node.outputs)))


def einsum_terms(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One letter for each axis of each input and of the result. Digits stand for the axes of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    digits = "9876543210"
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spelled = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return spelled, result.replace("...", digits[len(digits) - max(hidden) :])
