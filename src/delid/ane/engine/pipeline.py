"""One task, through its six steps."""

import numpy as np

from delid.ane.descriptor import (
    CHAIN,
    Bypass,
    Convolution,
    Elementwise,
    Operation,
    Table,
    Task,
    decode,
    kernel_of,
    sources_of,
)
from delid.ane.descriptor.decoding import staging_of
from delid.ane.descriptor.packing import Weights, unpack_table, unpack_weights
from delid.ane.engine import cores, planar
from delid.ane.engine.halves import Halves
from delid.ane.engine.memory import Memory, check_size
from delid.ane.engine.probe import AccumulatorUse, Probe, TaskTrace
from delid.ane.engine.traffic import traffic_of
from delid.core.errors import InputError


def execute(task: Task, memory: Memory, probe: Probe) -> TaskTrace:
    operation = decode(task)
    check_size(operation.shape)
    memory.check_room(operation.result, operation.out)
    weights, table = _load_kernel(operation, memory)
    sources = _load_sources(task, operation, memory)
    result, accumulator = _compute(operation, sources, weights, table, probe)
    memory.write(operation.result, result)
    infinities = int(np.count_nonzero(result.view(np.uint16) & 0x7FFF == 0x7C00)) if probe.statistics else None
    return TaskTrace(task["Header.Identity.TID"], operation, traffic_of(operation, task.size), accumulator, infinities)


def _load_kernel(operation: Operation, memory: Memory) -> tuple[Weights | None, Table | None]:
    kernel, weights = kernel_of(operation), None
    if isinstance(operation, Convolution) and kernel.weights:
        out = operation.out
        check_size(out._replace(depth=1, height=1, width=operation.products))
        weights = unpack_weights(kernel, memory.buffer(kernel.bar), out.groups, out.channels, operation.products)
    return weights, unpack_table(kernel, memory.buffer(kernel.bar)) if kernel.table else None


def _load_sources(task: Task, operation: Operation, memory: Memory) -> list[Halves]:
    sources = sources_of(operation)
    if memory.chained is not None and sources[0][0] is not CHAIN:
        raise InputError("the task before chains its result to this one, which does not take it")
    for span in staging_of(task, operation):
        memory.stage(span)
    return [memory.read(place, shape) for place, shape in sources]


def _compute(
    operation: Operation, sources: list[Halves], weights: Weights | None, table: Table | None, probe: Probe
) -> tuple[Halves, AccumulatorUse | None]:
    if isinstance(operation, Convolution):
        return cores.convolve(operation, sources[0], weights, table, probe)
    if isinstance(operation, Bypass):
        return cores.bypass(operation, sources[0], table), None
    if isinstance(operation, Elementwise):
        return planar.elementwise(operation, *sources), None
    return planar.pool(operation, sources[0]), None
