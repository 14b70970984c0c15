"""One operator of a model, compiled and run by itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from delid.ane.check.distance import Tensors
from delid.ane.check.reference import Reference
from delid.ane.chips import Chip
from delid.ane.compiler.placement import Operator
from delid.ane.descriptor import read_table
from delid.ane.descriptor.tables import NO_KNOTS
from delid.ane.engine.probe import Probe, TaskTrace
from delid.ane.frontends import Annotations
from delid.ane.pipeline import compile_graph


class Isolated:
    def __init__(self, reference: Reference, operator: Operator, chip: Chip, annotations: Annotations) -> None:
        nodes = tuple(reference.nodes_of(operator))
        part = dataclasses.replace(
            reference.graph, nodes=nodes, inputs=operator.inputs, outputs=operator.outputs, folded=()
        )
        self.operator = operator
        self._reference = reference
        self._program = compile_graph(part, chip, Annotations(weight_bits=annotations.weight_bits))

    def run(self, tensors: Tensors) -> dict[str, Any]:
        return self.trace(tensors, Probe())[0]

    def trace(self, tensors: Tensors, probe: Probe) -> tuple[dict[str, Any], Sequence[TaskTrace]]:
        execution = self._program.trace({name: tensors[name] for name in self.operator.inputs}, probe=probe)
        results = {name: self._reference.widened(name, value) for name, value in execution.outputs.items()}
        return results, execution.tasks

    def interpolates(self, traces: Sequence[TaskTrace]) -> bool:
        """Whether a task used a table with knots. One of two lines, as for ReLU6, approximates nothing."""
        tables = (read_table(self._program.image, trace.operation) for trace in traces)
        return any(table is not None and table.resolution != NO_KNOTS for table in tables)
