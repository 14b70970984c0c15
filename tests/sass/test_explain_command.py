"""`delid explain` on kernels, in each of its forms."""

import json
import subprocess
import sys

import pytest
from pasted import LOAD, STORE, elementwise
from report.browser import inspect, needs_chromium

from delid import sass
from delid.core.findings import Finding, Severity
from delid.report.document import Document
from delid.report.html import to_html
from delid.report.sass.explain import Options, document
from delid.report.sass.page import kernel_figures
from delid.sass.explain import explain
from delid.sass.instruction import ControlBits

PARTS = (
    "What it computes",
    "The SASS by role",
    "Instruction by instruction",
    "Key instructions",
    "Register flow",
    "Skeleton and idioms",
    "Lowering",
)


def listing(folder, text):
    lines = [f"/*{16 * index:04x}*/ {line.strip()} ;" for index, line in enumerate(text.split(";"))]
    (folder / "k.sass").write_text("\n".join(lines))
    return folder / "k.sass"


def test_a_pasted_listing_is_explained_in_source_terms(cli, examples):
    (kernel,) = json.loads(cli("explain", examples / "relu.sass", "--json").stdout)["kernels"]
    assert [(each["role"], each["meaning"]) for each in kernel["instructions"]] == [
        ("index", "blockIdx.x"),
        ("index", "threadIdx.x"),
        ("index", "i = blockIdx.x * blockDim.x + threadIdx.x"),
        ("bounds check", "i >= n"),
        ("bounds check", "if (i >= n) return"),
        ("address", "sizeof(float)"),
        ("address", "&x[i]"),
        ("load", "x[i]"),
        ("address", "&y[i]"),
        ("compute", "max(x[i], 0.0f)"),
        ("store", "y[i] = max(x[i], 0.0f)"),
        ("exit", "return"),
    ]
    assert kernel["instructions"][3]["operands"] == [{"text": "c[0x0][0x170]", "meaning": "n"}]
    assert [each["value"] for each in kernel["register_flow"]["R2"]] == ["&x[i]", "x[i]"]
    assert [term["text"] for term in kernel["instructions"][9]["terms"]] == [".FTZ", "RZ", "!PT"]
    assert any("inferred" in each for each in kernel["notes"])


def test_the_terminal_and_markdown_have_all_seven_parts(cli, examples, tmp_path):
    shown = cli("explain", examples / "relu.sass")
    assert cli("explain", examples / "relu.sass", "-o", tmp_path / "relu.md").returncode == shown.returncode == 0
    for number, part in enumerate(PARTS, 1):
        assert f"{number}. {part}" in shown.stdout
        assert f"## {number}. {part}" in (tmp_path / "relu.md").read_text()
    assert "Summary" not in shown.stdout and "did not become the FSETP" in " ".join(shown.stdout.split())


def test_json_has_every_kernel_with_its_padding(cli, examples):
    kernels = json.loads(cli("explain", examples / "clamp.cu", "--json").stdout)["kernels"]
    assert sorted(each["name"] for each in kernels) == ["clamp_compare", "clamp_minmax"]
    for kernel in kernels:
        assert kernel["instructions"][-1]["role"] == "padding"
        assert all(each["meaning"] for each in kernel["instructions"])


def test_only_an_unknown_instruction_has_no_meaning(cli, tmp_path):
    path = listing(tmp_path, f"{LOAD} FROB.X R3, R2; FADD.WILD R4, R3, 1; FADD R7, R4, 1; {STORE}")
    (kernel,) = json.loads(cli("explain", path, "--json").stdout)["kernels"]
    assert [each["opcode"] for each in kernel["instructions"] if each["meaning"] is None] == ["FROB.X", "FADD.WILD"]
    assert "2 of the instructions are unknown" in cli("explain", path).stdout


def test_a_long_kernel_opens_with_a_summary_and_stays_short(cli, tmp_path):
    path = listing(tmp_path, f"{LOAD} {'FFMA R2, R2, R2, 1; FADD R2, R2, -3;' * 300} MOV R7, R2; {STORE}")
    shown = cli("explain", path).stdout
    assert shown.index("Summary") < shown.index(PARTS[0]) and len(shown.splitlines()) < 330
    assert "2000" not in shown and "2000" in cli("explain", path, "--range", "1ff0:0x2010").stdout


@pytest.mark.parametrize("text", ["100", "b:a", "x:y", "9000:9100"])
def test_a_bad_range_is_refused(cli, examples, text):
    result = cli("explain", examples / "relu.sass", "--range", text)
    assert result.returncode == 2 and "--range" in result.stderr


def test_control_bits_come_from_the_encoding(cli, examples):
    # The upper word of an LDG that sets scoreboard 2, and of the FMNMX that waits for it.
    assert ControlBits.of(0x000EA2000C1E9900 << 64) == ControlBits(1, False, 2, None, (), "")
    assert ControlBits.of(0x004FCA0007810000 << 64) == ControlBits(5, True, None, None, (2,), "")
    assert "SB2" in cli("explain", examples / "relu.cu", "--control-bits").stdout
    assert "no encodings" in cli("explain", examples / "relu.sass", "--control-bits").stdout


def test_explaining_loads_neither_llvm_nor_onnx(examples):
    script = f"""import sys
from delid.cli.commands import app
app(["explain", {str(examples / "relu.sass")!r}], standalone_mode=False)
assert not {{"onnx", "llvmlite"}} & sys.modules.keys()"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@needs_chromium
def test_the_page_links_lines_and_shows_findings_and_counts_in_place(examples):
    explanation = explain(sass.load(examples / "relu.cu").kernel().code)
    address = next(each.address for each in explanation.instructions if each.opcode == "FMNMX")
    finding = Finding("slow", Severity.WARNING, "relu", "<b>slow</b>", address=address)
    page = to_html(Document("relu", kernel_figures(explanation, [finding], {address: 1234})))
    script = f"""document.querySelector('.sass [data-at="{address:x}"]').click();
        const shown = document.querySelectorAll(".lit, .finding, svg[role=img]");
        return [...shown].map(each => each.ariaLabel || each.textContent);"""
    source, pseudo_code, instruction, found, *pictures = inspect(page, script)
    assert "v > 0.0f ? v : 0.0f" in source and "max(x[i], 0.0f)" in pseudo_code
    assert "FMNMX" in instruction and "1,234" in instruction
    assert found == "warning [slow] <b>slow</b>" and pictures == ["Register lifetimes", "Control flow"]


@needs_chromium
def test_a_kernel_named_script_stays_text():
    name = "<script>document.title='run'</script>"
    explanation = explain(elementwise("MOV R7, R2", name=name))
    page = to_html(document("k", [explanation], Options(figures=True)))
    titles = inspect(page, "return [document.title, document.querySelector('h1').textContent]")
    assert titles == [f"{name} on sm_86"] * 2
