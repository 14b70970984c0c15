import subprocess
import sys

import pytest

from delid.core.cache import cached, lookup


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DELID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once():
    assert [cached("test", ["key"], lambda made=made: made) for made in (b"first", b"second")] == [b"first"] * 2


def test_the_parts_of_a_key_do_not_run_together():
    cached("test", ["ab", "c"], lambda: b"content")
    assert lookup("test", ["a", "bc"]) is None


@pytest.mark.parametrize("damage", [lambda _: b"", lambda stored: stored[:-1], lambda stored: stored[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cached("test", ["key"], lambda: b"content")
    (entry,) = (folder / "test").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("test", ["key"], lambda: b"rebuilt") == b"rebuilt" == lookup("test", ["key"])


def test_a_cache_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file in the folder's place")
    assert cached("test", ["key"], lambda: b"content") == b"content"


def test_processes_that_share_a_cache_see_only_whole_entries(folder):
    script = """
from delid.core.cache import lookup, store
for turn in range(200):
    store("test", ["key"], bytes([turn]) * 100_000)
    seen = lookup("test", ["key"])
    assert seen == seen[:1] * 100_000
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list((folder / "test").iterdir())) == 1
