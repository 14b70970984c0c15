"""Run one built-in operator on both chips, on the same inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

from delid import ane
from delid.ane.compiler.graph.runtime import Session
from delid.atlas.catalogue import Doubles, Operator
from delid.atlas.primitives import arithmetic_of
from delid.sass.code import KernelCode
from delid.sass.emulator.device import Device, Options
from delid.sass.emulator.observers import Observers
from delid.sass.emulator.results import Outcome
from delid.sass.emulator.runtime.geometry import shape_of
from delid.sass.explain import explain
from delid.sass.gpu import TensorMap
from delid.sass.perf.estimate import KernelEstimate, estimate_on
from delid.sass.perf.gpus import model_for
from delid.sass.perf.profile import Profile, profile

Array = NDArray[Any]
Feed = Mapping[str, Array]

SPECIAL_INPUTS = (np.nan, np.inf, -np.inf, -0.0, 1e-40)
_OPSET = 23
_CURVE_REACH = 6.0
_CURVE_POINTS = 4096


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What one kernel or program made of the operator."""

    error: float
    """The largest distance from onnxruntime's fp32, as a share of the largest result."""
    specials: tuple[float, ...] = ()
    """For a function of one number, its results on `SPECIAL_INPUTS`."""
    curve_errors: Doubles | None = None
    """The distance from the exact function at each point of `Trial.curve`."""


@dataclass(frozen=True, eq=False)
class Trial:
    operator: Operator
    profile: Profile
    estimate: KernelEstimate
    program: ane.Program
    curve: Doubles
    opcodes: Mapping[str, str]
    """The arithmetic of each kernel, by its label."""
    on_gpu: Mapping[str, Behaviour]
    """By the label of each kernel. The first is the operator's own."""
    on_ane: Behaviour


def try_operator(operator: Operator, kernels: Mapping[str, KernelCode], chip: str) -> Trial:
    feed = _random_inputs(operator)
    model = _model(operator, feed)
    run_time = {name: value for name, value in feed.items() if name != "w"}
    expected = Session(model.SerializeToString(), operator.name, threads=1).run(run_time)["y"]
    program = ane.compile(model, chip)
    low = 1 / 64 if operator.positive else -_CURVE_REACH
    curve = np.unique(np.linspace(low, _CURVE_REACH, _CURVE_POINTS).astype(np.float16)).astype(np.float64)
    outcomes: list[Outcome] = []

    def on_gpu(code: KernelCode) -> Behaviour:
        def run(inputs: Feed) -> Array:
            result: Array = np.zeros_like(expected)
            arguments, counting = _arguments(operator, inputs, result), Options(Observers(count=True))
            outcomes.append(
                Device().launch(code, operator.grid, operator.block, arguments, operator.shared_bytes, counting)
            )
            return result

        return _observe(operator, run, feed, expected, curve)

    def on_ane(inputs: Feed) -> Array:
        return np.asarray(program.run({name: inputs[name] for name in program.inputs})["y"])

    behaviours = {label: on_gpu(code) for label, code in kernels.items()}
    counted = profile(outcomes[0], model_for(outcomes[0].plan.code.sm))
    shape, arguments = (
        shape_of(operator.grid, operator.block, operator.shared_bytes, None),
        _arguments(operator, feed, expected.copy()),
    )
    estimate = estimate_on(Device(), counted.code, shape, arguments, counted.model, None)
    opcodes = {label: arithmetic_of(explain(code)) for label, code in kernels.items()}
    return Trial(
        operator,
        counted,
        estimate,
        program,
        curve,
        opcodes,
        behaviours,
        _observe(operator, on_ane, feed, expected, curve),
    )


def _arguments(operator: Operator, inputs: Feed, result: Array) -> list[object]:
    arrays = [each.astype(np.float16) if operator.takes_halves else each for each in inputs.values()]
    return [
        *(TensorMap(each, operator.box, swizzle=128) if operator.box else each for each in arrays),
        result,
        *operator.scalars,
    ]


def _observe(
    operator: Operator, run: Callable[[Feed], Array], feed: Feed, expected: Array, curve: Doubles
) -> Behaviour:
    error = float(np.abs(run(feed) - expected).max() / np.abs(expected).max())
    if not operator.is_function_of_one_number:
        return Behaviour(error)
    probe = np.resize(np.concatenate([SPECIAL_INPUTS, curve]), feed["x"].shape).astype(np.float32)
    specials, along_curve, _ = np.split(run({"x": probe}).ravel(), np.cumsum([len(SPECIAL_INPUTS), len(curve)]))
    errors = None if operator.exact is None else np.abs(along_curve - operator.exact(curve))
    return Behaviour(error, tuple(specials.tolist()), errors)


def _random_inputs(operator: Operator) -> dict[str, Array]:
    """Values that fp16 holds exactly, so that both chips start from the same numbers."""
    random = np.random.default_rng(0)
    feed: dict[str, Array] = {}
    for name, shape in operator.inputs.items():
        if name == "index":
            feed[name] = random.integers(feed["x"].size, size=shape, dtype=np.int32)
        else:
            values = random.uniform(0.25, 4, shape) if name in operator.positive else random.standard_normal(shape)
            feed[name] = values.astype(np.float16).astype(np.float32)
    return feed


def _model(operator: Operator, feed: Feed) -> onnx.ModelProto:
    nodes = [onnx.parser.parse_node(text) for text in operator.graph.split(";")]
    read = {name for node in nodes for name in node.input}
    constants = {name: np.asarray(value) for name, value in operator.constants.items() if name in read}
    constants |= {name: value for name, value in feed.items() if name == "w"}
    weights = [
        onnx.numpy_helper.from_array(value.astype(np.float32) if value.dtype.kind == "f" else value, name)
        for name, value in constants.items()
    ]
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
        if name not in constants
    ]
    graph = onnx.helper.make_graph(nodes, operator.name, inputs, [onnx.ValueInfoProto(name="y")], weights)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", _OPSET)], ir_version=10)
