import pytest
from hypothesis import given
from hypothesis import strategies as st

from delid.sass.instruction import Address, Constant, Immediate, Label, Register, RegisterOperand, Word
from delid.sass.listing import SassSyntaxError, parse_instruction


def reg(number, *suffixes, file="R", **signs):
    return RegisterOperand(Register(file, number), suffixes, **signs)


SAMPLES = [
    "@!P0 LDG.E.128.CONSTANT R4, desc[UR4][R2.64+-0x10]",
    "HADD2 R1, -|c[0x0][0x160]|.H0_H0, R3.reuse.H1_H1",
    "HGMMA.64x128x16.F32.BF16 R24, gdesc[UR4].tnspB, RZ, !UPT, gsb0",
    "FSETP.GTU.FTZ.AND P0, PT, |R2|, +INF, PT",
    "FMUL R0, R0, 2.5e-07",
    "S2UR UR5, SR_CgaCtaId",
    "RED.E.ADD.F16x2.RN.STRONG.GPU [R2.64], R5",
    "BRX R8 -0x1b0",
]


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("RZ", reg(None)),
        ("!UP3", reg(3, file="UP", inverted=True)),
        ("-|R7|.reuse", reg(7, negated=True, absolute=True)),
        ("~UR79", reg(79, file="UR", inverted=True)),
        ("R3.reuse.H1_H1", reg(3, "H1_H1")),
        ("-QNAN", Immediate("-QNAN")),
        ("[R7.X4+UR4+0x10]", Address((reg(7, "X4"), reg(4, file="UR")), 16)),
        ("[R1-0x8]", Address((reg(1),), -8)),
        ("desc[UR4][R2.64+-0x4]", Address((reg(2, "64"),), -4, Register("UR", 4))),
        ("-c[0x3] [R2+0x4]", Constant(3, Address((reg(2),), 4), negated=True)),
        ("cx[UR4][0x8]", Constant(Register("UR", 4), Address((), 8))),
        ("`(.L_x_1)", Label(".L_x_1", 0x40)),
        ("`(vprintf)", Label("vprintf", None)),
        ("32@lo((kernel + .L_x_1@srel))", Immediate("0x40")),
        ("32@hi(counter)", Word("32@hi(counter)")),
        ("{2,1}", Word("{2,1}")),
    ],
)
def test_operand(text, operand):
    assert parse_instruction(f"OP R0, {text} ;", labels={".L_x_1": 0x40}).operands == (reg(0), operand)


def test_guard_modifiers_and_operands_without_a_comma():
    parsed = parse_instruction("@!P1 RET.REL.NODEC R4 0x0 ;", 0x80)
    assert (parsed.address, parsed.guard) == (0x80, reg(1, file="P", inverted=True))
    assert (parsed.opcode, parsed.modifiers, parsed.operands) == ("RET", ("REL", "NODEC"), (reg(4), Immediate("0x0")))


def test_annotations_are_not_operands():
    assert parse_instruction("LDC R1, c[0x0][0x37c] &req={0,1} &wr=0x1 ?trans7;").text == "LDC R1, c[0x0][0x37c]"
    table = parse_instruction('BRX R2 -0x20 (*"BRANCH_TARGETS .L_1,.L_2"*);', labels={".L_1": 32, ".L_2": 64})
    assert (table.text, table.branch_targets) == ("BRX R2 -0x20", (32, 64))


@given(st.sampled_from(SAMPLES), st.sampled_from([str.lower, str.upper]), st.sampled_from([",", " , ", ",\t"]))
def test_case_and_spacing_make_no_difference(text, case, comma):
    retyped = parse_instruction(case(text).replace(", ", comma).replace("[", "[ ") + " ;")
    assert (retyped, retyped.text) == (parse_instruction(text), text)


@pytest.mark.parametrize("text", ["", "@P0", "MOV R1,, R2", "MOV R256, RZ", "LDG R0, [R2", "MOV R0, R1,", "4 R1"])
def test_malformed_text_is_refused(text):
    with pytest.raises(SassSyntaxError):
        parse_instruction(text)


def test_a_long_run_of_suffixes_is_not_quadratic():
    """This took minutes."""
    assert isinstance(parse_instruction("MOV R0, " + "a." * 45_000).operands[1], Word)
