"""Idioms follow the data, and are not claimed of code that only looks like them."""

import pytest
from pasted import elementwise, kernel

from delid.sass.explain import explain

X = "x[threadIdx.x]"
ALWAYS_THERE = {"wide-address"}


def idioms(body):
    return {each.code: each for each in explain(elementwise(body)).idioms if each.code not in ALWAYS_THERE}


def rounds(distances, mode="BFLY", combine="FADD R2, R2, R3"):
    return "".join(f"SHFL.{mode} PT, R3, R2, {each:#x}, 0x1f; {combine};" for each in distances) + "MOV R7, R2"


@pytest.mark.parametrize(
    ("body", "code", "expression"),
    [
        ("FMNMX R7, RZ, R2, !PT", "branchless-max", f"max({X}, 0.0f)"),
        ("MOV R5, R2; NOP; MOV R6, RZ; FMNMX R7, R5, R6, PT", "branchless-min", f"min({X}, 0.0f)"),
        ("FMNMX R3, R2, c[0x0][0x174], !PT; FMNMX R7, R3, c[0x0][0x178], PT", "clamp-min-max", f"clamp({X}, lo, hi)"),
        ("FMNMX R3, R2, 6, PT; FMNMX R7, RZ, R3, !PT", "clamp-min-max", f"clamp({X}, 0.0f, 6.0f)"),
        (
            "FSETP.GEU.AND P0, PT, R2, c[0x0][0x174], PT; FSEL R3, R2, c[0x0][0x174], P0;"
            "FSETP.GT.AND P0, PT, R3, c[0x0][0x178], PT; FSEL R7, R3, c[0x0][0x178], !P0",
            "clamp-compare-select",
            f"clamp({X}, lo, hi)",
        ),
        ("FSETP.GT.AND P0, PT, R2, 1, PT; FSEL R7, R2, 5, P0", "select", f"{X} > 1.0f ? {X} : 5.0f"),
        ("FSETP.GT.AND P0, PT, R2, 1, PT; MOV R7, R2; @P0 FADD R7, R2, R2", "predication", f"{X} > 1.0f"),
        ("FSETP.GT.AND P0, PT, R2, 1, PT; MOV R7, R2; @P0 BRA 0x80; FADD R7, R2, R2", "branch", f"{X} > 1.0f"),
        ("FADD.SAT R7, RZ, R2", "saturate", f"saturate({X})"),
        ("FFMA R7, R2, R2, 1", "fma", f"fma({X}, {X}, 1.0f)"),
        ("FMUL.FTZ R3, R2, 1.4426950216293334961; MUFU.EX2 R7, R3", "exp", f"exp2({X} * 1.442695f)"),
        ("FMUL.FTZ R3, R2, 1.5; MUFU.EX2 R7, R3", "approximation", f"exp2({X} * 1.5f)"),
        ("MUFU.RCP R3, c[0x0][0x174]; FMUL R7, R3, R2", "float-division", f"rcp(lo) * {X}"),
        (
            "IMAD.WIDE.U32 R4, R0, -0x33333333, RZ; SHF.R.U32.HI R7, RZ, 0x3, R5",
            "division-by-constant",
            "threadIdx.x / 10",
        ),
        ("HFMA2.MMA R3, -RZ, RZ, 1.875, 0; FADD R7, R2, R3", "hfma2-constant", "1.0f"),
        (rounds([16, 8, 4, 2, 1]), "warp-reduction", f"warp_sum({X})"),
        (rounds([1, 2, 4], "DOWN", "FMNMX R2, R3, R2, !PT"), "warp-reduction", f"warp_max({X})"),
    ],
)
def test_just_this_idiom_is_found(body, code, expression):
    assert {code: each.expression for code, each in idioms(body).items()} == {code: expression}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("FMNMX R3, R2, c[0x0][0x174], !PT; FMNMX R7, R3, c[0x0][0x178], !PT", "clamp-min-max"),
        ("FMNMX R3, R2, 1, !PT; FMNMX R4, R2, 2, PT; FADD R7, R3, R4", "clamp-min-max"),
        (
            "FSETP.GEU.AND P0, PT, R2, 1, PT; FSEL R3, R2, 2, P0; FSETP.GT.AND P0, PT, R3, 6, PT; FSEL R7, R3, 6, !P0",
            "clamp-compare-select",
        ),
        ("FMUL R3, R2, R2; FADD R7, R3, 1", "fma"),
        ("SHF.R.U32 R7, R2, R0, R2", "branchless-min"),
        ("I2I.S8.S32.SAT R7, R2", "clamp-min-max"),
        ("FLO.U32.SH R7, R2", "select"),
        ("IMAD.WIDE.U32 R4, R2, -0x33333334, RZ; SHF.R.U32.HI R7, RZ, 0x3, R5", "division-by-constant"),
        ("HFMA2.MMA R7, R2, R2, 1.875, 0", "hfma2-constant"),
        (rounds([16, 8, 4, 4, 1]), "warp-reduction"),
        (rounds([16, 8, 4, 2, 1], "IDX"), "warp-reduction"),
        (rounds([16, 8, 4, 2, 1], combine="FADD R2, R0, R3"), "warp-reduction"),
    ],
)
def test_a_lookalike_is_not_claimed(body, code):
    assert code not in idioms(body)


def test_what_a_clamp_does_to_nan_follows_from_its_order():
    assert "as `lo`" in idioms("FMNMX R3, R2, c[0x0][0x174], !PT; FMNMX R7, R3, 6, PT")["clamp-min-max"].detail
    assert "as `6.0f`" in idioms("FMNMX R3, R2, 6, PT; FMNMX R7, R3, c[0x0][0x174], !PT")["clamp-min-max"].detail
    ordered = "FSETP.GE.AND P0, PT, R2, 1, PT; FSEL R3, R2, 1, P0; FSETP.GT.AND P0, PT, R3, 6, PT; FSEL R7, R3, 6, !P0"
    assert "NaN" not in idioms(ordered)["clamp-compare-select"].detail
    assert "NaN passes" in idioms(ordered.replace("GE.", "GEU."))["clamp-compare-select"].detail


def test_a_rounded_twin_of_a_fused_product_is_pointed_out():
    body = "MOV R4, c[0x0][0x174]; FMUL R3, R4, c[0x0][0x178]; FFMA R7, R2, R4, -R3"
    assert "do not cancel" in idioms(body)["fma"].detail


def test_a_spill_is_reported_and_keeps_its_value():
    explanation = explain(elementwise("MOV R1, c[0x0][0x28]; STL [R1+0x4], R2; LDL R7, [R1+0x4]"))
    assert explanation.intermediates[0].startswith("Registers are spilled to local memory (1 store, 1 load)")
    assert explanation.computes == (f"y[threadIdx.x] = {X}",)
    assert [each.meaning for each in explanation.instructions[5:7]] == [
        f"{X}  // spilled to the stack",
        f"{X}  // reloaded from the stack",
    ]


def test_a_slot_that_an_index_may_reach_stays_in_memory():
    body = "MOV R1, c[0x0][0x28]; STL [R1+0x4], R2; IADD3 R9, R1, R0, RZ; STL [R9], RZ; LDL R7, [R1+0x4]"
    assert "local[" in explain(elementwise(body)).computes[0]


def test_a_load_is_named_once_its_memory_may_have_changed():
    explanation = explain(elementwise("LDS R4, [R0.X4]; STS [R0.X4], R2; FADD R7, R4, 1"))
    load, _, add = (each.meaning for each in explanation.instructions[4:7])
    name, _, definition = load.partition(" = ")
    assert (definition, add) == ("shared[threadIdx.x]", f"{name} + 1.0f")


def test_a_fragment_with_no_store_is_explained_by_what_it_leaves_in_registers():
    explanation = explain(kernel("FMNMX R3, R2, c[0x0][0x174], !PT; FMNMX R7, R3, c[0x0][0x178], PT"))
    assert explanation.computes == ("R7 = min(max(R2, lo), hi)",)
    assert [each.code for each in explanation.idioms] == ["clamp-min-max"]


def test_chains_of_guarded_writes_are_cut_into_named_steps():
    explanation = explain(elementwise("FSETP.GT.AND P0, PT, R2, 1, PT; @P0 FADD R2, R2, 1;" * 40 + "MOV R7, R2"))
    assert max(len(each.meaning) for each in explanation.instructions) < 160


@pytest.mark.parametrize("count", ["", ".2", ".4"])
def test_stmatrix_shows_no_shuffle(count):
    body = f"MOV R4, R2; MOV R5, R2; MOV R6, R2; MOV R7, R2; STSM.16.M88{count} [R0], R4"
    text = "".join(each.text for each in explain(elementwise(body)).pseudo_code)
    assert "stmatrix" in text and "shfl" not in text
