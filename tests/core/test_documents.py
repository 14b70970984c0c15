import json
import os

import numpy as np
import pytest
from rich.console import Console

from delid.core.errors import InputError
from delid.core.files import write_atomically
from delid.core.findings import Finding, Severity
from delid.report.document import Code, Column, Document, Paragraph, Table
from delid.report.json_format import to_json
from delid.report.markdown import to_markdown
from delid.report.terminal import to_terminal


def test_names_stay_text_in_markdown():
    table = Table([Column("Name"), Column("Code", "code")], [["<b>|*x*", "a || `b`"]])
    text = to_markdown(Document("[x](y)", [Paragraph("see `a<b` of _n_ in snake_case"), table, Code("```\nout")]))
    assert text.splitlines() == [
        r"# \[x\](y)",
        "",
        r"see `a<b` of \_n\_ in snake_case",
        "",
        "| Name | Code |",
        "| --- | --- |",
        r"| \<b\>\|\*x\* | `` a \|\| `b` `` |",
        "",
        "````text",
        "```",
        "out",
        "````",
    ]


def test_names_cannot_steer_the_terminal():
    console = Console(width=80)
    with console.capture() as captured:
        console.print(to_terminal(Document("[bold]x\x1b[2J", [])))
    assert captured.get().strip() == "[bold]x\ufffd[2J"


def test_json_is_versioned_and_strict():
    data = {"findings": [Finding("code", Severity.NOTE, "node", "text")], "values": np.float16([1, np.inf])}
    report = json.loads(to_json("example", data), parse_constant=pytest.fail)
    assert (report["format"], report["version"]) == ("delid-example", 1)
    assert report["findings"][0]["severity"] == "note"
    assert report["values"] == [1, "inf"]


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.md"
    write_atomically(path, "old")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(path, "new")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("report.md", "old")]
