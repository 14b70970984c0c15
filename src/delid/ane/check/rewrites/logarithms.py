"""Logarithms of sums of exponentials, in the forms where no exponential leaves fp16's range."""

from delid.ane.check.rewrites.editing import Edit, Writer
from delid.ane.compiler.graph.model import Graph, Node

_NAME = "stable softplus"
_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13


def stable_softplus(graph: Graph, node: Node) -> Edit | None:
    """Rewrite a Softplus, a Mish, or a softplus that is spelt out from the Exp `node` on."""
    if node.kind in ("Softplus", "Mish"):
        write = Writer(graph, node)
        softplus = _softplus(write, node.inputs[0])
        if node.kind == "Mish":
            write("Mul", node.inputs[0], write("Tanh", softplus))
        return write.finish(_NAME)

    add = graph.only_reader(node.outputs[0]) if node.kind == "Exp" else None
    if add is None or add.kind != "Add" or 1 not in map(graph.scalar, add.inputs):
        return None
    log = graph.only_reader(add.outputs[0])
    if log is None or log.kind != "Log":
        return None
    write = Writer(graph, log)
    _softplus(write, node.inputs[0])
    return write.finish(_NAME, removed=[node, add])


def stable_log_softmax(graph: Graph, node: Node) -> Edit | None:
    if node.kind != "LogSoftmax" or graph.opsets[""] < _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
        return None
    write, (x,) = Writer(graph, node), node.inputs
    write("Sub", x, write.reduce("ReduceLogSumExp", x, [node.attributes.get("axis", -1)], keepdims=1))
    return write.finish("stable log-softmax")


def _softplus(write: Writer, x: str) -> str:
    tail = write("Log", write("Add", write("Exp", write("Neg", write("Abs", x))), 1.0))
    return write("Add", write("Relu", x), tail)
