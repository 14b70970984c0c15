"""Code that is written for a GPU, under `pytest --delid` and as a script."""

import json

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")
pytest_plugins = ["pytester"]

KERNELS = """
import torch, triton, triton.language as tl

assert torch.cuda.is_available()
CONFIGS = [triton.Config({"STEP": step}, num_warps=1) for step in (0, 32, 1)]

@triton.autotune(CONFIGS, key=[], cache_results=True)
@triton.jit
def spread(x, y, STEP: tl.constexpr):
    tl.static_assert(STEP > 0)
    at = tl.arange(0, 32) * STEP
    tl.store(y + at, tl.load(x + at) + tl.load(y + at))

def launch(size=1024):
    x, y = torch.ones(size, device="cuda"), torch.zeros(size).cuda()
    spread[(1,)](x, y)
    return y
"""
TESTS = """
import math, pytest, torch, triton, triton.language as tl
from triton.testing import do_bench
from conftest import launch, spread

def test_the_device():
    driver = triton.runtime.driver.active
    device = driver.get_active_torch_device()
    assert (torch.cuda.get_device_capability(driver.get_current_device()), str(device)) == ((12, 0), "cuda:0")
    assert driver.utils.get_device_properties(device.index)["max_shared_mem"] == 99 << 10

def test_the_coalesced_one_wins_and_runs_once():
    assert launch().sum() == 32 and spread.best_config.kwargs == {"STEP": 1}

def test_times_and_hooks():
    start, end, seen = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), []
    with pytest.warns(match="not measured"):
        one = do_bench(launch)
    hook = lambda metadata: seen.append(metadata.get()["name"])
    for chain in (triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook):
        chain.add(hook)
    start.record()
    launch(), launch()
    end.record()
    for chain in (triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook):
        chain.remove(hook)
    assert 1e-3 < one < 1e-2 and start.elapsed_time(end) == pytest.approx(2 * one) and seen == ["spread"] * 4
    assert math.isnan(do_bench(lambda: None))

@triton.jit
def add_rows(table, target):
    first, second = tl.load(table).to(tl.pointer_type(tl.int32)), tl.load(table + 1).to(tl.pointer_type(tl.int32))
    tl.store(target.to(tl.pointer_type(tl.int32)), tl.load(first) + tl.load(second))

def test_addresses_as_numbers():
    x, y = torch.arange(9, dtype=torch.int32).cuda(), torch.zeros(1, dtype=torch.int32, device="cuda")
    table = torch.tensor(addresses := [x[2:].data_ptr(), x[5:].data_ptr()], device="cuda")
    add_rows[(1,)](table, y.data_ptr(), num_warps=1)
    assert y.item() == 7 and table.tolist() == addresses

def test_pytorchs_own_operators():
    at = torch.arange(4, device="cuda")
    assert torch.vmap(lambda each: each >= at)(at).is_cuda and not torch.vmap(torch.neg)(at.cpu()).is_cuda
    logits, labels = torch.zeros(1 << 15, 64, dtype=torch.half).cuda(), torch.zeros(1 << 15, dtype=torch.long).cuda()
    loss = torch.nn.functional.cross_entropy(logits, labels)
    assert loss.dtype == torch.half and loss.item() == pytest.approx(math.log(64), rel=1e-3)

def test_overrun():
    launch(20)
"""


def run_suite(pytester, *options):
    pytester.makeconftest(KERNELS)
    pytester.makepyfile(TESTS)
    return pytester.runpytest_inprocess("-p", "delid.testing.plugin", "--delid=sm_120", *options)


@pytest.fixture(autouse=True)
def modules_stay(pytester, monkeypatch):
    """pytester would forget what a run imports, and PyTorch's modules cannot be imported twice."""
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)


def test_a_suite_runs_and_the_gpu_is_gone_afterwards(pytester):
    import torch

    before = torch.cuda.is_available, torch.Generator
    result = run_suite(pytester)
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["*KernelFault: spread: out of bounds*", "delid ran * as sm_120.*not looked for*"])
    assert (torch.cuda.is_available, torch.Generator) == before and not torch.overrides.has_torch_function((1,))


def test_options_are_checked(pytester):
    for options, cause in (["--delid=gfx90"], "not a GPU architecture"), (["--delid-check"], "needs an architecture"):
        assert cause in pytester.runpytest_inprocess(*options).stderr.str()


def test_a_script_takes_the_first_configuration_or_checks_them_all(cli, tmp_path):
    (script := tmp_path / "script.py").write_text(KERNELS + "print(launch()[32].item())")
    first = cli("run", script, "--arch", "sm_120", "--autotune", "first", "--json")
    assert first.stderr == "1.0\n" and json.loads(first.stdout)["launches"][0]["count"] == 1
    report = json.loads(cli("check", script, "--arch", "sm_120", "--autotune", "all", "--json").stdout)
    (finding,) = (each for each in report["findings"] if "gain" not in each)
    assert (report["kernels"], finding["code"]) == (2, "autotune-mismatch") and "y[1] is 0.0" in finding["value"]


def test_a_script_that_fails_shows_where(cli, tmp_path):
    (script := tmp_path / "script.py").write_text("def inner():\n    return {}['key']\n\ninner()\n")
    result = cli("check", script)
    assert result.returncode == 2 and "runpy" not in result.stderr
    assert f'File "{script}", line 2, in inner' in result.stderr
