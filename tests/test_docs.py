"""The `sh` blocks of the docs run, in order, in a folder that holds the examples."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```sh\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXTRAS = {"torch": r"\btorch\b|\.pt2\b", "triton": r"triton", "coremltools": r"coremltools|\.mlpackage"}


def commands(page):
    for text in BLOCK.findall(page.read_text()):
        lacks_an_extra = any(re.search(pattern, text) and not find_spec(name) for name, pattern in EXTRAS.items())
        # `make` sets up the environment that this test runs in.
        if not lacks_an_extra and not text.startswith("make "):
            yield from (line for line in text.replace("\\\n", " ").splitlines() if line.strip())


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_commands_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for command in commands(page):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        # Status 1 is a finding or a difference, which many of the examples are there to show.
        allowed = (0, 1) if command.startswith("delid ") else (0,)
        assert done.returncode in allowed, f"{command}\n{done.stderr}"
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
