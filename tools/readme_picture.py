"""Draw docs/images/reports.png from real reports on the examples. It needs Chromium: python tools/readme_picture.py"""

import runpy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from delid import sass
from delid.ane.chips import load_chip
from delid.ane.timing.decoders import read_config
from delid.ane.timing.language import token_rate
from delid.report.ane.perf import figures
from delid.report.document import Block, Document, Figure
from delid.report.html import to_html_fragment
from delid.report.sass.page import kernel_figures
from delid.sass.explain import explain

ROOT = Path(__file__).parents[1]
PAGE = """<!doctype html><html><meta charset="utf-8">
<body style="display: grid; grid-template-columns: 860px 560px; gap: 40px; margin: 20px; color: #1f2328">
<div>{}</div><div>{}</div>"""


def panel(title: str, blocks: Sequence[Block], *wanted: str) -> str:
    chosen = (block for block in blocks if isinstance(block, Figure) and block.title in wanted)
    return to_html_fragment(Document(title, [replace(figure, title="", caption="") for figure in chosen]))


def main() -> None:
    kernel = kernel_figures(explain(sass.load(ROOT / "examples/relu.cu").kernel().code))
    model = figures(token_rate(read_config(ROOT / "examples/llama-1b"), load_chip("m1"), context=1024).prefill)
    left = panel("A kernel on an NVIDIA GPU", kernel, "Source, SASS and pseudo-code", "Register lifetimes")
    right = panel("A prompt on the Neural Engine", model, "Roofline", "Floor plan")
    picture = ROOT / "docs/images/reports.png"
    picture.parent.mkdir(exist_ok=True)
    screenshot = runpy.run_path(str(ROOT / "tests/report/browser.py"))["screenshot"]
    screenshot(PAGE.format(left, right), picture, width=1500, height=790)


if __name__ == "__main__":
    main()
