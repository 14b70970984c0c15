import csv
import io
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delid import sass
from delid.core.errors import DelidError, InputError, UnsupportedError
from delid.sass.instruction import SourceLine
from delid.sass.loading import files
from delid.sass.loading.listings import ListingUnit

BODY = [
    "MOV R1, c[0x0][0x28]",
    "S2R R4, SR_TID.X",
    "ISETP.GE.AND P0, PT, R4, c[0x0][0x168], PT",
    "@P0 BRA 0x70",
    "MOV R5, 0x4",
    "IMAD.WIDE R2, R4, R5, c[0x0][0x160]",
    "STG.E [R2.64], R4",
    "EXIT",
]


def lines(form, target="0x70", label=""):
    texts = (form.format(at=16 * i, text=text.replace("0x70", target)) for i, text in enumerate(BODY))
    return "".join(f"{label * (i == 7)}{text}\n" for i, text in enumerate(texts))


PASTED = lines("/*{at:04x}*/ {text} ;")
CUOBJDUMP = "\tcode for sm_86\n\t\tFunction : _Z4fillPii\n" + lines(
    "   /*{at:04x}*/  {text} ;  /* 0x00000000000000{at:02x} */\n   /* 0x000fe40000000000 */"
)
SECTION = '\t.target sm_86\n\t.section .text.fill,"ax",@progbits\n\t.other fill,@"STO_CUDA_ENTRY"\nfill:\n'
DIALECTS = {
    "pasted": PASTED,
    "cuobjdump": CUOBJDUMP,
    "nvdisasm": SECTION + lines("\t/*{at:04x}*/ {text} ;  // | 2 : ^ |", "`(.L_x_0)", ".L_x_0:\n"),
    "CUDA.jl": SECTION + lines("; Location /home/a/fill.jl:3\n    {text} ;", "`(.L_x_0)", "\n.L_x_0:\n"),
    "CuAssembler": SECTION + lines("  [B------:R-:W-:Y:S02]  /*{at:04x}*/  {text} ;"),
    "Triton": "Function:fill\n" + lines("08:-:1:Y:4\t{text};", "LBB0", "LBB0:\n"),
    "Compiler Explorer": "fill(int*, int):\n" + lines(" {text} ", "`(.L_x_0)", ".L_x_0:\n"),
    "cuda-gdb": "Dump of assembler code for function fill:\n" + lines("   0x00007f00aa00{at:04x} <+{at}>:\t{text}"),
    "Nsight Compute": '"Kernel Name","fill(int *, int)"\n"Address","Source","# Samples"\n'
    + lines('"0x7f00aa00{at:04x}","  {text} ","3"', "0x7f00aa000070"),
    "spreadsheet": "Samples;Source;Address\n" + lines("3;{text};0x7f00aa00{at:04x}", "0x7f00aa000070"),
    "numbered": lines("12  /*{at:04x}*/ {text}  // why"),
    "note": f"# Fill\n\n```\nS2R R4, SR_TID.X\n```\nAll of it:\n```\n{PASTED}```\n```\n/*0040*/ MOV R5, 0x4\n```\n",
}
SAVINGS = {
    "plain": str.encode,
    "CRLF and BOM": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "lower case": lambda text: text.lower().encode(),
    "upper case": lambda text: text.upper().encode(),
    "web spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "a stray NUL": lambda text: text.encode().replace(b"\n", b"\n\0", 1),
}


@pytest.fixture
def load(tmp_path):
    def from_content(content, **options):
        path = tmp_path / "ядро 1.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sass.load(path, **options)

    return from_content


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_kernel(load, dialect, saving):
    code = load(SAVINGS[saving](DIALECTS[dialect])).kernel().code
    target = code.instructions[3].operands[0]
    assert [each.address for each in code.instructions] == list(range(0, 0x80, 16))
    assert [each.text for each in code.instructions if each.opcode != "BRA"] == BODY[:3] + BODY[4:]
    assert (getattr(target, "address", None) or int(target.text, 16)) == 0x70
    assert (code.arch, [(p.offset, p.size) for p in code.parameters]) == ("sm_86", [(0x160, 8), (0x168, 4)])


def test_what_a_listing_states_is_kept(load):
    code = load(CUOBJDUMP)["fill"].code
    assert [parameter.type for parameter in code.parameters] == ["int*", "int"]
    assert code.instructions[1].encoding == 0x000FE40000000000_0000000000000010
    assert load(DIALECTS["CUDA.jl"]).kernel().code.instructions[2].source == SourceLine("/home/a/fill.jl", 3)


def test_what_is_inferred_is_said(load):
    fragment = "".join(PASTED.splitlines(keepends=True)[1:])
    architecture, parameters, gaps = load(fragment).kernel().code.inferred
    assert "sm_86" in architecture and "8 bytes at 0x160, 4 bytes at 0x168" in parameters and "skip 1" in gaps
    assert not any("architecture" in said for said in load(fragment, arch="8.9").kernel().code.inferred)
    assert any("lines 4, 18" in said for said in load(DIALECTS["note"]).kernel().code.inferred)


@pytest.mark.parametrize(
    ("text", "arch"),
    [
        ("LDG.E.SYS R0, [R2]", "sm_75"),
        ("ULDC.64 UR4, c[0x0][0x118]\nHFMA2.MMA R5, -RZ, RZ, 0, 0", "sm_80"),
        ("ULDC.64 UR4, c[0x0][0x118]\nMOV R2, c[0x0][0x210]", "sm_86"),
        ("LDC.64 R2, c[0x0][0x210]", "sm_90"),
        ("WARPGROUP.ARRIVE", "sm_90a"),
        ("LDCU.64 UR4, c[0x0][0x358]", "sm_120"),
    ],
)
def test_architecture_clues(load, text, arch):
    assert load(text).kernel().arch == arch


def test_a_wide_load_is_one_parameter_only_if_it_is_used_as_one(load):
    text = """ULDC.64 UR4, c[0x0][0x218]
              LDC.64 R2, c[0x0][0x210]
              IMAD R5, R0, UR4, RZ
              STG.E desc[UR6][R2.64], R5"""
    assert [parameter.size for parameter in load(text).kernel().code.parameters] == [8, 4, 4]


def test_a_fat_listing_gives_one_architecture_and_says_so(load):
    both = CUOBJDUMP.replace("sm_86", "sm_80") + "Fatbin ptx code:\n add.s32 r1, r2, 1;\n" + CUOBJDUMP
    assert load(both, arch="sm_80").kernel().arch == "sm_80"
    assert "also has sm_80" in load(both).kernel().code.inferred[0]
    with pytest.raises(InputError, match="sm_80, sm_86, not for sm_90"):
        load(both, arch="sm_90")


def test_two_kernels_of_one_name_are_both_kept(load):
    assert len(load(CUOBJDUMP * 2)) == 1
    assert len(load(CUOBJDUMP + CUOBJDUMP.replace("R5, 0x4", "R5, 0x8"))) == 2


def test_device_functions_follow_the_kernel_that_calls_them(load):
    text = SECTION + "CALL.ABS.NOINC `(helper) ;\nEXIT ;\n.section .text.helper\nhelper:\nRET.ABS.NODEC R20 0x0 ;"
    code = load(text).kernel().code
    assert (code.functions, code.instructions[0].operands[0].address) == ({"helper": 0x20}, 0x20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PASTED.replace("/*0040*/", ""), "line 5.*has no address"),
        (PASTED.replace("/*0040*/", "note /*0040*/"), "line 5.*looks like an instruction"),
        (PASTED.replace("[R2.64]", "[R2.64"), "line 7.*cannot read the operands"),
        (DIALECTS["Nsight Compute"].replace("0x7f00aa000010", "lost"), "line 4.*not an address"),
        ("Dear reader,\nthere is no code here.\n", "has no SASS instructions"),
        ("x" * 300_000, "longer than the limit"),
        (bytes(range(256)), "is not CUDA source"),
        (" \n", "is empty"),
    ],
    ids=range(8),
)
def test_nothing_is_skipped_silently(load, text, message):
    with pytest.raises(InputError, match=message):
        _ = load(text).kernel().code


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CUOBJDUMP.replace("sm_86", "sm_52"), "Maxwell"),
        ("/*0008*/ MOV R1, c[0x0][0x20];", "Pascal"),
        ("<regs>\n0 : tmp\n</regs>\n--:-:-:-:2 MOV tmp, 4;", "TuringAs"),
    ],
)
def test_older_gpus_and_assembler_sources_are_refused_by_name(load, text, name):
    with pytest.raises(UnsupportedError, match=name):
        load(text)


def test_a_file_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load(PASTED)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PASTED.encode("utf-16"))))
    assert len(sass.load("-").kernel().code.instructions) == len(BODY)


def test_reading_a_kernel_needs_neither_numpy_nor_llvm():
    script = "import sys; from delid import sass; sass.load('-').kernel().code\n"
    script += "print({'numpy', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], input=PASTED, text=True) == "set()\n"


DEBRIS = st.sampled_from([*'[](){}|`,;@!-+.:"\n ²', "", "0x", "R999", "c[", "/*", "9" * 30, "32@lo(", "Function : "])


@settings(max_examples=400)
@given(st.sampled_from(sorted(DIALECTS)), st.lists(st.tuples(st.integers(0, 900), st.integers(0, 8), DEBRIS)))
def test_a_damaged_listing_is_read_or_refused(dialect, edits):
    text = DIALECTS[dialect]
    for position, length, debris in edits:
        text = text[:position] + debris + text[position + length :]
    with suppress(DelidError):
        unit = ListingUnit(text, "listing", None, Path())
        assert all(unit.load(symbol).instructions for symbol in unit.symbols)


def test_listings_as_other_people_saved_them(shared):
    folder = shared / "sass" / "listings"
    for row in csv.DictReader((folder / "MANIFEST.csv").read_text().splitlines()):
        if row["arch"] in ("sm_30", "sm_50", "sm_61") or "named registers" in row["dialect"]:
            with pytest.raises(UnsupportedError):
                sass.load(folder / row["file"])
        else:
            count = sum(len(kernel.code.instructions) for kernel in sass.load(folder / row["file"]))
            assert count == int(row["instruction_count"]), row["file"]
