"""`delid atlas`, on the built-in operators and on a user's folder."""

import json
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from delid.atlas import site
from delid.atlas.catalogue import FAMILIES
from delid.atlas.collection import Settings, built_in
from delid.core.progress import silent
from delid.report.document import Bullets, Document, Link
from delid.report.html import to_html
from delid.report.markdown import to_markdown

SCALE = "__global__ void {name}(float* x) {{ x[threadIdx.x] = {value}; }}\n"


@pytest.fixture(scope="module")
def atlas():
    return built_in(Settings(only=("*",)), silent)


@pytest.fixture(scope="module")
def folder(atlas, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    site.write(atlas, folder, silent)
    return folder


def assert_links_lead_somewhere(folder):
    reached = set()
    for page in [*folder.rglob("*.md"), *folder.rglob("*.html")]:
        pattern = r"\]\(([^)\s]+\.(?:md|svg))[#)]" if page.suffix == ".md" else r'href="([^#"]+)'
        reached |= {(page.parent / unquote(link)).resolve() for link in re.findall(pattern, page.read_text("utf-8"))}
    assert reached == {path.resolve() for path in folder.rglob("*") if path.is_file()}


def test_every_operator_computes_the_same_on_both_chips(atlas):
    assert len(atlas.notes) == sum(map(len, FAMILIES.values())) >= 25
    for note in atlas.notes:
        # Flash attention rounds its weights to fp16.
        assert note.trial.on_gpu[note.name].error < (1e-3 if "flash" in note.name else 1e-5), note.name
        assert max(each.error for each in (*note.trial.on_gpu.values(), note.trial.on_ane)) < 5e-3, note.name
        assert all(instruction.meaning for instruction in note.explanation.instructions), note.name


def test_links_reach_every_file_and_none_is_broken(folder):
    assert_links_lead_somewhere(folder)
    for picture in folder.rglob("*.svg"):
        assert ElementTree.parse(picture).getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("01_arithmetic/fma_f32", ["Compared with `mul_f32`", "Register flow", "Lowering"]),
        ("02_control/relu_f32", ["| Becomes | `FMNMX` |", "`NE.MACCfg.NonlinearMode` = 1", "plus one FMNMX"]),
        (
            "02_control/clamp_f32",
            ["`FMNMX ×2`", "`FSETP ×2, FSEL ×2`", "differ on `nan`.", "`real`: ", "because of NaN"],
        ),
        ("04_activation/tanh_f32", ["with fast math: `MUFU.TANH`", "Table: tanh", "| ANE | 1.6e-03 |", "ridge at 162"]),
        ("02_control/relu_f32", ["pass through the cores, then ReLU", "DRAM (BAR", "as a share of the largest result"]),
        ("10_hopper/gemm_tma_f16", ["4-stage pipeline", "| Predicted time |", "timed as the H100"]),
        ("patterns/control_f32", ["fminf(fmaxf(x[i], lo), hi)", "FSEL", "(../02_control/clamp_f32.md)"]),
        ("patterns/primitives", ["| `a * b + c` | on or off | `FFMA` |", "| `tanhf(a)` | on | `MUFU.TANH` |"]),
    ],
)
def test_what_the_pages_say(folder, page, expected):
    text = (folder / f"{page}.md").read_text("utf-8")
    assert [each for each in expected if each not in text] == []


def test_every_idiom_of_the_built_in_operators_has_its_own_page(folder):
    assert not (folder / "patterns/other.md").exists()


def test_a_folder_of_ones_own(cli, tmp_path):
    kernels = tmp_path / "my kernels"
    (kernels / "patterns").mkdir(parents=True)
    plain, longer = SCALE.format(name="scale", value="1"), SCALE.format(name="Scale", value="fmaxf(x[0] * 3, 0)")
    (kernels / "patterns/scale.cu").write_text(plain + longer)
    (kernels / "broken.cu").write_text("__global__ void <script>")
    result = cli("atlas", kernels, "-o", tmp_path / "site", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, list(report["skipped"])) == (1, ["broken.cu"])
    notes = [page for page in report["pages"] if page.startswith("patterns_2/")]
    assert len({page.casefold() for page in notes}) == 2
    assert sum("Compared with `scale`" in (tmp_path / f"site/{page}.md").read_text("utf-8") for page in notes) == 1
    assert "&lt;script&gt;" in (tmp_path / "site/index.html").read_text("utf-8")
    assert_links_lead_somewhere(tmp_path / "site")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "nothing"], "no operator matches"),
        (["--chip", "z80"], "z80"),
        (["missing"], "no such folder"),
        (["."], "found no kernel"),
    ],
)
def test_mistakes_are_named_before_any_page_is_written(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli("atlas", *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_link_takes_the_suffix_of_its_format_and_stays_text():
    document = Document("", [Bullets([Link("<b>", 'a "b"/c')])])
    assert r"- [\<b\>](a%20%22b%22/c.md)" in to_markdown(document)
    assert '<a href="a%20%22b%22/c.html">&lt;b&gt;</a>' in to_html(document)


def test_pages_have_titles_and_their_terms_lead_to_the_glossary(atlas, folder):
    assert [note.page for note in atlas.notes if note.title == note.name] == []
    assert not re.search(
        r"\[(\d\d_|patterns/)|^#+ (\d\d_|patterns/)", "".join(map(Path.read_text, folder.rglob("*.md"))), re.M
    )
    glossary, note = ((folder / name).read_text("utf-8") for name in ("glossary.html", "10_hopper/gemm_tma_f16.html"))
    terms = set(re.findall(r'glossary\.html#([^"]+)', note))
    assert {"tma", "warp", "bar"} <= terms <= set(re.findall(r'id="([^"]+)"', glossary))
    assert 'aria-label="Contents"' in note


def test_a_pattern_quotes_only_source_that_shows_it(folder):
    for title in "Real branch", "Select":
        section = (folder / "patterns/control_f32.md").read_text("utf-8").partition(f"## {title}\n")[2]
        assert re.search(r"\?|\b(if|for|while)\b", section.split("```")[1])


def test_an_operator_on_the_cpu_is_not_on_the_engines_roofline(atlas, folder):
    on_cpu = [note.page for note in atlas.notes if note.trial.program.estimate().cpu_operators]
    assert on_cpu
    assert [page for page in on_cpu if "has no place" not in (folder / f"{page}.md").read_text("utf-8")] == []
