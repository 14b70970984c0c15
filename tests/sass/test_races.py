from pathlib import Path

import numpy as np
import pytest

from delid import sass
from delid.sass.checking.codes import CODES
from delid.sass.emulator.observers.sanitizer import ordering
from tools.sanitizer import planted

SOURCE = Path(__file__).parent / "kernels" / "races.cu"
LINES = SOURCE.read_text().splitlines()
FAULTS = {  # the code, and words of the message
    "read_back": ("global-race", "no barrier between"),
    "shift_in_place": ("global-race", "nothing orders the two blocks"),
    "overlapping_tiles": ("global-race", "byte 252 of"),
    "scatter": ("global-race", "in the same instruction"),
    "neighbouring_bytes": ("global-race", "byte 1 of"),
    "clear_then_add": ("global-race", "atomically updates"),
    "narrow_atomic": ("global-race", "only within its own block"),
    "no_release": ("global-race", "nothing orders the two blocks"),
    "narrow_fence": ("global-race", "nothing orders the two blocks"),
    "no_acquire": ("global-race", "no fence follows"),
    "store_after_fence": ("global-race", "nothing orders the two blocks"),
    "chain": ("global-race", "which thread (0, 0, 0) of block (1, 0, 0) writes"),
    "two_locks": ("global-race", "nothing orders the two blocks"),
    "shared_locks": ("shared-race", "thread (32, 0, 0)"),
    "shared_flag": ("shared-race", "which thread (32, 0, 0) writes"),
    "atomics_beside_a_fence": ("shared-race", "atomically updates"),
    "store_after_arrival": ("shared-race", "which thread (0, 0, 0) writes"),
    "other_mbarrier": ("shared-race", "which thread (0, 0, 0) writes"),
    "unused_load": ("shared-race", "thread (32, 0, 0) of block (0, 0, 0) reads"),
    "clamped_load": ("global-race", "byte 316 of"),
    "short_row": ("lane-race", "thread (16, 0, 0) reads"),
    "warp_tail": ("lane-race", "more pairs of instructions"),
    "warp_broadcast": ("lane-race", "thread (1, 0, 0) of block (0, 0, 0) reads"),
    "one_group_short": ("async-race", "a cp.async from thread (63, 0, 0) writes"),
    "others_copy": ("async-race", "a cp.async from thread (0, 0, 0) writes"),
    "overwritten_copy": ("async-race", "also writes"),
    "copy_and_mbarrier": ("async-race", "a cp.async from"),
    "product_in_flight": ("async-race", "a wgmma from"),
    "no_proxy_fence": ("missing-proxy-fence", "a wgmma from"),
    "bulk_unawaited": ("async-race", "a bulk copy from thread (0, 0, 0) writes"),
    "bulk_store_in_flight": ("async-race", "a bulk copy from thread (0, 0, 0) reads"),
    "stage_not_freed": ("shared-race", "which thread (32, 0, 0) reads"),
    "too_many_expected": ("transaction-count", "256 bytes more than came"),
    "too_few_expected": ("transaction-count", "128 bytes fewer than came"),
    "one_copy_unexpected": ("transaction-count", "256 bytes more than it expects"),
    "mbarrier_not_set_up": ("shared-race", "setting up the mbarrier"),
    "missing_arrival": ("deadlock", "lacks 1 arrival"),
    "cluster_race": ("shared-race", "no cluster barrier"),
    "cluster_early_exit": ("absent-block-access", "exiting first"),
    "cluster_early_start": ("absent-block-access", "has started"),
}
REPAIRED = [f"{name}_good" for name in FAULTS if f"TWINS({name})" in SOURCE.read_text()]
OFTEN_HARMLESS = {"no_acquire", "short_row", "warp_tail", "warp_broadcast"}
BENIGN = ["syncwarp_in_branches", "replicated_store", "put_back", "mbarrier_reused", "float_maximum"]


@pytest.fixture(scope="module")
def kernels():
    return sass.load(SOURCE, arch="sm_90a")


def findings(kernel, blocks=4, elements=4096):
    """All inputs are zero, so a race shows in no value."""
    arrays = [np.zeros(elements, type) for type in (np.float32, np.float32, np.uint32)]
    threads = 128 if "product" in kernel.name or "proxy" in kernel.name else 64
    gpu = sass.Gpu(sanitize=True, timeout=60, deterministic=True)
    return gpu.launch(kernel, blocks, threads, arrays, cluster=2 if "cluster" in kernel.name else None).findings


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding(kernels, name):
    (finding,) = findings(kernels[f"{name}_bad"])
    code, words = FAULTS[name]
    assert (finding.code, finding.severity) == (code, "warning" if name in OFTEN_HARMLESS else "error")
    assert code in CODES
    assert words in finding.message
    assert finding.line
    assert finding.remedy


@pytest.mark.parametrize("name", [*REPAIRED, *BENIGN])
def test_sound_kernels_are_clean(kernels, name):
    assert findings(kernels[name]) == ()


@pytest.mark.parametrize("name", ["no_acquire_bad", "warp_tail_bad", "product_in_flight_bad", "stage_not_freed_good"])
def test_compiled_code_finds_the_same(kernels, name, monkeypatch):
    interpreted = findings(kernels[name])
    monkeypatch.setenv("DELID_COMPILE", "always")
    assert findings(kernels[name]) == interpreted


def test_both_accesses_have_their_lines(kernels):
    (finding,) = findings(kernels["read_back_bad"])
    assert "y[I] = x[I] + 1" in LINES[finding.line - 1]
    assert f"(line {finding.line + 2})" in finding.message


@pytest.mark.parametrize(("name", "count"), [("no_release_good", 0), ("chain_good", 0), ("chain_bad", 1)])
def test_order_is_followed_through_thousands_of_blocks(kernels, name, count):
    assert len(findings(kernels[name], blocks=1500 if "chain" in name else 200, elements=1 << 14)) == count


def test_a_search_that_runs_out_of_memory_says_so(kernels, monkeypatch):
    monkeypatch.setattr(ordering, "_MOST_SHADOW_BYTES", 1 << 20)
    (finding,) = findings(kernels["chain_good"], blocks=4000)
    assert finding.code == "races-not-checked"


@pytest.mark.parametrize("file", ["copies.cu", "hopper.cu"])
def test_races_planted_in_pipelines_from_libcudacxx(file):
    outcomes = list(planted.outcomes(file, planted.ARCHITECTURES[file][-1]))
    assert len(outcomes) > 20
    assert [each.kernel for each in outcomes if each.is_right == each.is_known_miss] == []
