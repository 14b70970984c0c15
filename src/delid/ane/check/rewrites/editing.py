"""Writing the nodes of a rewrite, and putting them into the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from delid.ane.compiler.graph.model import Graph, Node

_FIRST_OPSET_WITH_AXES_AS_INPUT = {"ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18, "ReduceLogSumExp": 18}


@dataclass(frozen=True)
class Edit:
    name: str
    replacements: Mapping[str, Sequence[onnx.NodeProto]]
    """The name of a node, to the nodes that take its place. There may be none."""


class Writer:
    """Collects the nodes that replace `node`. Numbers become constants of the type of its first output."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._node = node
        self._dtype = helper.tensor_dtype_to_np_dtype(graph.element_type(node.outputs[0]))
        self._opset = graph.opsets[""]

    def __call__(self, op_type: str, *operands: str | float, **attributes: Any) -> str:
        inputs = [name if isinstance(name, str) else self._constant(np.array(name, self._dtype)) for name in operands]
        name = f"{self._node.name}/fix/{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def reduce(self, op_type: str, x: str, axes: Sequence[int], keepdims: int) -> str:
        if self._opset >= _FIRST_OPSET_WITH_AXES_AS_INPUT[op_type]:
            return self(op_type, x, self._constant(np.array(axes, np.int64)), keepdims=keepdims)
        return self(op_type, x, axes=axes, keepdims=keepdims)

    def again(self, inputs: Sequence[str]) -> str:
        """The node itself, on other inputs. It keeps its name."""
        assert self._node.proto is not None
        result = self(self._node.kind, *inputs)
        self.nodes[-1].attribute.extend(self._node.proto.attribute)
        self.nodes[-1].name = self._node.name
        return result

    def finish(self, name: str, removed: Iterable[Node] = ()) -> Edit:
        """The last node gives the original's output, and takes its name if that is free."""
        self.nodes[-1].output[0] = self._node.outputs[0]
        if all(node.name != self._node.name for node in self.nodes):
            self.nodes[-1].name = self._node.name
        return Edit(name, {node.name: [] for node in removed} | {self._node.name: self.nodes})

    def _constant(self, value: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(value))


def apply_edits(model: onnx.ModelProto, edits: Iterable[Edit]) -> None:
    replacements = {name: nodes for edit in edits for name, nodes in edit.replacements.items()}
    nodes = [new for node in model.graph.node for new in replacements.get(node.name, [node])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
