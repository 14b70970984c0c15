"""The compiler's passes, in order."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from delid.ane.chips import Chip, load_chip
from delid.ane.compiler.graph.binding import Shapes, bind
from delid.ane.compiler.graph.exactness import exact_nodes
from delid.ane.compiler.graph.folding import fold
from delid.ane.compiler.graph.fusion import fuse
from delid.ane.compiler.graph.model import Graph
from delid.ane.compiler.graph.patterns import recognise
from delid.ane.compiler.graph.quantised import dequantise_products, share_codes
from delid.ane.compiler.linking import link
from delid.ane.compiler.lowering import lower
from delid.ane.compiler.ops.activations import is_activation
from delid.ane.compiler.support import refused_by_origin
from delid.ane.frontends import Annotations, load_model, read_annotations
from delid.ane.program import Program
from delid.core.progress import Progress, silent


def compile_model(
    source: object,
    chip: str | os.PathLike[str] | Chip = "m1",
    shapes: Shapes | None = None,
    inputs: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Program:
    target = load_chip(chip)
    graph, annotations = _read(source, shapes or {}, inputs, progress)
    return compile_graph(graph, target, annotations, progress)


def _read(
    source: object, shapes: Shapes, inputs: Mapping[str, Any] | None, progress: Progress
) -> tuple[Graph, Annotations]:
    """A function of its own, so that the model's copy of the weights is freed before they are packed."""
    whole_shapes = {name: shape for name, shape in shapes.items() if isinstance(shape, Sequence)}
    model = load_model(source, shapes=whole_shapes or None, inputs=inputs)
    examples = {name: tuple(np.shape(value)) for name, value in (inputs or {}).items()}
    return load_graph(model, {**examples, **shapes}, progress), read_annotations(model)


def load_graph(model: onnx.ModelProto, shapes: Shapes | None = None, progress: Progress = silent) -> Graph:
    """Bind the shapes of a model from `load_model`, and evaluate what is constant. No nodes are joined yet."""
    annotations = read_annotations(model)
    binding = bind(model, shapes or {}, annotations.default_shapes)
    annotations.check_shapes(binding.shapes)
    return dequantise_products(fold(model, binding, progress))


def compile_graph(graph: Graph, chip: Chip, annotations: Annotations, progress: Progress = silent) -> Program:
    exact = exact_nodes(graph)
    keep_apart = frozenset({*annotations.cpu_nodes, *exact, *refused_by_origin(annotations)})
    graph = fuse(recognise(share_codes(graph, keep_apart), keep_apart), keep_apart, is_activation)
    lowered = lower(graph, chip, annotations, exact, progress)
    image, plan = link(graph, lowered, chip, annotations.states, progress)
    operators = tuple(replace(each, module=annotations.modules.get(each.name, "")) for each in plan.operators)
    return Program(image, replace(plan, operators=operators), chip)
