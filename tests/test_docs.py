"""The examples in the docs run, in order, in a folder that holds the examples, and print what they show."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from delid.report.document import anchor

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXTRAS = {"torch": r"\btorch\b|\.pt2\b", "triton": r"triton|--delid=", "coremltools": r"coremltools|\.mlpackage"}
STATUS = re.compile(r"# exits with (\d)$")


def examples_of(page):
    """Each is a command, with what it is shown to print."""
    for kind, text in BLOCK.findall(page.read_text()):
        lacks_an_extra = any(re.search(pattern, text) and not find_spec(name) for name, pattern in EXTRAS.items())
        # `make` sets up the environment that this test runs in.
        if lacks_an_extra or text.startswith("make "):
            continue
        joined = text.replace("\\\n", " ")
        if kind == "python":
            runner = "pytest -q -p no:cacheprovider" if "def test_" in text else "python"
            yield f"cat > example.py <<'END'\n{text}END\n{runner} example.py", ""
        elif kind == "sh":
            yield from ((line, "") for line in joined.splitlines() if line.strip())
        else:
            yield from (each.partition("\n")[::2] for each in re.split(r"^\$ ", joined, flags=re.MULTILINE)[1:])


def first_missing(shown, printed):
    """Lines must come in order. `...` stands for anything, and the layout of tables and paragraphs is free."""
    rest = " ".join(printed.split())
    for piece in (" ".join(each.split()) for each in re.split(r"\.\.\.|\n|─+", shown)):
        if piece not in rest:
            return piece
        rest = rest[rest.index(piece) + len(piece) :]
    return None


def test_an_example_that_shows_something_else_is_caught():
    assert first_missing("a  b ...\nd", "a\nb c d") is None
    assert first_missing("b\na", "a b") == "a"


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples_of(page))], ids=lambda page: page.name)
def test_examples_do_what_they_show(page, tmp_path):
    for folder in "examples", "src/delid/atlas/kernels":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment, faults = os.environ | {"PATH": path, "COLUMNS": "250"}, []
    for command, shown in examples_of(page):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        status = int(found[1]) if (found := STATUS.search(command)) else 0
        if done.returncode != status or "Traceback" in done.stderr:
            faults.append(f"{command}: exits with {done.returncode}\n{done.stderr}")
        if missing := first_missing(shown, done.stdout + done.stderr):
            faults.append(f"{command}: does not print {missing!r}\n{done.stdout}{done.stderr}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, section in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        other = page.parent / target if target else page
        assert other.exists(), target
        if section:
            assert section in map(anchor, re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)), (target, section)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []
