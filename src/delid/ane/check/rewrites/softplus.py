"""The stable softplus: `log(1 + exp(x))` is `relu(x) + log(1 + exp(-abs(x)))`, where nothing grows."""

from delid.ane.check.rewrites.editing import Edit, Writer
from delid.ane.compiler.graph.model import Graph, Node

_NAME = "stable softplus"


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


def _softplus(write: Writer, x: str) -> str:
    tail = write("Log", write("Add", write("Exp", write("Neg", write("Abs", x))), 1.0))
    return write("Add", write("Relu", x), tail)
