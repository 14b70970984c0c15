"""The rescaled norm: `sqrt(mean(x^2) + e)` is `m * sqrt(mean((x / m)^2) + (sqrt(e) / m)^2)`, with `m = max|x|`.

No square is then above one, and the epsilon appears only as its square root, which fp16 can hold.
"""

import math
from dataclasses import dataclass

from delid.ane.check.distance import FP16_SMALLEST_NORMAL
from delid.ane.check.rewrites.editing import Edit, Writer
from delid.ane.compiler.graph.model import Graph, Node

_NAME = "rescaled norm"
_SUMS = ("ReduceMean", "ReduceSum")
_LONGEST_NORM = 5


@dataclass(frozen=True)
class _Norm:
    x: str
    reduction: Node
    epsilon: float
    nodes: tuple[Node, ...]
    """From the square to the root."""


def rescaled_norm(graph: Graph, node: Node) -> Edit | None:
    """Rewrite the norm that `node` is a part of."""
    if node.kind == "LpNormalization" and node.attributes.get("p", 2) == 2:
        write, axes = Writer(graph, node), [node.attributes.get("axis", -1)]
        write.again([write("Div", node.inputs[0], _peak(write, node.inputs[0], axes, 1, 0.0))])
        return write.finish(_NAME)
    end: Node | None = node
    for _ in range(_LONGEST_NORM):
        if end is None:
            break
        norm = _norm_ending_in(graph, end)
        if norm is not None and node in norm.nodes:
            return _rewritten(graph, norm)
        end = graph.only_reader(end.outputs[0])
    return None


def _norm_ending_in(graph: Graph, root: Node) -> _Norm | None:
    if root.kind == "ReduceL2":
        return _Norm(root.inputs[0], root, 0.0, (root,))
    if root.kind != "Sqrt" and _exponent(graph, root) not in (0.5, -0.5):
        return None
    nodes, epsilon = [root], 0.0
    before = _feeding(graph, root, root.inputs[0])
    while before is not None and before.kind == "Add":
        tensor, constant = sorted(before.inputs, key=graph.constants.__contains__)
        value = graph.scalar(constant)
        if value is None or value < 0 or graph.shape(tensor) != graph.shape(before.outputs[0]):
            return None
        nodes.insert(0, before)
        epsilon += value
        before = _feeding(graph, before, tensor)
    if before is not None and before.kind == "ReduceSumSquare":
        return _Norm(before.inputs[0], before, epsilon, (before, *nodes))
    square = _feeding(graph, before, before.inputs[0]) if before is not None and before.kind in _SUMS else None
    if before is None or square is None or not _is_square(graph, square):
        return None
    return _Norm(square.inputs[0], before, epsilon, (square, before, *nodes))


def _feeding(graph: Graph, reader: Node, name: str) -> Node | None:
    """The node that computes `name`, if it does so for `reader` alone."""
    return graph.producers.get(name) if graph.only_reader(name) is reader else None


def _exponent(graph: Graph, node: Node) -> float | None:
    return graph.scalar(node.inputs[1]) if node.kind == "Pow" else None


def _is_square(graph: Graph, node: Node) -> bool:
    return (node.kind == "Mul" and node.inputs[0] == node.inputs[1]) or _exponent(graph, node) == 2


def _peak(write: Writer, x: str, axes: list[int], keepdims: int, epsilon: float) -> str:
    """The largest magnitude, but not so small that its reciprocal overflows."""
    floor = max(math.sqrt(epsilon), FP16_SMALLEST_NORMAL)
    return write("Max", write.reduce("ReduceMax", write("Abs", x), axes, keepdims), floor)


def _rewritten(graph: Graph, norm: _Norm) -> Edit:
    *inner, root = norm.nodes
    write = Writer(graph, root)
    axes = graph.argument(norm.reduction, "axes", 1) or list(range(len(graph.shape(norm.x) or ())))
    keepdims = norm.reduction.attributes.get("keepdims", 1)
    peak = _peak(write, norm.x, axes, 1, norm.epsilon)
    scaled = write("Div", norm.x, peak)
    kind = "ReduceMean" if norm.reduction.kind == "ReduceMean" else "ReduceSum"
    total = write.reduce(kind, write("Mul", scaled, scaled), axes, keepdims)
    if not keepdims:
        peak = _peak(write, norm.x, axes, 0, norm.epsilon)
    if norm.epsilon:
        share = write("Div", math.sqrt(norm.epsilon), peak)
        total = write("Add", total, write("Mul", share, share))
    size = write("Mul", write("Sqrt", total), peak)
    if _exponent(graph, root) == -0.5:
        write("Reciprocal", size)
    return write.finish(_NAME, removed=inner)
