"""Compare the evaluator and the emulator with all of a GPU's answers: python -m tools.isa.replay [ARCH...]

The probe kernels are compiled for each architecture named, and must give what the GPU gave.
"""

import sys
from collections import defaultdict

import numpy as np

from delid import sass
from delid.sass import isa
from delid.sass.code import KernelCode, Parameter
from delid.sass.emulator.device import Device, Options
from delid.sass.instruction import Register
from delid.sass.ir.evaluate import evaluate
from delid.sass.listing import parse_instruction
from delid.sass.module import prepare
from tools.isa import probes, suite
from tools.isa.harness import FIRST_REGISTER, PREDICATES
from tools.isa.operands import ROWS, operand_type, rows_of

_PREDICATES = [Register("P", number) for number in range(7)]
_RESULTS = [Register("R", 22), Register("R", 23)]
_PROLOGUE = (
    *("S2R R0, SR_TID.X", "S2R R2, SR_CTAID.X", "LEA R0, R2, R0, 0x5", "IMAD.WIDE R2, R0, 0x30, c[0x0][0x210]"),
    *("LDG.E.128 R16, [R2]", "LDG.E.64 R20, [R2+0x10]", "LDG.E.64 R8, [R2+0x18]", "LDG.E R10, [R2+0x20]"),
    "IMAD.WIDE R2, R0, 0x10, c[0x0][0x218]",
)


def meaning(form, sm):
    """None for a form that has no definition."""
    try:
        return isa.semantics(parse_instruction(form.text, encoding=form.encoding), sm)
    except isa.UnknownInstructionError:
        return None


def evaluated(semantics, row):
    """The result words for one row."""
    words = row.tolist()
    held = {Register("R", FIRST_REGISTER + index): word for index, word in enumerate(words)}
    held |= {predicate: words[PREDICATES - FIRST_REGISTER] >> predicate.number & 1 for predicate in _PREDICATES}
    values = evaluate([value for _, value in semantics.writes], held)
    held |= {register: values[value] for register, value in semantics.writes}
    return [*(held[register] for register in _RESULTS), sum(held[each] << each.number for each in _PREDICATES)]


def _kernel(forms):
    lines = [(text, None) for text in _PROLOGUE]
    for index, form in enumerate(forms):
        lines += [("MOV.64 R22, R8", None), ("R2P PR, R10, 0x7f", None), (form.text, form.encoding)]
        lines += [("P2R R24, PR, RZ, 0x7f", None), (f"STG.E.128 [R2+{16 * ROWS * index:#x}], R22", None)]
    lines.append(("EXIT", None))
    code = [parse_instruction(text, 16 * index, encoding=word) for index, (text, word) in enumerate(lines)]
    return KernelCode("forms", "forms", "sm_90", tuple(code), (Parameter(0x210, 8), Parameter(0x218, 8)))


def emulated(forms):
    """Each form, with its result words for all rows."""
    by_type = defaultdict(list)
    for form in forms:
        by_type[operand_type(form.text)].append(form)
    for type, alike in by_type.items():
        results = np.zeros((len(alike), ROWS, 4), np.uint32)
        Device().launch(_kernel(alike), ROWS // 32, 32, [rows_of(type).copy(), results], 0, Options())
        yield from zip(alike, results[:, :, :3], strict=True)


def first_difference(form, answers):
    """Empty if these answers for the first rows are the GPU's."""
    for row, ours, theirs in zip(form.rows, answers, form.answers.tolist(), strict=False):
        if list(ours) != theirs:
            inputs, got, wanted = (" ".join(f"{word:x}" for word in words) for words in (row[:9], ours, theirs))
            return f"{form.text}: from {inputs} comes {got}, but the GPU gave {wanted}"
    return ""


def evaluator_failures(forms, sm):
    for form in forms:
        semantics = meaning(form, sm)
        if difference := first_difference(form, (evaluated(semantics, row) for row in form.rows)):
            yield difference


def emulator_failures(forms):
    for form, answers in emulated(forms):
        if difference := first_difference(form, answers):
            yield difference
        elif form.checksum != suite.checksum(answers):
            yield f"{form.text}: a later row differs"


def probe_outputs(unit, arch):
    module, outputs = sass.load(probes.KERNELS / f"{unit}.cu", arch=arch), {}
    prepare(module)
    for kernel in module:
        arguments = probes.arguments()
        kernel[probes.GRID, probes.BLOCK](*arguments)
        outputs[kernel.name] = arguments[1]
    return outputs


def probe_failures(unit, arch):
    outputs = probe_outputs(unit, arch)
    for path in sorted(suite.FOLDER.glob("probes_*.npz")):
        measured = np.load(path)
        for name in outputs:
            differs = outputs[name] != measured[name]
            differs[:, probes.INEXACT.get(name, ())] = False
            if wrong := np.argwhere(differs).tolist():
                yield f"{name} for {arch}: {len(wrong)} words differ from {path.name}, the first at {wrong[0]}"


def main(architectures):
    failures = [each for arch in architectures for unit in probes.UNITS for each in probe_failures(unit, arch)]
    for path in sorted(suite.FOLDER.glob("suite_*.xz")):
        device, sm, measured = suite.load(path)
        forms = [form for form in measured if meaning(form, sm)]
        failures += [*evaluator_failures(forms, sm), *emulator_failures(forms)]
        print(f"{device}: {len(forms)} of {len(measured)} measured forms are defined")
    print(*failures, f"{len(failures)} differences", sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
