import re

import numpy as np
import onnx
import pytest
from browser import inspect, needs_chromium

from delid.ane.compiler.tables import APPLE_TABLES
from delid.report.ane.pictures import table_plot
from delid.report.document import Bullets, Code, Column, Document, Heading, Paragraph, Table
from delid.report.html import to_html

HOSTILE = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
SURVEY = """
    const all = (selector, within = document) => [...within.querySelectorAll(selector)];
    const body = getComputedStyle(document.body), box = element => element.getBoundingClientRect();
    const sticksOut = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;
    const clippedIn = picture => all("text", picture).filter(text => sticksOut(box(text), box(picture)));
    return {
        ran: "ran" in window,
        text: document.querySelector(".delid").innerText,
        colours: [body.color, body.backgroundColor],
        inks: [...new Set(all("svg text[fill=currentColor]").map(text => getComputedStyle(text).fill))],
        pictures: all("figure svg").filter(each => box(each).height > 20).map(each => each.ariaLabel),
        clipped: all("figure svg").flatMap(clippedIn).map(text => text.textContent),
        fetched: performance.getEntriesByType("resource").length,
        dangling: all("nav a").filter(link => !document.querySelector(link.hash)).length,
        too_wide: document.documentElement.scrollWidth > innerWidth,
    };
"""


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


@pytest.fixture
def model_page(cli, examples, tmp_path):
    model = onnx.load(examples / "ane/encoder.onnx")
    for index, node in enumerate(model.graph.node):
        node.name = f"{index}{HOSTILE}"
    onnx.save(model, tmp_path / "model.onnx")

    def page(verb):
        done = cli(verb, tmp_path / "model.onnx", "--input", examples / "ane/encoder.npz", "-o", tmp_path / "page.html")
        assert done.returncode in (0, 1), done.stderr
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return page


def test_text_is_escaped_in_every_kind_of_block():
    table = Table([Column(HOSTILE), Column("code", "code")], [(HOSTILE, HOSTILE)])
    blocks = [*[Heading(HOSTILE)] * 5, Paragraph(f"`{HOSTILE}`"), Bullets([HOSTILE]), Code(HOSTILE), table]
    page = to_html(Document(HOSTILE, blocks))
    assert "<script" not in page and "<img" not in page
    assert page.count("&lt;script&gt;") == 18


@pytest.mark.parametrize("verb", ["explain", "perf", "run"])
def test_a_models_pages_keep_names_as_text_and_need_no_network(model_page, verb):
    page = model_page(verb)
    assert "<script>window" not in page and "<img" not in page
    assert not re.search(r"""(src|href)=["']?(http|//)|@import|url\(""", page)


@pytest.mark.parametrize(("name", "knots"), [("gelu", 33), ("tanh", 65), ("sqrt", 25), ("relu6", 0), ("fraction", 0)])
def test_a_table_is_plotted_with_the_knots_that_it_uses(name, knots):
    assert table_plot(APPLE_TABLES[name], name).count("<circle") == knots


def test_a_plotted_knot_has_its_value():
    assert f"1 → {np.float16(np.tanh(1)):.5g}<" in table_plot(APPLE_TABLES["tanh"])


@needs_chromium
@pytest.mark.parametrize(("dark", "width"), [(False, 1280), (True, 520)])
def test_a_models_page_in_a_browser(model_page, dark, width):
    found = inspect(model_page("check"), SURVEY, dark=dark, width=width)
    ink, paper = found["colours"]
    assert (brightness(paper) < 50) == dark and abs(brightness(ink) - brightness(paper)) > 180
    assert found["inks"] == [ink]
    wanted = {"Placement", "error by layer", "Timeline", "Roofline", "Floor plan of the Neural Engine", "gelu"}
    assert wanted <= set(found["pictures"])
    assert HOSTILE in found["text"]
    assert not any(found[fault] for fault in ("ran", "clipped", "fetched", "dangling", "too_wide")), found


@needs_chromium
def test_a_kernels_page_in_a_browser(cli, tmp_path):
    listing = "Function : <script>window.ran=1</script>(int)\n/*0000*/ MOV R1, c[0x0][0x28] ;\n/*0010*/ EXIT ;\n"
    (tmp_path / "kernel.sass").write_text(listing)
    assert cli("explain", tmp_path / "kernel.sass", "-o", tmp_path / "page.html").returncode == 0
    found = inspect((tmp_path / "page.html").read_text(encoding="utf-8"), SURVEY, dark=True)
    assert "<script>" in found["text"]
    assert not any(found[fault] for fault in ("ran", "fetched", "dangling", "too_wide")), found


CLICKING = """
    const pane = document.querySelector(".sass .lines"), all = selector => [...pane.querySelectorAll(selector)];
    const lit = role => all(`div.${role}`).map(line => line.querySelector(".text").textContent.split(/[ .]/)[0]);
    const line = all("div").find(each => each.textContent.includes("FMNMX"));
    const press = key => pane.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    line.querySelectorAll("b")[1].click();
    const clicked = [lit("writer"), lit("reader")];
    press("ArrowLeft");
    const pressed = [lit("writer"), lit("reader")];
    press("Escape");
    const empty = [...document.querySelectorAll("[title], svg title")]
        .filter(each => !(each.title || each.textContent).trim());
    return { clicked, pressed, after: lit("writer"), empty: empty.length, reachable: pane.tabIndex };
"""


@needs_chromium
def test_a_register_lights_its_writer_and_its_readers_by_mouse_and_by_keyboard(cli, examples, tmp_path):
    assert cli("explain", examples / "relu.sass", "-o", tmp_path / "page.html").returncode == 0
    assert inspect((tmp_path / "page.html").read_text(encoding="utf-8"), CLICKING) == {
        "clicked": [["LDG"], ["FMNMX"]],
        "pressed": [["FMNMX"], ["STG"]],
        "after": [],
        "empty": 0,
        "reachable": 0,
    }


def stack_of_blocks(path, name_of):
    """Twelve like blocks. The eighth overflows."""
    random, nodes, weights, current = np.random.default_rng(0), [], [], "x"
    for block in range(12):
        matrix = random.standard_normal((64, 64)).astype(np.float32) * (1e4 if block == 7 else 0.1)
        weights.append(onnx.numpy_helper.from_array(matrix, f"w{block}"))
        for kind, more in ("MatMul", [f"w{block}"]), ("Softmax", []), ("Add", ["x"]):
            nodes.append(onnx.helper.make_node(kind, [current, *more], [f"{kind}{block}"], name_of(block, kind)))
            current = f"{kind}{block}"
    ends = ([onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 64])] for name in ("x", current))
    graph = onnx.helper.make_graph(nodes, "stack", *ends, weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10), path)
    np.savez(path.with_suffix(".npz"), x=random.standard_normal((8, 64)).astype(np.float32))
    return path


@pytest.mark.parametrize("pattern", ["/encoder/layer.{0}/{1}", "{1}_{0}"], ids=["modules", "flat names"])
def test_like_blocks_are_folded_in_the_terminal(cli, tmp_path, pattern):
    printed = cli("explain", stack_of_blocks(tmp_path / "stack.onnx", pattern.format)).stdout
    assert "× 12" in printed and "3 of 36 operators" in printed


SEARCHING = """
    const tree = document.querySelector(".tree"), search = tree.querySelector("input");
    const listed = () => [...tree.querySelectorAll(".flat .name")].map(each => each.textContent);
    const folded = [...tree.querySelectorAll(".nested .name")]
        .filter(each => each.checkVisibility()).map(each => each.textContent);
    const titles = [...tree.querySelectorAll(".head button")];
    titles.at(-1).click();
    const worst = tree.querySelector(".flat .row").textContent;
    search.value = "softmax layer.1";
    search.dispatchEvent(new Event("input"));
    return { folded, titles: titles.map(each => each.textContent), worst, found: listed().sort() };
"""


@needs_chromium
def test_a_models_tree_folds_and_is_searched_and_sorted(cli, tmp_path):
    model = stack_of_blocks(tmp_path / "stack.onnx", "/encoder/layer.{}/{}".format)
    cli("check", model, "--input", model.with_suffix(".npz"), "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    found = inspect(page, SEARCHING)
    assert found["folded"] == ["encoder/layer.0 … layer.11 × 12"]
    assert {"Time", "Error added"} <= set(found["titles"])
    assert "layer.7/MatMul" in found["worst"] and "largest error" in found["worst"]
    assert found["found"] == [f"/encoder/layer.{each}/Softmax" for each in (1, 10, 11)]
    assert "/encoder/layer.7/MatMul: adds" in page
    survey = inspect(page, SURVEY, dark=True)
    assert not any(survey[fault] for fault in ("clipped", "dangling", "too_wide")), survey


@needs_chromium
def test_the_atlas_in_a_browser(cli, tmp_path):
    assert cli("atlas", "--only", "tanh_f32", "-o", tmp_path).returncode == 0
    for name in "index", "glossary", "04_activation/tanh_f32":
        found = inspect((tmp_path / f"{name}.html").read_text(encoding="utf-8"), SURVEY, dark=True)
        assert found["text"] and not any(found[fault] for fault in ("clipped", "fetched", "dangling", "too_wide")), name
