"""What each instruction of a kernel costs on a GPU, whatever its addresses."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.sass.architecture import SCHEDULERS, WARP
from delid.sass.emulator.codegen.plan import Plan, last_action
from delid.sass.emulator.observers.requests import LINE_BYTES
from delid.sass.instruction import Instruction, RegisterOperand
from delid.sass.ir.graph import Semantics
from delid.sass.ir.primitives import Op, Space
from delid.sass.isa.ordering import Ordering, ordering_of, products_left_pending
from delid.sass.isa.pipes import Pipe, adds_up_lanes, awaited_scoreboard, bypasses_l1, pipe_of, turns_of
from delid.sass.isa.properties import is_constant_load
from delid.sass.perf.gpus import Model
from delid.sass.perf.timing.state import BANKS, HISTORY, NO_BOARD, PRODUCTS_BOARD, Action, Site
from delid.sass.perf.work import work_of
from delid.sass.units.operations import Multiply

_HALF_WIDTH = 2
"""Clocks for a warp in a pipe of 16 lanes."""
_SHORTEST_DOUBLE_PRODUCT = 16
_CONSTANT_LINE_BYTES = 64
_BANKED = (Pipe.ALU, Pipe.FMA, Pipe.MULTIPLY, Pipe.HALF)
_REUSED = re.compile(r"\bR(\d+)\|?\.reuse")
_BY_ORDERING = {
    Ordering.DEVICE_FENCE: Action.FENCE,
    Ordering.MBARRIER_ARRIVE: Action.SIGNAL,
    Ordering.MBARRIER_ARRIVE_AFTER_COPIES: Action.SIGNAL_AFTER_COPIES,
    Ordering.MBARRIER_TEST: Action.TEST,
    Ordering.AWAIT_PRODUCTS: Action.AWAIT,
    **dict.fromkeys((Ordering.PRODUCT, Ordering.LAST_PRODUCT, Ordering.COMMIT_PRODUCTS), Action.PRODUCT),
}
_BY_OP = {
    Op.ASYNC_COPY: Action.COPY,
    Op.BULK_COPY: Action.BULK_COPY,
    Op.ASYNC_COMMIT: Action.COMMIT_COPIES,
    Op.BULK_COMMIT: Action.COMMIT_COPIES,
}
_BY_PIPE = {Pipe.SHARED: Action.ACCESS, Pipe.GLOBAL: Action.ACCESS, Pipe.CONSTANT: Action.CONSTANT}


class Costs:
    """Of the sites that ran."""

    def __init__(self, plan: Plan, model: Model, ran: NDArray[np.bool_]) -> None:
        self._model, self._sm = model, plan.code.sm
        self.sites: NDArray[Any] = np.zeros(plan.end + 1, np.dtype(Site))
        self.sites["l2_share"] = self.sites["dram_share"] = 1
        self.hertz = model.hertz
        self.unrated: set[str] = set()
        """Types of product for which the GPU has no figure."""
        self._cached: dict[tuple[int, int], int] = {}
        self._constant_lines: dict[tuple[int, int], int] = {}
        for site in np.flatnonzero(ran[: plan.end]).tolist():
            if semantics := plan.semantics[site]:
                self._describe(
                    Site.from_buffer(self.sites[site : site + 1].data), plan.code.instructions[site], semantics
                )

    def _describe(self, site: Site, instruction: Instruction, semantics: Semantics) -> None:
        control, model, pipe = instruction.control, self._model, pipe_of(instruction, self._sm)
        assert control is not None
        ordering = ordering_of(instruction)
        site.pipe, site.action = pipe, _action_of(instruction, semantics, pipe)
        site.stall, site.yields = max(control.stall, 1), control.yields
        site.waits = sum(1 << board for board in control.waits_for)
        site.write_board = NO_BOARD if control.write_scoreboard is None else control.write_scoreboard
        site.read_board = NO_BOARD if control.read_scoreboard is None else control.read_scoreboard
        site.interval, site.latency = self._interval(pipe) * turns_of(instruction), self._latency(pipe)
        site.constant_line = self._constant_line(semantics)
        if turns_of(instruction) > 1:
            site.dispatch = model["wide_dispatch"]
            site.stall += site.dispatch
        elif pipe is Pipe.SPECIAL:
            site.dispatch = model["special_dispatch"] * len(semantics.writes)
        elif pipe is Pipe.CONSTANT:
            site.wavefronts = not is_constant_load(instruction)
        site.bypasses_l1, site.adds_up_lanes = bypasses_l1(instruction), adds_up_lanes(instruction)
        site.is_float = any(node.op is Op.ATOMIC and node.type.is_float for node in semantics.nodes)
        if pipe in _BANKED:
            site.reads[:] = list(self._bank_reads(instruction))
        if pipe is Pipe.TENSOR and ordering is not Ordering.COMMIT_PRODUCTS:
            self._product(site, instruction, semantics)
        if ordering in (Ordering.LAST_PRODUCT, Ordering.COMMIT_PRODUCTS):
            site.write_board = PRODUCTS_BOARD
        elif ordering is Ordering.AWAIT_PRODUCTS:
            site.awaited_board, site.pending = PRODUCTS_BOARD, min(products_left_pending(instruction), HISTORY - 1)
        elif awaited := awaited_scoreboard(instruction):
            site.awaited_board, site.pending = min(awaited[0], NO_BOARD), min(awaited[1], HISTORY - 1)
        elif ordering is Ordering.DEVICE_FENCE:
            site.latency = model["fence_latency"]

    def _constant_line(self, semantics: Semantics) -> int:
        for node in semantics.nodes:
            if node.op is Op.LOAD and node.attr.space is Space.CONSTANT:
                line = node.attr.bank, node.attr.offset // _CONSTANT_LINE_BYTES
                return self._constant_lines.setdefault(line, len(self._constant_lines) + 1)
        return 0

    def _interval(self, pipe: Pipe) -> float:
        rates, lanes = self._model.rates, WARP * SCHEDULERS
        return {
            Pipe.NONE: 0,
            Pipe.FMA: 2 * lanes / rates["fp32"],
            Pipe.DOUBLE: 2 * lanes / rates["fp64"],
            Pipe.SPECIAL: lanes / rates["special"],
            Pipe.HALF: max(4 * lanes / rates["fp16"], _HALF_WIDTH if self._sm >= 90 else 1),
            Pipe.TENSOR: 0,
        }.get(pipe, _HALF_WIDTH)

    def _latency(self, pipe: Pipe) -> float:
        """Where it is fixed, the stall counts already hold it, and no scoreboard is named."""
        name = {Pipe.DOUBLE: "double", Pipe.CONSTANT: "constant", Pipe.TENSOR: "warpgroup"}.get(pipe, "special")
        return self._model[f"{name}_latency"]

    def _product(self, site: Site, instruction: Instruction, semantics: Semantics) -> None:
        model = self._model
        multiply = next((node.attr for node in semantics.nodes if isinstance(node.attr, Multiply)), None)
        for type, operations in work_of(instruction, semantics).capacity.items():
            if type not in model.rates:
                self.unrated.add(type)
            site.interval = operations * WARP * SCHEDULERS / model.rates.get(type, model.rates.get("tensor fp16", 1024))
            if type == "tensor fp64":
                site.latency = site.interval = max(site.interval, _SHORTEST_DOUBLE_PRODUCT)
                return
            self.hertz = model["tensor_clock"]
        if multiply and multiply.warpgroup:
            # B is read once for the four warps.
            product = multiply.product
            registers = product.b_registers / SCHEDULERS + product.a_registers * multiply.a_in_shared
            site.wavefronts = registers * 4 * WARP / LINE_BYTES
        else:
            site.interval *= model["mma_slowdown"]
            site.latency, site.dispatch = site.interval + model["special_latency"], model["mma_dispatch"]

    def _bank_reads(self, instruction: Instruction) -> Iterator[int]:
        """Each place among the sources has a cache for each bank, which `.reuse` fills and any other read empties."""
        reused, read, missed = {*map(int, _REUSED.findall(instruction.text))}, set(), set()
        operands = (
            it for it in instruction.operands[1:] if not (isinstance(it, RegisterOperand) and it.register.is_predicate)
        )
        for place, operand in enumerate(operands):
            if isinstance(operand, RegisterOperand) and operand.register.file == "R":
                if (number := operand.register.number) is None:
                    continue
                read.add(number)
                if self._cached.pop((place, number % BANKS), None) != number:
                    missed.add(number)
                if number in reused:
                    self._cached[place, number % BANKS] = number
        for numbers in read, missed:
            yield from (sum(number % BANKS == bank for number in numbers) for bank in range(BANKS))


def _action_of(instruction: Instruction, semantics: Semantics, pipe: Pipe) -> Action:
    ordering, last = ordering_of(instruction), last_action(semantics)
    if ordering in _BY_ORDERING:
        return _BY_ORDERING[ordering]
    if awaited_scoreboard(instruction):
        return Action.AWAIT
    if last and last.op is Op.BARRIER:
        return Action.ARRIVE if last.attr == "arrive" else Action.SYNC
    if last and last.op is Op.CLUSTER_BARRIER and last.attr == "wait":
        return Action.CLUSTER_SYNC
    return _BY_OP.get(last.op if last else Op.CONST, _BY_PIPE.get(pipe, Action.PLAIN))
