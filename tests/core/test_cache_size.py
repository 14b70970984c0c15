import os

from delid.core.cache import trim


def test_trimming_drops_the_oldest_entries_and_nothing_else(tmp_path):
    names = [digit * 40 for digit in "abc"] + ["notes.txt"]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, 1000 - age))
    trim(250, tmp_path)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == [names[0], names[1], "notes.txt"]
