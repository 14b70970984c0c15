"""Shuffles, votes, barriers and special registers."""

from delid.sass.cgen import c_types as c
from delid.sass.cgen.expression import Expression, atom, call, cast, infix, prefix
from delid.sass.ir.primitives import Op
from delid.sass.isa.properties import Wait, barriers_used, is_warpgroup_barrier, wait_of
from delid.sass.isa.tensor import FIRST_SPARE_BARRIER
from delid.sass.lifting.printer import CudaPrinter, exact
from delid.sass.lifting.routines import LOCAL
from delid.sass.lifting.storage import SHARED_START
from delid.sass.ssa.values import Value

_WARP = 32
_SHUFFLES = {"idx": "__shfl_sync", "up": "__shfl_up_sync", "down": "__shfl_down_sync", "bfly": "__shfl_xor_sync"}
_BLOCK_BARRIERS = {"sync": "", "popc": "_count", "and": "_and", "or": "_or"}
_SPECIALS = {
    "SR_LANEID": "laneid",
    "SR_VIRTUALSMID": "smid",
    "SR_CLOCKLO": "clock",
    "SR_CLOCKHI": "clock_hi",
    "SR_GLOBALTIMERLO": "globaltimer_lo",
    "SR_GLOBALTIMERHI": "globaltimer_hi",
    "SR_CgaCtaId": "cluster_ctarank",
    "SR_SMEMSZ": "total_smem_size",
} | {f"SR_{relation.upper()}MASK": f"lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")}
_SOURCE_LANES = {"idx": "first | (lane & ~segment)", "up": "own - lane", "down": "own + lane", "bfly": "own ^ lane"}


def _mask(p: CudaPrinter, mask: Value) -> Expression:
    return atom(f"{mask.attr:#x}", c.UNSIGNED) if mask.op is Op.CONST else p.operand(mask, c.UNSIGNED)


def lanes(p: CudaPrinter, v: Value) -> Expression:
    return _mask(p, p.convergence.mask[v])


def _unsigned(p: CudaPrinter, value: Value) -> Expression:
    return p.operand(value, c.UNSIGNED)._replace(type=c.UNSIGNED)


def register(p: CudaPrinter, name: str) -> Expression:
    is_fixed = name.startswith(("lane", "cluster", "total"))
    return p.ptx(f"ptx::{name}", f"mov.u32 %0, %%{name};", c.UNSIGNED, is_pure=is_fixed)


@exact(Op.SPECIAL)
def special(p: CudaPrinter, v: Value) -> Expression:
    if v.attr in _SPECIALS:
        return register(p, _SPECIALS[v.attr])
    if v.attr == "SR_VIRTID":
        return infix(register(p, "warpid"), "<<", atom("8", c.INT), c.UNSIGNED)
    if v.attr == "SR_LMEMHIOFF":
        # Debug builds hold the stack pointer against it. The new stack is checked by the new build.
        return atom("0u", c.UNSIGNED)
    if v.attr == "SR_NTID":
        return atom("(blockDim.x * blockDim.y * blockDim.z)", c.UNSIGNED)
    if v.attr == "SR_TID":
        return atom("(threadIdx.x | threadIdx.y << 16 | threadIdx.z << 26)", c.UNSIGNED)
    if array := {"SR_SWINHI": SHARED_START, "SR_LWINHI": LOCAL}.get(v.attr):
        return atom(f"unsigned((size_t){array} >> 32)", c.UNSIGNED)
    return p.gap(v, f"CUDA cannot read {v.attr}")


@exact(Op.SHUFFLE)
def shuffle(p: CudaPrinter, v: Value) -> Expression:
    value, lane, control = v.args
    own = p.types.of(v)
    width = _WARP - (control.attr >> 8) if control.op is Op.CONST else 0
    if width.bit_count() != 1 or width < 0 or control.attr & 0xFF != (0 if v.attr == "up" else _WARP - 1):
        code = f"shfl.sync.{v.attr}.b32 %0, %1, %2, %3, %4;"
        arguments = (*(_unsigned(p, each) for each in v.args), lanes(p, v)._replace(type=c.UNSIGNED))
        return p.ptx(f"ptx::shfl_{v.attr}", code, c.UNSIGNED, *arguments, is_pure=False)
    shuffled = p.operand(value, own)
    return call(
        _SHUFFLES[v.attr],
        shuffled.type,
        lanes(p, v),
        shuffled,
        p.integer(lane),
        *([str(width)] if width < _WARP else []),
    )


@exact(Op.SHUFFLE_IN_RANGE)
def shuffle_in_range(p: CudaPrinter, v: Value) -> Expression:
    lane, control = v.args
    own = register(p, "laneid")
    if lane.op is Op.CONST and (v.attr, control.constant) in (("up", 0), ("down", _WARP - 1)):
        bound = lane.attr % _WARP if v.attr == "up" else _WARP - lane.attr % _WARP
        return infix(own, ">=" if v.attr == "up" else "<", atom(str(bound), c.INT), c.BOOL)
    return p.helper(
        f"is_shfl_{v.attr}_in_range",
        c.BOOL,
        {"offset": _unsigned(p, lane), "control": _unsigned(p, control)},
        f"int own = {own.text}, lane = offset & 31, segment = control >> 8 & 31, first = own & segment;",
        f"return ({_SOURCE_LANES[v.attr]}) {'>=' if v.attr == 'up' else '<='} int(first | (control & 31 & ~segment));",
    )


@exact(Op.BALLOT)
def ballot(p: CudaPrinter, v: Value) -> Expression:
    if v.args[0] is p.graph.true:
        return call("__activemask", c.UNSIGNED)
    return call("__ballot_sync", c.UNSIGNED, lanes(p, v), p.operand(v.args[0]))


def vote(p: CudaPrinter, v: Value) -> Expression | None:
    """A ballot that is only tested for zero."""
    lanes_that_hold, bound = v.args
    if lanes_that_hold.op is not Op.BALLOT or bound.constant != 0 or v.attr.relation not in ("eq", "ne"):
        return None
    written = p.operand(lanes_that_hold)
    if not written.text.startswith("__ballot_sync("):
        return infix(written, "==" if v.attr.relation == "eq" else "!=", atom("0", c.INT), c.BOOL)
    some = atom(written.text.replace("__ballot", "__any", 1), c.BOOL)
    return some if v.attr.relation == "ne" else prefix("!", some)


@exact(Op.MATCH)
def match(p: CudaPrinter, v: Value) -> Expression:
    return call("__match_any_sync", c.UNSIGNED, lanes(p, v), p.with_sign(v.args[0], signed=False))


@exact(Op.REDUCE)
def reduction(p: CudaPrinter, v: Value) -> Expression:
    if v.attr == "first":
        # The compiler moves a value to a uniform register only where all lanes hold the same.
        return p.operand(v.args[0], p.types.of(v))
    if v.type.is_float:
        stem, _, nan = v.attr[1:].partition("_")
        code = f"redux.sync.{stem}{'.NaN' if nan else ''}.f32 %0, %1, %2;"
        arguments = p.operand(v.args[0], c.FLOAT), lanes(p, v)._replace(type=c.UNSIGNED)
        return p.ptx(f"ptx::redux_{v.attr}", code, c.FLOAT, *arguments, is_pure=False)
    name, is_signed = v.attr[-3:], v.attr.startswith("s")
    type = c.integer(4, is_signed)
    operand = p.with_sign(v.args[0], is_signed)
    mask = atom("__activemask()", c.UNSIGNED) if v in p.convergence.of_active_lanes else lanes(p, v)
    return call(f"__reduce_{name}_sync", type, mask, operand if v.args[0].args else cast(type, operand))


@exact(Op.WARP_SYNC, Op.COLLECTIVE)
def wait(p: CudaPrinter, v: Value) -> Expression:
    assert v.site is not None
    kind = wait_of(p.originals[v.site])
    if v in p.convergence.implied:
        return p.nothing()
    if kind is Wait.SLEEP:
        return call("__nanosleep", c.VOID, p.integer(v.args[0]))
    if kind is Wait.NOP:
        return step_together(p, v)
    return call("__syncwarp", c.VOID, *([] if v.args[0].constant == v.args[0].mask else [_mask(p, v.args[0])]))


def step_together(p: CudaPrinter, v: Value) -> Expression:
    """Keeps the accesses of the lanes that run together in their order."""
    return call("__syncwarp", c.VOID, *([] if p.convergence.is_whole_warp(v) else ["__activemask()"]))


@exact(Op.TRAP)
def trap(p: CudaPrinter, v: Value) -> Expression:
    return call("__trap", c.VOID)


@exact(Op.COLLECTIVE_END)
def end_of_collective(p: CudaPrinter, v: Value) -> Expression:
    return p.nothing()


@exact(Op.BARRIER)
def barrier(p: CudaPrinter, v: Value) -> Expression:
    assert v.site is not None
    number, threads, holds = v.args
    if wait_of(p.originals[v.site]) is Wait.WARPGROUP:
        return p.nothing()
    if is_warpgroup_barrier(p.originals[v.site]) and barriers_used(p.originals.values()) > FIRST_SPARE_BARRIER:
        return p.gap(v, "no named barrier is free for the warpgroup")
    result, votes = (c.VOID, []) if v.attr in ("sync", "arrive") else (c.INT, [p.operand(holds)])
    if number.constant == 0 and threads.constant == 0 and v.attr in _BLOCK_BARRIERS:
        return call(f"__syncthreads{_BLOCK_BARRIERS[v.attr]}", result, *votes)
    arguments = [_unsigned(p, each) for each in ([number] if threads.constant == 0 else [number, threads])]
    registers = ", ".join(f"%{at + len(votes)}" for at in range(len(arguments)))
    code = f"bar.{v.attr} {registers};"
    if votes:
        counting = f"bar.red.popc.u32 %0, {registers}, p;"
        voting = f"bar.red.{v.attr}.pred p, {registers}, p; selp.u32 %0, 1, 0, p;"
        code = (
            f"{{ .reg .pred p; setp.ne.u32 p, %{len(arguments) + 1}, 0; {counting if v.attr == 'popc' else voting} }}"
        )
    return p.ptx(f"ptx::bar_{v.attr}", code, result, *arguments, *votes, is_pure=False)


@exact(Op.BARRIER_RESULT)
def barrier_result(p: CudaPrinter, v: Value) -> Expression:
    source = p.convergence.barrier_of.get(v)
    if source is None or source.attr in ("sync", "arrive"):
        return p.gap(v, "the barrier that it reads is not seen")
    return p.operand(source)
