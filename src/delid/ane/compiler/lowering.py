"""Lower each node to steps, or find out why it has to run on the CPU."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx

from delid.ane.chips import Chip
from delid.ane.compiler.builder import Builder, Work
from delid.ane.compiler.graph.inference import try_on_zeros
from delid.ane.compiler.graph.model import FLOAT_TYPES, Graph, Node, Shape
from delid.ane.compiler.ops import LOWERINGS, Site
from delid.ane.compiler.placement import NotOnAne, Reason
from delid.ane.compiler.tensor import ELEMENT_BYTES, Buffer, Tensor, natural
from delid.ane.descriptor.image import MOST_BUFFER_BYTES
from delid.ane.frontends import Annotations
from delid.core.errors import InputError
from delid.core.progress import Progress

NEWEST_OPSET = 29

_ANE_TYPES = FLOAT_TYPES | {onnx.TensorProto.BOOL}
_GIVE_INDICES = ("ArgMax", "ArgMin")
_FIRST_RANK_WITH_PLANES = 4
# After sbryngelson/ane-guide, chapters 4, 12 and 17.
_NO_GENERATION_HAS = {
    "a product reduction": ("ReduceProd",),
    "a scatter": ("Scatter", "ScatterElements", "TensorScatter", "MaxUnpool"),
    "a one-hot encoding": ("OneHot",),
    "a search for non-zero elements": ("NonZero", "Compress"),
    "recurrent cells": ("LSTM", "GRU", "RNN"),
    "this function": ("Tan", "Asin", "Acos"),
}
_M1_FORMAT_LACKS = {
    "way to sort": ("TopK", "Unique", "NonMaxSuppression"),
    "gather": ("GatherElements", "GridSample", "RoiAlign", "DeformConv"),
    "control flow": ("If", "Loop", "Scan"),
    "exact division": ("Mod",),
    "random numbers": ("Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"),
}
_UNSUPPORTED = {
    **{kind: f"no ANE generation has {what}" for what, kinds in _NO_GENERATION_HAS.items() for kind in kinds},
    **{kind: f"the M1 task format has no {what}" for what, kinds in _M1_FORMAT_LACKS.items() for kind in kinds},
}


@dataclass(frozen=True, eq=False)
class Lowered:
    node: Node
    work: Work = field(default_factory=Work)
    reason: Reason | None = None
    """Set if the node runs on the CPU."""


@dataclass(frozen=True)
class LoweredGraph:
    nodes: tuple[Lowered, ...]
    imports: dict[str, Tensor]
    """What the host writes for the ANE to read."""
    exports: dict[str, Tensor]
    kernel: bytes


def lower(
    graph: Graph, chip: Chip, annotations: Annotations, exact: Mapping[str, Reason], progress: Progress
) -> LoweredGraph:
    """`exact` names the nodes that fp16 is too coarse for."""
    lowerer = _Lowerer(graph, chip, annotations, exact)
    nodes: list[Lowered] = []
    for done, node in enumerate(graph.nodes):
        progress("lowering", done, len(graph.nodes))
        nodes += lowerer.place(node)
    exports = lowerer.export(nodes)
    return LoweredGraph(tuple(nodes), lowerer.imports, exports, lowerer.ane.section.data())


class _Lowerer:
    def __init__(self, graph: Graph, chip: Chip, annotations: Annotations, exact: Mapping[str, Reason]) -> None:
        self.ane = Builder(chip)
        self.imports: dict[str, Tensor] = {}
        self._graph = graph
        self._annotations = annotations
        self._exact = exact
        self._on_ane: dict[str, Tensor] = {}

    def place(self, node: Node) -> Iterator[Lowered]:
        try:
            self._on_ane |= self._lower_or_diagnose(node)
        except NotOnAne as refusal:
            self.ane.abandon_work()
            if not node.parts:
                yield Lowered(node, reason=refusal.reason)
            for part in node.parts:
                yield from self.place(part)
        else:
            yield Lowered(node, self.ane.take_work())

    def export(self, nodes: list[Lowered]) -> dict[str, Tensor]:
        """Give each result that the host reads a buffer of its own, in the host's layout."""
        wanted = {*self._graph.outputs, *(name for item in nodes if item.reason for name in item.node.reads)}
        taken: set[Buffer] = {tensor.buffer for tensor in self.imports.values()}
        exports = {}
        for item in (item for item in nodes if not item.reason):
            for name in (name for name in item.node.outputs if name in wanted and name not in self._graph.constants):
                tensor = self._on_ane[name]
                if not tensor.is_natural or tensor.is_constant or tensor.buffer in taken:
                    tensor = self.ane.copy(tensor, natural(tensor.shape))
                    item.work.steps.extend(self.ane.take_work().steps)
                taken.add(tensor.buffer)
                exports[name] = tensor
        return exports

    def _lower_or_diagnose(self, node: Node) -> dict[str, Tensor]:
        """ONNX's checks let much through. Where a lowering then trips, onnxruntime says whether the node is valid."""
        try:
            return self._lower(node)
        except (LookupError, ValueError, TypeError, ArithmeticError, AssertionError) as problem:
            if not node.parts:
                try_on_zeros(self._graph, node, problem)
            raise NotOnAne("unsupported", f"delid cannot lower this form of {node.kind}: {problem!r}") from problem

    def _lower(self, node: Node) -> dict[str, Tensor]:
        graph = self._graph
        if node.name in self._annotations.cpu_nodes:
            raise NotOnAne("declared", self._annotations.cpu_nodes[node.name])
        if node.kind not in LOWERINGS:
            for name in node.reads[:1] if node.kind not in _UNSUPPORTED else ():
                _check_shape(self.ane.chip, name, graph.shape(name))
                self._check_type(name)
            raise NotOnAne("unsupported", _UNSUPPORTED.get(node.kind, f"no ANE task is known to compute {node.kind}"))
        _check_definition(graph, node)
        outputs = [name for name in node.outputs if name]
        for name in (*(name for name in node.reads if name not in graph.constants), *outputs):
            _check_shape(self.ane.chip, name, graph.shape(name))
        if reason := self._exact.get(node.name):
            raise NotOnAne(reason.code, reason.text)
        results = LOWERINGS[node.kind](Site(graph, node, self.ane, self._tensor, self._annotations.weight_bits))
        tensors = dict(zip(node.outputs, [results] if isinstance(results, Tensor) else results, strict=False))
        for name in outputs:
            if node.kind not in _GIVE_INDICES:
                self._check_type(name)
            if tensors[name].shape != graph.shape(name):
                raise InputError(
                    f"{node.kind} {node.name!r} gives the shape {tensors[name].shape}, "
                    f"but the model implies {graph.shape(name)}"
                )
        return {name: tensors[name] for name in outputs}

    def _check_type(self, name: str) -> None:
        if (element := self._graph.element_type(name)) not in _ANE_TYPES:
            kind = onnx.TensorProto.DataType.Name(element).lower() if element else "not a plain tensor"
            raise NotOnAne("data-type", f"`{name}` is {kind}, and the ANE computes in fp16")

    def _tensor(self, name: str) -> Tensor:
        value = self._graph.constants.get(name)
        if value is None or value.dtype.kind not in "iu":
            self._check_type(name)
        if _is_part_of_integer_product(self._graph, name):
            raise NotOnAne("data-type", f"`{name}` belongs to a product in 32-bit integers, beyond the range of fp16")
        if name not in self._on_ane:
            shape = self._graph.shape(name) or ()
            if not math.prod(shape):
                raise NotOnAne("size", f"`{name}` is empty")
            if value is None:
                self._on_ane[name] = self.imports[name] = natural(shape)
            else:
                self._on_ane[name] = self.ane.constant(value, name)
        return self._on_ane[name]


def _is_part_of_integer_product(graph: Graph, name: str) -> bool:
    """Sums that are cast to float, and the step of a dynamic quantisation, which may be below fp16's range."""
    producer = graph.producers.get(name)
    if producer and producer.kind == "Cast":
        producer = graph.producers.get(producer.inputs[0])
    return producer is not None and producer.kind in ("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear")


def _check_definition(graph: Graph, node: Node) -> None:
    """A newer definition may have an attribute that the lowering would not read."""
    if graph.opsets.get("", 0) > NEWEST_OPSET and onnx.defs.has(node.kind):
        version = onnx.defs.get_schema(node.kind, graph.opsets[""]).since_version
        if version > NEWEST_OPSET:
            raise NotOnAne(
                "unsupported", f"opset {version} redefines {node.kind}, and delid knows up to {NEWEST_OPSET}"
            )


def _check_shape(chip: Chip, name: str, shape: Shape | None) -> None:
    limits = chip.limits
    if shape is None:
        raise NotOnAne("dynamic-shape", f"the shape of `{name}` depends on the data, and a task's shapes are fixed")
    if len(shape) > limits.rank:
        raise NotOnAne("rank", f"`{name}` has rank {len(shape)}, and the {chip.title} allows {limits.rank}")
    # With fewer axes, the longest one is free to lie on the channels.
    planar = shape[-2:] if len(shape) >= _FIRST_RANK_WITH_PLANES else sorted(shape)[:-1]
    for sizes, limit, what in ((planar, limits.extent, "a width or height"), (shape, limits.channels, "channels")):
        if max(sizes, default=0) > limit:
            raise NotOnAne("size", f"`{name}` has the shape {shape}, and the {chip.title} allows {what} up to {limit}")
    if natural(shape).buffer.size * ELEMENT_BYTES >= MOST_BUFFER_BYTES:
        raise NotOnAne("size", f"`{name}` has the shape {shape}, which no 32-bit offset can cover")
