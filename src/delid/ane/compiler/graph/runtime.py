"""Run a few nodes of a graph through onnxruntime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from delid.ane.compiler.graph.model import Array, Graph, Node
from delid.core.errors import InputError, UnsupportedError

_IR_VERSION = 10
_FATAL_ONLY = 4


def extract(graph: Graph, nodes: Sequence[Node], outputs: Sequence[str]) -> onnx.ModelProto:
    """Return source nodes as a model of their own, with the constants that they read."""
    model = onnx.ModelProto(ir_version=_IR_VERSION)
    for domain, version in graph.opsets.items():
        model.opset_import.add(domain=domain, version=version)
    model.graph.name = "part"
    model.graph.node.extend(node.proto for node in nodes if node.proto is not None)
    made = {name for node in nodes for name in node.outputs}
    wanted = [*(name for node in nodes for name in node.reads), *outputs]
    for name in dict.fromkeys(name for name in wanted if name not in made):
        if name in graph.constants:
            value = np.asarray(graph.constants[name])
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        else:
            model.graph.input.add(name=name).type.CopyFrom(graph.types[name])
    for name in outputs:
        model.graph.output.add(name=name)
    return model


class Session:
    """A serialised model, loaded into onnxruntime."""

    def __init__(self, model: bytes, label: str, *, threads: int = 0) -> None:
        import onnxruntime  # Slow to import, and a model that stays on the ANE needs none

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        # Spinning workers would take the cores from the engine, which runs next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._label = label
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as problem:  # Its errors share no narrower base class.
            raise UnsupportedError(f"onnxruntime cannot load {label}: {problem}") from problem

    def output_types(self) -> dict[str, onnx.TypeProto]:
        """The element types that onnxruntime expects of the outputs that are tensors or sequences of them."""
        return {value.name: _parsed_type(value.type) for value in self._session.get_outputs()}

    def run(self, tensors: Mapping[str, Array]) -> dict[str, Any]:
        """Compute every output from whichever of `tensors` the model reads."""
        feed = {value.name: tensors[value.name] for value in self._session.get_inputs() if value.name in tensors}
        names = [value.name for value in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(names, feed), strict=True))
        except Exception as problem:
            raise InputError(f"onnxruntime cannot run {self._label}: {problem}") from problem


def _parsed_type(text: str) -> onnx.TypeProto:
    """From a form such as `seq(tensor(float))`."""
    container, _, inner = text.removesuffix(")").partition("(")
    if container == "seq":
        return onnx.helper.make_sequence_type_proto(_parsed_type(inner))
    if container == "tensor":
        return onnx.helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(inner.upper()), None)
    return onnx.TypeProto()


def load_node(graph: Graph, node: Node) -> Session:
    """Load one source node."""
    model = extract(graph, [node], [name for name in node.outputs if name])
    return Session(model.SerializeToString(), f"{node.kind} {node.name!r}", threads=1)
