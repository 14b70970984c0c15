"""The finite mask: under a softmax, -10000 shuts a position out as surely as -3.4e38 does."""

import numpy as np

from delid.ane.check.distance import FINITE_MASK, FP16_MAX, is_float
from delid.ane.check.rewrites.editing import Edit, Writer
from delid.ane.compiler.graph.model import Graph, Node

_APPLYING = ("Add", "Sub", "Mul", "Where")
_PASSING_ON = (
    *_APPLYING,
    "Cast",
    "Concat",
    "Div",
    "Expand",
    "Identity",
    "Max",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
)


def finite_mask(graph: Graph, node: Node) -> Edit | None:
    if node.kind not in _APPLYING or not _ends_in_softmax(graph, node):
        return None
    write = Writer(graph, node)
    inputs = [
        write("Min", write("Max", name, -FINITE_MASK), FINITE_MASK) if _is_huge(graph, name) else name
        for name in node.inputs
    ]
    if not write.nodes:
        return None
    write.again(inputs)
    return write.finish("finite mask")


def _is_huge(graph: Graph, name: str) -> bool:
    return is_float(graph.constants.get(name)) and bool(np.abs(graph.constants[name]).max(initial=0) > FP16_MAX)


def _ends_in_softmax(graph: Graph, node: Node) -> bool:
    """Whether all that the node's result goes into is softmaxes, or steps on the way to one."""
    waiting, seen = [node], {node}
    while waiting:
        result = waiting.pop().outputs[0]
        if result in graph.outputs:
            return False
        for reader in set(graph.readers.get(result, [])) - seen:
            seen.add(reader)
            if reader.kind in _PASSING_ON:
                waiting.append(reader)
            elif reader.kind != "Softmax":
                return False
    return True
