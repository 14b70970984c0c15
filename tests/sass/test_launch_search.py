"""Launches that nobody typed: a file's own, and those of `check --auto`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from delid import sass
from delid.sass.search.faults import search

SOURCE = Path(__file__).parent / "kernels" / "searched.cu"
FAULTS = {
    "bad_reduce": "shared-race",
    "bad_tail": "uninitialised-shared-read",
    "bad_before": "out-of-bounds",
    "bad_sum": "global-race",
}
SOUND = ["only_96", "only_32_by_8", "by_structure"]
WRONG_GUESSES = {
    "only_fours": "misaligned-access",
    "only_short_rows": "out-of-bounds",
    "only_one_block": "global-race",
    "strided": "global-race",
    "scattered": "global-race",
}


@pytest.fixture(scope="module")
def searched():
    module = sass.load(SOURCE)
    return lambda name: search(module[name].code, may_guess=True)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_at_any_size_is_found_and_its_flags_show_it_again(cli, name):
    done = cli("check", SOURCE, "--auto", "-k", name, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, [each["code"] for each in report["findings"]]) == (1, [FAULTS[name]])
    flags = next(each["flags"] for each in report["launches"] if each["found"])
    again = json.loads(cli("check", SOURCE, *shlex.split(flags), "--json").stdout)
    assert [each for each in again["findings"] if "gain" not in each] == report["findings"]


@pytest.mark.parametrize("name", SOUND)
def test_a_kernel_for_one_shape_gets_that_shape(searched, name):
    result = searched(name)
    assert not result.findings and not result.has_doubts
    assert result.instructions_run == result.instructions


@pytest.mark.parametrize("name", WRONG_GUESSES)
def test_a_fault_that_rests_on_a_guess_is_set_aside(searched, name):
    result = searched(name)
    assert not result.findings and not result.problem
    assert {finding.code for launch in result.launches for finding in launch.set_aside} == {WRONG_GUESSES[name]}


def test_a_kernel_with_no_launch_is_named_and_nothing_is_claimed_for_it(cli):
    done = cli("check", SOURCE, "--auto", "-k", "lost_demand", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["sanitized"], report["looked_for"]) == (0, False, ["slow code"])
    assert "width == 777" in report["no_launch"][0]["reason"]


def test_flags_can_spell_a_pointer_in_a_structure(cli, searched):
    flags = shlex.split(searched("by_structure").launches[0].flags)
    assert any(word.startswith("view@0=") for word in flags)
    assert cli("run", SOURCE, "-k", "by_structure", *flags).returncode == 0


def test_flags_can_point_into_an_array(cli, tmp_path):
    flags = "--grid", 1, "--block", 4, "-a", "x=[1,2,4,8,16]+4", "-a", "y=zeros:4", "-a", "n=4"
    assert cli("run", SOURCE, "-k", "bad_before", *flags, "--save", tmp_path / "out.npz").returncode == 0
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [1, 2, 4, 8]


def test_check_runs_a_programs_own_launches(cli, examples):
    report = json.loads(cli("check", examples / "program.cu", "--json").stdout)
    assert [each["code"] for each in report["findings"]] == ["shared-race", "accidental-fp64"]
    assert "--kernel reverse --grid 8 --block 128 -a y=normal:f32:1024" in [
        each["flags"] for each in report["launches"]
    ]


def test_run_takes_the_programs_shape_and_the_arguments_that_are_given(cli, examples, tmp_path):
    flags = "-k", "scale<float>", "-a", "x=ones:1024", "--save", tmp_path / "out.npz"
    done = cli("run", examples / "program.cu", *flags)
    assert "as in program.cu:24" in done.stdout
    assert np.array_equal(np.load(tmp_path / "out.npz")["y"], np.full(1024, 0.1, np.float32))


def test_perf_counts_the_programs_launch(cli, examples):
    assert "8 blocks of 128 threads" in cli("perf", examples / "program.cu", "-k", "reverse").stdout


def test_without_a_launch_in_the_file_nothing_is_guessed(cli):
    done = cli("run", SOURCE, "-k", "only_96")
    assert done.returncode == 2 and "check --auto" in done.stderr
    assert not json.loads(cli("check", SOURCE, "-k", "bad_sum", "--json").stdout)["sanitized"]


def test_auto_takes_no_launch(cli):
    done = cli("check", SOURCE, "--auto", "--grid", 1)
    assert done.returncode == 2 and "takes no launch flags" in done.stderr
