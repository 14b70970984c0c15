"""The meaning of each instruction in the source's terms."""

from collections.abc import Iterator
from typing import NamedTuple

from delid.sass.cfg.blocks import EXIT, OUTSIDE, RETURN, Block, Function
from delid.sass.cfg.flow import transfer_of
from delid.sass.cfg.source_view import absorbed_instructions
from delid.sass.cfg.spills import SLOT
from delid.sass.cgen.addresses import accesses_of, first_shared_byte
from delid.sass.cgen.expression import Binding
from delid.sass.cgen.spelling.memory import address_of
from delid.sass.explain.constants import constant_text
from delid.sass.explain.housekeeping import SLOW_RESULT, housekeeping
from delid.sass.explain.study import Study
from delid.sass.explain.subjects import Subject
from delid.sass.instruction import Register
from delid.sass.ir.primitives import Op, Space, Ty
from delid.sass.isa import DEFINITIONS
from delid.sass.ssa.linear import linear_form
from delid.sass.ssa.values import Form, Value

_DIVERGENCE_TESTS = {"DIV": "warp_has_diverged()", "CONV": "warp_is_converged()"}
_LONGEST_DEFINITION_HELD = 24


class Meaning(NamedTuple):
    text: str
    is_prose: bool = False
    held: tuple[tuple[Register, str], ...] = ()
    """What each register that it writes now holds, in short."""


def meanings_of(study: Study) -> dict[int, Meaning]:
    found: dict[int, Meaning] = {}
    for function in study.flow.functions:
        found.update(_in_function(study, function))
    study.printer.holders = {}
    return found


def _in_function(study: Study, function: Function) -> Iterator[tuple[int, Meaning]]:
    printer = study.printer
    after: dict[int, dict[str, Value]] = {}
    for block in function.blocks.values():
        printer.holders = dict(after.get(function.dominators.parent.get(block.address, EXIT), {}))
        for phi in study.analysis.phis.get(block.address, ()):
            printer.assign(phi.value)
        yield from ((each.address, _meaning(study, each.address)) for each in block.instructions)
        after[block.address] = printer.holders


def _meaning(study: Study, address: int) -> Meaning:
    step, semantics = study.steps[address], study.flow.semantics[address]
    if absorbed := absorbed_instructions(study.code).get(address):
        return Meaning(absorbed.purpose, is_prose=True) if absorbed.purpose else _action(study, address)
    if step.guard is study.analysis.graph.false:
        return Meaning("nothing: its guard is never true", is_prose=True)
    if transfer_of(semantics) and address not in study.flow.calls:
        return _transfer(study, address)
    subjects = study.subjects[address]
    is_choice = bool(subjects) and subjects[0].is_merged
    guard = "" if step.guard is study.analysis.graph.true or is_choice else study.printer.text(step.guard)
    meaning = _results(study, address) if step.writes else _action(study, address)
    if address in study.spills and not meaning.is_prose:
        way = "spilled to" if next(iter(step.writes)).file == SLOT else "reloaded from"
        meaning = meaning._replace(text=f"{meaning.text.partition('  // ')[0]}  // {way} the stack")
    if not guard:
        return meaning
    lead = f"if `{guard}`: " if meaning.is_prose else f"if ({guard}) "
    return meaning._replace(text=lead + meaning.text)


def _transfer(study: Study, address: int) -> Meaning:
    block, condition = study.flow.block_of[address], study.condition_at(address)
    if block.instructions[-1].address != address:
        return Meaning("nothing: it is never taken", is_prose=True)
    if condition is not None and condition.type is not Ty.PRED:
        return Meaning(f"goto *{study.printer.operand(condition).within(Binding.PREFIX)}")
    jump = _jump(study.flow.function_of[address], block)
    if condition is None:
        return Meaning(jump)
    tests = (_DIVERGENCE_TESTS[each] for each in study.instruction(address).modifiers if each in _DIVERGENCE_TESTS)
    return Meaning(f"if ({next(tests, None) or study.printer.text(condition)}) {jump}")


def _jump(function: Function, block: Block) -> str:
    target = block.successors[0]
    if target == OUTSIDE:
        return "goto outside_the_listing"
    if target in (EXIT, RETURN):
        return "exit_thread()" if target == EXIT and function.kind == "device" else "return"
    return f"{'repeat from' if block.address in function.returning(target) else 'goto'} {target:#06x}"


def _action(study: Study, address: int) -> Meaning:
    step = study.steps[address]
    if not step.effects:
        definition = DEFINITIONS.get(step.instruction.opcode)
        summary = definition.summary if definition else ""
        return Meaning(summary[:1].lower() + summary[1:].rstrip("."), is_prose=True)
    effect = step.effects[-1]
    match effect.op:
        case Op.CONVERGE_SET:
            return Meaning(f"lanes that part from here meet again before {effect.attr.address:#06x}", is_prose=True)
        case Op.CONVERGE_WAIT:
            return Meaning("the lanes that parted meet again", is_prose=True)
        case Op.CONVERGE_BREAK:
            return Meaning("this lane will not be waited for", is_prose=True)
        case Op.YIELD:
            return Meaning("let other lanes and warps run", is_prose=True)
    return Meaning(study.printer.spell(effect).text)


def _results(study: Study, address: int) -> Meaning:
    subjects = study.subjects[address]
    shown = [each for each in subjects if each.value.op is not Op.CARRY] or list(subjects)
    if prose := housekeeping(study, address, shown[0]):
        short = SLOW_RESULT if shown[0].value.op is Form.CALL else prose
        return Meaning(prose, True, tuple((register, short) for register in study.steps[address].writes))
    texts: dict[Subject, tuple[str, str]] = {}
    for subject in shown:
        texts[subject] = _subject(study, address, subject)
        if not study.is_move(address) and subject.part != "low":
            study.printer.assign(subject.value)
    held = dict(pair for each in subjects for pair in _held(each, texts[each][1] if each in texts else "carry"))
    own, merged = (
        ", ".join(dict.fromkeys(texts[each][0] for each in shown if each.is_merged == kind)) for kind in (False, True)
    )
    return Meaning("; ".join(filter(None, (own, merged))), held=tuple(held.items()))


def _subject(study: Study, address: int, subject: Subject) -> tuple[str, str]:
    """In full, and in short."""
    printer, value, name = study.printer, subject.value, None
    if value.op is Op.CONST:
        text = constant_text(study, address, subject)
    elif study.is_move(address):
        text = printer.text(value)
    else:
        name = printer.names.get(value)
        text = (None if name else _as_shared_address(study, address, value)) or printer.spell(value).text
    own = None if study.is_move(address) else study.source_names.get(value)
    label = name or _carried_into(study, address, subject) or own
    long = f"{label} = {text}" if label and label != text else text
    short = long if name and not name.isalpha() and len(text) < _LONGEST_DEFINITION_HELD else name or text
    remark = "" if subject.part == "whole" else f"  // {subject.part} half"
    return long + remark, short + remark


def _as_shared_address(study: Study, address: int, value: Value) -> str | None:
    """An address in shared memory is a plain 32-bit number, which only its use gives away."""
    effects = (effect for user, _ in study.dependencies.consumers[address] for effect in study.steps[user].effects)
    for target, access in (each for effect in effects for each in accesses_of(effect)):
        is_offset = target.op is Op.ADD and target.args[0] is value and target.args[1].op is Op.CONST
        is_rebased = is_offset and linear_form(study.analysis.graph, value).constant < first_shared_byte(study.code)
        if access.space is Space.SHARED and (target is value or is_offset) and not is_rebased:
            base = study.types.location(value, access).base
            return address_of(study.printer, value, access, study.types.element(base)).text if base else None
    return None


def _carried_into(study: Study, address: int, subject: Subject) -> str | None:
    """The variable that takes this value on at the start of a loop's round, or where paths meet."""
    value, own = subject.value, set(subject.registers)
    named = (each for each in study.dependencies.phis_fed.get(address, ()) if each in study.pseudo_code.names)
    phis = [each for each in named if own.intersection(study.analysis.phi_of[each].registers)]
    if not phis:
        return None
    if any(phi in value.args for phi in phis):
        return f"next_{study.printer.names[phis[0]]}"
    users = study.dependencies.consumers[address]
    is_read_as_itself = any(study.steps[user].reads.get(register) is value for user, register in users)
    return None if is_read_as_itself else study.printer.names[phis[0]]


def _held(subject: Subject, text: str) -> Iterator[tuple[Register, str]]:
    registers = subject.registers
    if len(registers) == 1 or (len(registers) == 2 and subject.value.type.bits == 64):
        yield from zip(registers, (text, f"{text}  // high half"), strict=False)
    else:
        yield from ((register, f"{text}  // word {index}") for index, register in enumerate(registers))
