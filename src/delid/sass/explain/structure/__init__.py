"""What a kernel is and how it is built, in the field's terms. Each claim has the instructions that show it."""

from collections.abc import Iterator

from delid.sass.cfg.blocks import OUTSIDE, Loop
from delid.sass.explain.result import MAIN_LOOP, Claim, Phase
from delid.sass.explain.structure import operators
from delid.sass.explain.structure.data_flow import DataFlow
from delid.sass.explain.structure.epilogue import epilogue_claims
from delid.sass.explain.structure.phases import Action, phases_of
from delid.sass.explain.structure.pipeline import pipeline_claims, producer_loops, reads_global_memory
from delid.sass.explain.structure.products import MatrixProduct, main_loop, products_of
from delid.sass.explain.structure.reductions import Reductions, polls
from delid.sass.explain.structure.softmax import Softmax, attention_claim, attention_pair
from delid.sass.explain.structure.tiles import Tiling, tiling_of
from delid.sass.explain.study import Study
from delid.sass.ir.primitives import Space
from delid.sass.ssa.values import Value

_MOST_LOOPS = 6


def structure_of(study: Study) -> tuple[tuple[Claim, ...], tuple[Phase, ...]]:
    """Nothing is claimed of a fragment of a listing."""
    functions = study.flow.functions
    if not functions or any(OUTSIDE in block.successors for block in functions[0].blocks.values()):
        return (), ()
    structure = _Structure(DataFlow(study))
    return tuple(each for each in structure.claims() if each.addresses), tuple(structure.phases())


class _Structure:
    def __init__(self, flow: DataFlow) -> None:
        self._flow, self._products, self._reductions = flow, products_of(flow), Reductions(flow)
        # A softmax may keep its exponentials in its output until it has their sum.
        self._softmax = Softmax(flow if self._products else DataFlow(flow.study, tuple(Space)), self._reductions)
        self._attention = attention_pair(flow, self._products, self._softmax)
        largest = max(self._products, key=MatrixProduct.weight, default=None)
        self._main = self._attention[0] if self._attention else largest
        self._tiling = self._tiling_of(self._main) if self._main else Tiling(is_matrix=False)
        self._loop = main_loop(flow, self._main) if self._main else None
        self._producers = producer_loops(flow, self._main, self._loop) if self._main and self._loop else []

    def _tiling_of(self, main: MatrixProduct) -> Tiling:
        # One sum for each thread is too little to call a kernel that does more a GEMM.
        if main.tile == (1, 1) and (self._reductions.by_lanes or self._softmax.exponentials):
            return Tiling(is_matrix=False)
        return tiling_of(self._flow, main, self._products, by_rows=bool(self._attention))

    def claims(self) -> Iterator[Claim]:
        flow, main, softmax = self._flow, self._main, self._softmax
        if operator := self._operator():
            yield operator
        if main and self._tiling.is_matrix:
            yield from self._of_products(main)
        if softmax.corrections:
            text = "Online softmax: a running maximum, and sums that are rescaled by exp(old maximum − new maximum)."
            yield Claim("softmax", text, flow.study.addresses_of(*softmax.corrections))
        yield from self._reductions.claims()
        if main and self._tiling.is_matrix:
            last = self._attention[1] if self._attention else main
            steps = {value for each in self._products for value in each.values}
            yield from epilogue_claims(flow, last, self._loop, steps)
            if flags := polls(flow):
                text = "Blocks can wait for each other at a flag in global memory, as in serial split-K or stream-K."
                yield Claim("split-K", text, flow.study.addresses_of(*flags))

    def _operator(self) -> Claim | None:
        flow, main = self._flow, self._main
        if self._attention:
            return attention_claim(flow, self._attention, self._softmax)
        reducing = None if self._tiling.is_matrix else operators.reducing_claim(flow, self._reductions, self._softmax)
        if main and (reducing is None or reducing.text.startswith("A reduction")):
            return operators.product_claim(flow, self._products, main, self._tiling.is_matrix)
        return reducing or operators.plain_claim(flow)

    def _of_products(self, main: MatrixProduct) -> Iterator[Claim]:
        flow, places = self._flow, self._flow.study.addresses_of(*main.values)
        if tiles := list(self._tiles(main)):
            lead = "Of the scores, a " if self._attention else "A "
            yield Claim("tiles", f"{lead}{'; a '.join(tiles)}.", places)
        for name in dict.fromkeys(_with_types(each) for each in self._attention or [main] if each.instruction):
            yield Claim("MMA", name, places)
        is_staged = not reads_global_memory(flow, main)
        if self._loop and self._loop is main.loop and not self._attention and is_staged:
            yield Claim("main loop", f"Each round of the loop goes {main.depth} along K.", places)
        yield from pipeline_claims(flow, main, self._loop, self._producers)
        outer = self._loop.parent if self._loop and is_staged else None
        if outer and (stores := [each for each in flow.within(outer, flow.outputs) if flow.moves_with(outer, each)]):
            text = "An outer loop takes one tile after another, as in a persistent kernel."
            yield Claim("schedule", text, flow.study.addresses_of(*stores))

    def _tiles(self, main: MatrixProduct) -> Iterator[str]:
        _, block, warp = self._tiling
        if block:
            yield f"block computes a {block[0]} × {block[1]} tile"
        if main.tile is None or main.grid is None:
            return
        own = f"{main.tile[0]} × {main.tile[1]}"
        if main.instruction:
            unit = "warpgroup" if main.instruction.warpgroup else "warp"
            each = main.tile[0] * main.tile[1] // main.threads
            yield f"{unit} computes {own}, with {each} accumulators in each thread"
        elif main.tile == (1, 1):
            yield "thread computes one element"
        else:
            yield from [f"warp computes {warp[0]} × {warp[1]}"] if warp else []
            yield f"thread keeps a register tile of {own}"

    def phases(self) -> Iterator[Phase]:
        flow = self._flow
        loops = dict.fromkeys(self._producers, "Producer loop") | self._working_loops()
        return phases_of(flow, loops, dict(self._actions())) if loops else iter(())

    def _working_loops(self) -> dict[Loop, str]:
        flow = self._flow
        if self._loop:
            loops = [loop for each in self._products if (loop := main_loop(flow, each))]
            others = (loop for loop in loops if not any(each.blocks < loop.blocks for each in loops))
            return dict.fromkeys(others, "Another loop of products") | {self._loop: MAIN_LOOP}
        outermost = [it for it in flow.function.loops if it.depth == 1 and it.header not in flow.study.part_of]
        largest = sorted(outermost, key=lambda loop: -len(flow.within(loop, flow.effects)))[:_MOST_LOOPS]
        return dict.fromkeys(largest, "Loop" if len(largest) > 1 else MAIN_LOOP)

    def _actions(self) -> Iterator[tuple[Value, Action]]:
        reductions, softmax = self._reductions, self._softmax
        for each in reductions.in_threads:
            yield each.value, Action(f"running {each.kind}")
        for each in (*reductions.by_lanes, *reductions.by_trees):
            level = "across lanes" if each in reductions.by_lanes else "in shared memory"
            yield each.value, Action(f"{'prefix ' if each.is_scan else ''}{each.kind} {level}")
        if self._attention:
            yield from ((each, Action("P = exp(S − max)", "for each thread")) for each in softmax.exponentials)
        yield from ((each, Action("scale the sums by exp(old max − max)")) for each in softmax.corrections)
        for product in self._products:
            action = Action(self._formula(product), _instruction(product))
            yield from ((each, action) for each in product.values)

    def _formula(self, product: MatrixProduct) -> str:
        in_attention = dict(zip(self._attention or (), (("S", "Q", "Kᵀ"), ("O", "P", "V")), strict=False))
        names = in_attention.get(product, ("acc", "A", "B"))
        if product.tile is None:
            return "{} += {} · {}".format(*names)
        (m, n), k = product.tile, product.depth
        return f"{names[0]}[{m}×{n}] += {names[1]}[{m}×{k}] · {names[2]}[{k}×{n}]"


def _instruction(product: MatrixProduct) -> str:
    if product.instruction is None:
        return "FMA"
    return "{}.m{}n{}k{}".format("wgmma" if product.instruction.warpgroup else "mma", *product.shape)


def _with_types(product: MatrixProduct) -> str:
    assert product.instruction
    work = product.instruction
    a, b, c = (each.name.lower() for each in (work.product.a, work.product.b, work.product.c))
    factors = ("sparse " if work.product.sparse else "") + (a if a == b else f"{a} by {b}")
    text = f"{_instruction(product)} of {factors}, summed in {c}"
    if work.warpgroup:
        text += ", with both factors in shared memory" if work.a_in_shared else ", with A in registers"
    return f"{text}."
