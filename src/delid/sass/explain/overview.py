"""The kernel at a glance: its signature, loops, functions and the memory that it touches."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from delid.sass.cgen.addresses import Array, accesses_of
from delid.sass.cgen.spelling.bulk import tensor_map
from delid.sass.explain.result import BlockSummary, FunctionSummary, LoopSummary, Role, Traffic
from delid.sass.explain.skeleton import skeleton
from delid.sass.explain.study import Study
from delid.sass.ir.primitives import Access, Op, Space
from delid.sass.isa.properties import plain_access
from delid.sass.names import without_template_arguments
from delid.sass.ssa.leaves import remote_address
from delid.sass.ssa.values import Form, Value

_LONGEST_NAME = 80
_MOST_REFUSALS = 6
_ANY_SIZE = 0
SPILLS = "spills"
UNNAMED = _COMPUTED, _MAPPED = "a computed pointer", "a mapped tensor"


def short_name(name: str) -> str:
    """C++ libraries' names run to hundreds of characters."""
    if len(name) <= _LONGEST_NAME:
        return name
    bare_name = without_template_arguments(name).replace("(anonymous namespace)::", "")
    if len(bare_name) > _LONGEST_NAME:
        return "…" + bare_name[-_LONGEST_NAME // 2 :].partition("::")[2]
    return bare_name + ("<…>" if "<" in name else "")


def signature_of(study: Study) -> str:
    declarations = []
    for typed in study.types.parameters:
        inferred = f"struct[{typed.parameter.size} bytes]" if typed.type.kind == "opaque" else typed.type.name
        type = typed.parameter.type or ("CUtensorMap" if typed.is_tensor_map else inferred)
        is_closure = "lambda" in type.rpartition("::")[2]
        declarations.append(f"{'lambda' if is_closure else short_name(type)} {typed.name}")
    return f"{short_name(study.code.name)}({', '.join(declarations)})"


def notes_of(study: Study) -> Iterator[str]:
    yield from study.code.inferred
    if invented := [f"`{each.name}`" for each in study.types.parameters if each.parameter.name is None]:
        what = "names" if all(each.type for each in study.code.parameters) else "names and types"
        yield f"The file does not give the parameters' {what}. They are inferred from their use: {', '.join(invented)}."
    if refusals := Counter(text.partition(" in `")[0] for text in study.flow.refusals.values()):
        listed = "; ".join(
            text + (f" ({count}×)" if count > 1 else "") for text, count in refusals.most_common(_MOST_REFUSALS)
        )
        yield f"{refusals.total()} of the instructions are unknown, and what they write is a guess: {listed}."


def loops_of(study: Study, roles: Mapping[int, Role]) -> Iterator[LoopSummary]:
    for function in (each for each in study.flow.functions if each.entry not in study.routines):
        own = (loop for loop in function.loops if loop.header not in study.part_of)
        for loop in sorted(own, key=lambda each: each.header):
            addresses = sorted(each.address for at in loop.blocks for each in function.blocks[at].instructions)
            line = function.blocks[loop.latches[-1]].instructions[-1].source
            yield LoopSummary(
                addresses[0], addresses[-1], loop.depth, tuple(addresses), line, skeleton(study, roles, function, loop)
            )


def functions_of(study: Study) -> Iterator[FunctionSummary]:
    for function in study.flow.functions:
        blocks = tuple(
            BlockSummary(
                at,
                block.instructions[-1].address,
                tuple(function.inner_successors(at)),
                min(block.successors) < 0,
                function.depth(at),
            )
            for at, block in sorted(function.blocks.items())
        )
        kind = "routine" if function.entry in study.routines else function.kind
        yield FunctionSummary(function.name, kind, blocks[0].first, blocks[-1].last, blocks)


def traffic_of(study: Study) -> Iterator[Traffic]:
    counts: dict[tuple[str, Space], dict[Op | Form, Counter[int]]] = {}
    for effect in (each for each in study.analysis.effects() if each.site not in study.part_of):
        for name, space, kind, size in touched(study, effect):
            counts.setdefault((name, space), {}).setdefault(kind, Counter())[size] += 1
    for spill in filter(
        None, (plain_access(study.instruction(at), study.code.sm) for at in study.spills if at in study.steps)
    ):
        counts.setdefault((SPILLS, Space.LOCAL), {}).setdefault(spill.op, Counter())[spill.attr.size] += 1
    for (name, space), by_kind in counts.items():
        loads, stores, atomics = (by_kind.get(op, Counter()) for op in (Op.LOAD, Op.STORE, Op.ATOMIC))
        in_bulk = loads.pop(_ANY_SIZE, 0), stores.pop(_ANY_SIZE, 0)
        widths = dict(sorted(loads.items())), dict(sorted(stores.items()))
        yield Traffic(name, space.value, *widths, atomics.total(), *in_bulk)


def touched(study: Study, effect: Value) -> Iterator[tuple[str, Space, Op | Form, int]]:
    """Without mbarriers, which hold no data."""
    accesses = accesses_of(effect)
    if effect.op is Op.BULK_COPY:
        copy, places = effect.attr, dict(accesses)
        for op, end, space in zip((Op.STORE, Op.LOAD), effect.args, (copy.target, copy.source), strict=False):
            name = array_name(study, end, places[end]) if end in places else _tensor_name(study, end)
            yield name, space, op, _ANY_SIZE
        return
    kinds: tuple[Op | Form, ...] = (Op.STORE, Op.LOAD) if effect.op is Op.ASYNC_COPY else (effect.op,)
    if effect.op is Op.INTRINSIC:
        kinds = () if len(accesses) < 2 else (Op.STORE if effect.attr.name == "st_async" else Op.ATOMIC,)
    for kind, (address, access) in zip(kinds, accesses, strict=False):
        if access.space is Space.GENERIC and (inner := _shared_part(study, address)):
            address, access = inner, replace(access, space=Space.SHARED)
        yield array_name(study, address, access), access.space, kind, access.size


def _shared_part(study: Study, address: Value) -> Value | None:
    """The block's own address, of a generic one that leads to the same place in another block."""
    base = study.types.addresses.base_of(address)
    remote = remote_address(base.args[0]) if base and base.op is Op.PACK else None
    return remote[1] if remote else None


def _tensor_name(study: Study, map_address: Value) -> str:
    is_named = study.types.addresses.place_in_bank(map_address) is not None or map_address.op is Form.PARAMETER
    return f"tensor of {tensor_map(study.printer, map_address).text.lstrip('&')}" if is_named else _MAPPED


def array_name(study: Study, address: Value, access: Access) -> str:
    base = study.types.location(address, access).base
    if isinstance(base, Array):
        return base.name
    roots = [each for each in study.types.addresses.roots(base) if each.op in (Form.PARAMETER, Op.SYMBOL)]
    return " or ".join(sorted(study.printer.text(each).rpartition(")")[2] for each in roots)) or _COMPUTED
