"""How tiles reach the products: by which copies, through how many buffers, and from which warps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from delid.core.words import counted, joined
from delid.sass.architecture import MOST_THREADS, WARP
from delid.sass.cfg.blocks import Loop
from delid.sass.explain.result import Claim
from delid.sass.explain.structure.data_flow import DataFlow, is_access
from delid.sass.explain.structure.products import MatrixProduct, Step, load_behind
from delid.sass.explain.structure.tiles import factor_addresses
from delid.sass.explain.structure.warps import warps_reaching
from delid.sass.ir.primitives import Op, Space
from delid.sass.ssa.first_round import Round
from delid.sass.ssa.values import Value

_MOST_STAGES = 24


def is_tile_copy(effect: Value) -> bool:
    return effect.op is Op.ASYNC_COPY or (effect.op is Op.BULK_COPY and effect.attr.source is Space.GLOBAL)


def producer_loops(flow: DataFlow, product: MatrixProduct, main: Loop) -> list[Loop]:
    """Those with copies, in warps that never multiply."""
    consumers = set(warps_reaching(flow, flow.block(product.values[0])))
    loops = {loop for each in flow.effects if is_tile_copy(each) and (loop := flow.loop_around(each))}
    apart = (loop for loop in loops if loop is not main and consumers.isdisjoint(warps_reaching(flow, loop.header)))
    return sorted(apart, key=lambda each: each.header)


def pipeline_claims(
    flow: DataFlow, product: MatrixProduct, loop: Loop | None, producers: Sequence[Loop]
) -> Iterator[Claim]:
    places = flow.study.addresses_of
    copies = [each for part in (loop, *producers) for each in flow.within(part, filter(is_tile_copy, flow.effects))]
    stores = flow.within(loop, flow.accesses(Op.STORE, Space.SHARED))
    loads = flow.within(loop, flow.accesses(Op.LOAD, Space.GLOBAL))
    stages = _stages(flow, product, loop) if loop else 1
    if copies:
        means = f"from {flow.listed(copies, is_source=True)} by {_mechanism(copies)}"
        if stages > 1:
            text = f"A {stages}-stage pipeline: a ring of {stages} buffers in shared memory is filled {means}."
        else:
            text = f"Tiles are copied to shared memory {means}."
        yield Claim("pipeline", text, places(*copies))
    elif staged := [each for each in stores if any(it in loads for it in flow.upstream(each))]:
        text = f"Tiles go from {flow.listed(loads)} to shared memory through registers"
        if any(_is_loaded_ahead(flow, each, product) for each in staged):
            text += ", and the next is loaded while one is multiplied"
        text += {1: ".", 2: ". They are double-buffered: a 2-stage pipeline."}.get(stages, f", into {stages} buffers.")
        yield Claim("pipeline", text, places(*loads, *staged))
    elif reads_global_memory(flow, product):
        yield Claim("pipeline", "Its factors come straight from global memory.", places(*loads))
    if producers:
        yield _specialisation(flow, product, producers, copies)


def _is_loaded_ahead(flow: DataFlow, store: Value, product: MatrixProduct) -> bool:
    """Whether most of a tile's products lie between the load and the store."""
    sources = list(flow.upstream(store))
    load = next(each for each in sources if is_access(each, Op.LOAD, Space.GLOBAL))
    start, end, steps = flow.address(load), flow.address(store), list(map(flow.address, product.values))
    if start > end:
        return any(map(flow.is_carried, sources)) and any(start < each or each < end for each in steps)
    return 2 * sum(start < each < end for each in steps) > len(steps)


def reads_global_memory(flow: DataFlow, product: MatrixProduct) -> bool:
    loads = (load_behind(flow, each[0]) for each in (product.steps[0].a, product.steps[0].b))
    return all(load and is_access(load, Op.LOAD, Space.GLOBAL) for load in loads)


def _mechanism(copies: Sequence[Value]) -> str:
    bulk = [each.attr for each in copies if each.op is Op.BULK_COPY]
    features = [name for name in ("multicast", "im2col") if any(getattr(each, name) for each in bulk)]
    tma = f"TMA with {joined(features)}" if features else "TMA"
    return tma if len(bulk) == len(copies) else f"cp.async and {tma}" if bulk else "cp.async"


def _stages(flow: DataFlow, product: MatrixProduct, loop: Loop) -> int:
    """The places that the product reads in turn, before it comes back to the first. 1 if no more are seen."""
    addresses = [factor_addresses(flow, product, step)[1] for step in _after_each_wait(flow, product, loop)]
    state = Round(flow.analysis, (WARP * (warps_reaching(flow, loop.header)[0] + 1), 1), loop)
    places: list[int] = []
    for _ in range(2 * _MOST_STAGES + 2):
        places += (int(state.known(each)[-1]) for each in addresses if each)
        state = state.following()
    later = places[2 * len(addresses) :]
    period = next((count for count in range(1, _MOST_STAGES + 1) if later[count:] == later[:-count]), 1)
    return len(set(later[:period])) or 1


def _after_each_wait(flow: DataFlow, product: MatrixProduct, loop: Loop) -> list[Step]:
    """A loop that the compiler has unrolled uses several buffers in a round."""
    waits = (each for each in flow.within(loop, flow.effects) if each.op is Op.ASYNC_WAIT or _waits_at_mbarrier(each))
    first = product.steps[0]
    own = {step.value: step for step in product.steps if step.accumulator is first.accumulator}
    order = sorted([*waits, *own], key=lambda each: (flow.function.rank[flow.block(each)], flow.address(each)))
    return [own[each] for before, each in pairwise([order[-1], *order]) if each in own and before not in own] or [first]


def _waits_at_mbarrier(effect: Value) -> bool:
    return effect.op is Op.INTRINSIC and "wait" in effect.attr.name


def _specialisation(
    flow: DataFlow, product: MatrixProduct, producers: Sequence[Loop], copies: Sequence[Value]
) -> Claim:
    loading = sorted({warp for loop in producers for warp in warps_reaching(flow, loop.header)})
    multiplying = warps_reaching(flow, flow.block(product.values[0]))
    text = f"Warp specialisation: the producer is {_named(loading)}, and the consumers are {_named(multiplying)}."
    if any(map(_waits_at_mbarrier, flow.effects)):
        text += " They meet at mbarriers."
    return Claim("warps", text, flow.study.addresses_of(*copies))


def _named(warps: Sequence[int]) -> str:
    if len(warps) == 1:
        return f"warp {warps[0]}"
    if warps[-1] - warps[0] + 1 != len(warps):
        return counted(len(warps), "warp") if warps[-1] < MOST_THREADS // WARP - 1 else "some of the warps"
    return f"warps {warps[0]} {'and above' if warps[-1] == MOST_THREADS // WARP - 1 else f'to {warps[-1]}'}"
