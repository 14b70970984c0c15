"""The built-in operators: how to launch each kernel in kernels/, and the same operator as an ONNX graph."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.sass.architecture import sm_of

Shape = tuple[int, ...]
Doubles = NDArray[np.float64]

_ROWS = _COLUMNS = 512
_PLANE = (_ROWS, _COLUMNS)
_COUNT = _ROWS * _COLUMNS
_BLOCK, _WARP, _TILE = 256, 32, 16
_SIDE = 256
_CHANNELS, _IMAGE = 32, 66
_TOKENS = 128
_LARGE, _LARGE_TILE = 768, 64
_ATTENTION = (
    "keys = Transpose(k); scores = MatMul(q, keys); scaled = Mul(scores, scale); "
    "weights = Softmax(scaled); y = MatMul(weights, v)"
)


@dataclass(frozen=True)
class Operator:
    name: str
    """That of its kernel, whose parameters are the inputs, the result and the scalars, in this order."""
    simpler: str | None
    graph: str
    """ONNX nodes that compute `y`, separated by semicolons."""
    inputs: Mapping[str, Shape]
    """The one called `w` is a constant on the Neural Engine, and the one called `index` holds positions in `x`."""
    grid: Shape
    block: Shape
    scalars: tuple[float, ...]
    constants: Mapping[str, Any] = field(default_factory=dict)
    positive: tuple[str, ...] = ()
    """The inputs that must be above zero."""
    exact: Callable[[Doubles], Doubles] | None = None
    """For a function of one number that the chips only approximate."""
    variants: tuple[str, ...] = ()
    """Other kernels that are meant to compute the same, with a thread for each element."""
    takes_halves: bool = False
    """Its kernel's inputs are fp16."""
    box: Shape | None = None
    """If its kernel takes the inputs as tensor maps: the tile that one copy moves."""
    shared_bytes: int = 0

    @property
    def is_function_of_one_number(self) -> bool:
        return list(self.inputs) == ["x"] and self.grid == (_COUNT // _BLOCK,) and self.block == (_BLOCK,)


def _each(name: str, simpler: str | None, graph: str, inputs: str = "x", **more: Any) -> Operator:
    """A thread for each element."""
    shapes = dict.fromkeys(inputs.split(), _PLANE)
    return Operator(name, simpler, graph, shapes, (_COUNT // _BLOCK,), (_BLOCK,), (_COUNT,), **more)


def _by_row(name: str, simpler: str, graph: str, inputs: str = "x", *scalars: float, threads: int = _WARP) -> Operator:
    shapes, constants = dict.fromkeys(inputs.split(), _PLANE), {"last": [-1], "ones": np.ones(_COLUMNS)}
    return Operator(name, simpler, graph, shapes, (_ROWS,), (threads,), (_COLUMNS, *scalars), constants)


def _by_tile(name: str, simpler: str, graph: str, inputs: str) -> Operator:
    shapes = dict.fromkeys(inputs.split(), (_SIDE, _SIDE))
    return Operator(name, simpler, graph, shapes, (_SIDE // _TILE,) * 2, (_TILE,) * 2, (_SIDE,))


def _tuned_gemm(name: str, simpler: str, threads: int, **more: Any) -> Operator:
    shapes, grid = dict.fromkeys("xw", (_LARGE, _LARGE)), (_LARGE // _LARGE_TILE,) * 2
    return Operator(name, simpler, "y = MatMul(x, w)", shapes, grid, (threads,), (_LARGE,), **more)


def _by_window(name: str, simpler: str, graph: str, weights: Shape | None, *scalars: int) -> Operator:
    shapes = {"x": (1, _CHANNELS, _IMAGE, _IMAGE)} | ({"w": weights} if weights else {})
    return Operator(name, simpler, graph, shapes, (_IMAGE - 2, _CHANNELS), (_IMAGE - 2,), (_IMAGE, *scalars))


def _sigmoid(x: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Doubles) -> Doubles:
    erf: Doubles = np.vectorize(math.erf)(x / math.sqrt(2))
    return x * (1 + erf) / 2


_COPY = _each("copy_global", None, "y = Identity(x)")
_CLAMP = _each("clamp_f32", "relu_f32", "y = Clip(x, lo, hi)", constants={"lo": -1.0, "hi": 1.0})
_SCALE = 1 / math.sqrt(_WARP)

FAMILIES: Mapping[str, tuple[Operator, ...]] = {
    "00_memory": (
        _COPY,
        replace(
            _COPY, name="copy_vectorized", simpler=_COPY.name, grid=(_COUNT // _BLOCK // 4,), scalars=(_COUNT // 4,)
        ),
        replace(_each("gather_f32", _COPY.name, "y = Gather(x, index)"), inputs={"x": (4096,), "index": _PLANE}),
        _by_tile("transpose_f32", _COPY.name, "y = Transpose(x)", "x"),
    ),
    "01_arithmetic": (
        _each("add_f32", _COPY.name, "y = Add(a, b)", "a b"),
        _each("mul_f32", "add_f32", "y = Mul(a, b)", "a b"),
        _each("fma_f32", "mul_f32", "product = Mul(a, b); y = Add(product, c)", "a b c"),
        _each("div_f32", "mul_f32", "y = Div(a, b)", "a b", positive=("b",)),
        _each("sqrt_f32", _COPY.name, "y = Sqrt(x)", positive=("x",), exact=np.sqrt),
    ),
    "02_control": (
        _each("relu_f32", _COPY.name, "y = Relu(x)"),
        _each("leaky_relu_f32", "relu_f32", "y = LeakyRelu(x)"),
        replace(_CLAMP, scalars=(_COUNT, -1.0, 1.0), variants=("clamp_compare_f32",)),
        _each(
            "select_f32", "fma_f32", "test = Greater(a, zero); y = Where(test, b, c)", "a b c", constants={"zero": 0.0}
        ),
    ),
    "03_reduction": (
        _by_row("reduce_sum_f32", "add_f32", "y = ReduceSum(x, last)"),
        _by_row("reduce_max_f32", "reduce_sum_f32", "y = ReduceMax(x, last)"),
        _by_row("reduce_sum_shared_f32", "reduce_sum_f32", "y = ReduceSum(x, last)", threads=128),
        _by_row("dot_f32", "reduce_sum_f32", "product = Mul(a, b); y = ReduceSum(product, last)", "a b"),
    ),
    "04_activation": (
        _each("exp_f32", _COPY.name, "y = Exp(x)", exact=np.exp),
        _each("tanh_f32", "exp_f32", "y = Tanh(x)", exact=np.tanh),
        _each("sigmoid_f32", "exp_f32", "y = Sigmoid(x)", exact=_sigmoid),
        _each("silu_f32", "sigmoid_f32", "gate = Sigmoid(x); y = Mul(gate, x)", exact=lambda x: x * _sigmoid(x)),
        _each("gelu_f32", "tanh_f32", 'y = Gelu<approximate="tanh">(x)', exact=_gelu),
    ),
    "05_normalization": (
        _by_row("softmax_f32", "reduce_max_f32", "y = Softmax(x)"),
        _by_row("online_softmax_f32", "softmax_f32", "y = Softmax(x)"),
        _by_row("rmsnorm_f32", "dot_f32", "y = RMSNormalization(x, ones)", "x", 1 / _COLUMNS),
        _by_row("layernorm_f32", "rmsnorm_f32", "y = LayerNormalization(x, ones)", "x", 1 / _COLUMNS),
    ),
    "06_matmul": (
        Operator(
            "matvec_f32",
            "dot_f32",
            "y = MatMul(x, w)",
            {"x": (1, _ROWS), "w": _PLANE},
            (_COLUMNS // _WARP,),
            (_WARP,),
            (_ROWS,),
        ),
        _by_tile("matmul_f32", "matvec_f32", "y = MatMul(x, w)", "x w"),
        _by_tile("matmul_tiled_f32", "matmul_f32", "y = MatMul(x, w)", "x w"),
        _tuned_gemm("gemm_registers_f32", "matmul_tiled_f32", 64),
    ),
    "07_convolution": (
        _by_window("max_pool_f32", "relu_f32", "y = MaxPool<kernel_shape=[3, 3]>(x)", None),
        _by_window("depthwise_conv2d_f32", "max_pool_f32", f"y = Conv<group={_CHANNELS}>(x, w)", (_CHANNELS, 1, 3, 3)),
        _by_window("conv2d_f32", "depthwise_conv2d_f32", "y = Conv(x, w)", (_CHANNELS, _CHANNELS, 3, 3), _CHANNELS),
    ),
    "08_attention": (
        Operator(
            "attention_f32",
            "online_softmax_f32",
            _ATTENTION,
            dict.fromkeys("qkv", (_TOKENS, _WARP)),
            (_TOKENS,),
            (_WARP,),
            (_TOKENS, _SCALE),
            {"scale": _SCALE},
        ),
    ),
    "09_tensor_cores": (
        _tuned_gemm("gemm_tensor_f16", "gemm_registers_f32", 128, takes_halves=True),
        Operator(
            "flash_attention_f16",
            "gemm_tensor_f16",
            _ATTENTION,
            dict.fromkeys("qkv", (_LARGE, _LARGE_TILE)),
            (_LARGE // _LARGE_TILE,),
            (128,),
            (_LARGE, 1 / 8),
            {"scale": 1 / 8},
            takes_halves=True,
        ),
    ),
    "10_hopper": (
        _tuned_gemm("gemm_tma_f16", "gemm_tensor_f16", 160, takes_halves=True, box=(64, 64), shared_bytes=1 << 16),
    ),
}
"""By the name of the file that holds their kernels."""


def arch_for(family: str, wanted: str | None) -> str | None:
    """Some kernels use instructions that not every architecture has."""
    if family == "10_hopper":
        return "sm_90a"
    return "sm_80" if family == "09_tensor_cores" and wanted and sm_of(wanted) < 80 else wanted
