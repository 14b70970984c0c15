"""Replace a node by the nodes that it stands for: a branch that is always taken, or a function."""

from collections.abc import Iterable, Mapping

import onnx

from delid.ane.compiler.graph.inference import find_schema
from delid.ane.compiler.graph.model import Graph, Node

# Operators that have no lowering of their own, and that ONNX defines through simpler ones.
_DEFINED_BY_FUNCTION = frozenset({"Attention", "RotaryEmbedding"})


def expand(graph: Graph, node: Node) -> list[onnx.NodeProto] | None:
    """Return the nodes that replace `node`, or None if it stays."""
    if node.kind == "If" and (condition := graph.scalar(node.input(0))) is not None:
        return _inline_branch(node, node.attributes["then_branch" if condition else "else_branch"])
    static = all(graph.shape(name) is not None for name in node.reads)
    if node.kind in _DEFINED_BY_FUNCTION and static:
        return _inline_function(graph, node)
    return None


def _inline_branch(node: Node, branch: onnx.GraphProto) -> list[onnx.NodeProto]:
    body = [*(onnx.helper.make_node("Constant", [], [t.name], value=t) for t in branch.initializer), *branch.node]
    names = _local_names(node, body)
    results = [
        onnx.helper.make_node("Identity", [names.get(value.name, value.name)], [output])
        for value, output in zip(branch.output, node.outputs, strict=True)
    ]
    return _numbered(node, [*(_renamed(inner, names) for inner in body), *results])


def _inline_function(graph: Graph, node: Node) -> list[onnx.NodeProto] | None:
    assert node.proto is not None
    schema = find_schema(graph, node.proto)
    types = [graph.types.get(name, onnx.TypeProto()).SerializeToString() for name in node.inputs]
    body = schema.get_context_dependent_function(node.proto.SerializeToString(), types)  # type: ignore[attr-defined]
    function = onnx.FunctionProto.FromString(body)
    if not function.node or any(a.ref_attr_name for n in function.node for a in n.attribute):
        return None
    names = _local_names(node, function.node)
    names |= {formal: node.input(index) for index, formal in enumerate(function.input)}
    names |= {f: actual for f, actual in zip(function.output, node.outputs, strict=False) if actual}
    return _numbered(node, [_renamed(inner, names) for inner in function.node])


def _local_names(node: Node, body: Iterable[onnx.NodeProto]) -> dict[str, str]:
    return {name: f"{node.name}/{name}" for inner in body for name in inner.output if name}


def _numbered(node: Node, body: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    for index, inner in enumerate(body):
        inner.name = f"{node.name}/{inner.op_type}_{index}"
    return body


def _renamed(original: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    node = onnx.NodeProto()
    node.CopyFrom(original)
    _rename_in_place(node, names)
    return node


def _rename_in_place(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for attribute in node.attribute:
        for inner in attribute.g.node:
            _rename_in_place(inner, names)
        for value in attribute.g.output:
            value.name = names.get(value.name, value.name)
