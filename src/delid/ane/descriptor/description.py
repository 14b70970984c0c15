"""An operation in words, and the assumptions that its encoding rests on."""

from collections.abc import Iterator

from delid.ane.descriptor.hardware import DRAM_LINE, L2_BYTES
from delid.ane.descriptor.operations import (
    Bypass,
    Condition,
    Convolution,
    Elementwise,
    Finish,
    Function,
    Operation,
    Padding,
    Pooling,
    Reduction,
    Window,
    kernel_of,
    sources_of,
    window_of,
)
from delid.ane.descriptor.places import L2, Dram, Format, Place

_FORMULAS = {
    Function.ADD: "{a} + {b}",
    Function.MULTIPLY: "{a} × {b}",
    Function.MAX: "max({a}, {b})",
    Function.MIN: "min({a}, {b})",
    Function.SQUARED_SUM: "({a} + {b})²",
    Function.GAIN_OFFSET: "({a} + {b}.offset) × b.gain",
}
_CONDITIONS = ("{}", "|{}|", "({} = 0)", "({} > 0)", "({} ≥ 0)", "({} ≤ 0)", "({} < 0)", "({} ≠ 0)")


def describe(operation: Operation) -> str:
    """One line: what is computed, on which shapes, from where to where."""
    shapes = f"{operation.shape}" + (f" → {operation.out}" if operation.out != operation.shape else "")
    route = " and ".join(_place(place) for place, _ in sources_of(operation))
    return f"{action(operation)}; {shapes}; {route} → {_place(operation.result)}"


def action(operation: Operation) -> str:
    if isinstance(operation, Elementwise):
        what = _formula(operation)
    elif isinstance(operation, Pooling):
        what = _scaled(f"{operation.reduction.name.lower()} pooling {_window(operation.window)}", operation.final_scale)
    else:
        what = _on_cores(operation)
    return what + (", then ReLU" if operation.relu else "")


def assumptions(operation: Operation) -> tuple[str, ...]:
    """What the operation uses that no known program from Apple's compiler shows."""
    found = [*_assumed_places(operation), *_assumed_geometry(operation), *_assumed_arithmetic(operation)]
    return tuple(dict.fromkeys(found))


def _place(place: Place) -> str:
    if not isinstance(place, Dram | L2):
        return "chain"
    name = f"DRAM (BAR {place.bar})" if isinstance(place, Dram) else "L2"
    if place.format is not Format.FP16:
        name += f" {place.format.name.lower()}"
    return f"{name} (transposed)" if place.transposed else name


def _sizes(triple: tuple[int, int, int], plain: int = 1) -> str:
    return "×".join(map(str, triple[triple[0] == plain :]))


def _window(window: Window) -> str:
    parts = [_sizes(window.size)]
    for name, plain in (("stride", 1), ("pad", 0), ("upsample", 1)):
        if (triple := getattr(window, name)) != (plain,) * 3:
            parts.append(f"{name} {_sizes(triple, plain)}")
    return " ".join(parts)


def _scaled(text: str, factor: float, offset: float = 0.0) -> str:
    if factor != 1:
        text = f"({text})" if " + " in text or " − " in text else text
        text = f"{text} × {factor:.4g}"
    return f"{text} + {offset:.4g}" if offset else text


def _on_cores(operation: Convolution | Bypass) -> str:
    parts = ["pass through the cores"]
    if isinstance(operation, Convolution):
        parts = [f"{'depthwise ' if operation.depthwise else ''}convolution {_window(operation.window)}"]
        if (layout := operation.kernel.weights) is None:
            parts.append("unit weights")
        elif layout.group_stride is not None:
            parts.append("run-time weights")
        elif layout.sparse:
            parts.append(f"sparse {layout.bits}-bit weights")
        elif layout.palette_per_pass:
            parts.append(f"a {layout.bits}-bit palette for each pass")
        elif layout.bits < 16:
            parts.append(f"{layout.bits}-bit {'palette' if layout.palette_bits else 'weights'}")
        if operation.bias or (layout and layout.bias):
            parts.append(f"bias {operation.bias:.4g}" if operation.bias else "bias")
    if operation.scale != 1:
        parts.append(f"scale {operation.scale:.4g}")
    return ", ".join(parts + (["table"] if operation.kernel.table else []))


def _formula(operation: Elementwise) -> str:
    text = "relu(a)" if operation.first.relu else "a"
    text = f"−{text}" if operation.pre_scale == -1 else _scaled(text, operation.pre_scale)
    if operation.second is not None:
        text = _FORMULAS[operation.function].format(a=text, b="−b" if operation.negate_second else "b")
    elif operation.function is Function.SQUARED_SUM:
        text = f"({text})²"
    text = _scaled(text.replace("+ −", "− "), operation.scale, operation.bias)
    text = _CONDITIONS[operation.condition].format(text)
    if operation.reduction is not None:
        text = f"{operation.reduction.name.lower()}({text})"
    text = _scaled(text, operation.final_scale, operation.epsilon)
    return "planar " + (text if operation.finish is Finish.NONE else f"{operation.finish.name.lower()}({text})")


def _assumed_places(operation: Operation) -> Iterator[str]:
    sources = [place for place, _ in sources_of(operation)]
    for place in (*sources, operation.result):
        if isinstance(place, Dram) and place.offset % DRAM_LINE:
            yield "a tensor that starts inside a 64-byte line"
        if isinstance(place, L2) and place.offset >= L2_BYTES:
            yield "L2 beyond 2 MiB"
        if place.format is not Format.FP16:
            yield "8-bit tensors"
    if sources[0].transposed:
        yield "a transposed first source"
    if operation.result.transposed and isinstance(operation, Elementwise | Pooling):
        yield "a transposed result from the planar engine"


def _assumed_geometry(operation: Operation) -> Iterator[str]:
    if operation.shape.depth > 1 or operation.out.depth > 1:
        yield "the depth axis"
    if window_of(operation).upsample != (1, 1, 1):
        yield "upsampling by inserted zeros"
    if isinstance(operation, Pooling):
        yield "pooling" + (" with edge padding" if operation.padding is Padding.EDGE else "")


def _assumed_arithmetic(operation: Operation) -> Iterator[str]:
    if isinstance(operation, Elementwise):
        if operation.condition > Condition.ABS:
            yield "comparisons"
        if operation.reduction is Reduction.MIN:
            yield "minimum as a reduction"
    if layout := kernel_of(operation).weights:
        if layout.bits < 16:
            yield "the layout of palettised weights" if layout.palette_bits else "the layout of 8-bit weights"
        if layout.palette_per_pass:
            yield "a palette for each pass"
        if layout.sparse and layout.phases == 1:
            yield "the sparse format beyond Apple's 1×1 convolutions of stride 2"
        if layout.scale:
            yield "a scale for each channel"
        if layout.shared:
            yield "weights shared by groups"
        if layout.group_stride is not None:
            yield "the strides of run-time weights"
        if kernel_of(operation).table:
            yield "a table ahead of the weights"
        if window_of(operation).stride != (1, 1, 1) and not layout.sparse:
            yield "plain weights with a stride (Apple's compiler stores them sparse)"
