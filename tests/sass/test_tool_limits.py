"""NVIDIA's tools take bounded memory, and end when delid does."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from delid import DelidError, sass
from delid.sass.toolchain import nvrtc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limit, and /proc")

PTX = """.version 8.0
.target sm_86
.address_size 64
.visible .entry k(.param .u64 p) {
    .reg .b64 %rd<999999999>;
    ret;
}"""
MACROS = "#define A0 p[0] += p[1];\n" + "".join(f"#define A{n + 1} A{n} A{n} A{n} A{n}\n" for n in range(20))
ENDLESS = MACROS + "__global__ void k(int* p) { A20 }"


def test_ptxas_is_stopped(tmp_path):
    (tmp_path / "k.ptx").write_text(PTX)
    with pytest.raises(DelidError, match=r"ptxas needs more memory than its limit of 1,024 MiB.*DELID_TOOL_MEMORY"):
        sass.load(tmp_path / "k.ptx")


def test_nvrtc_is_stopped_and_the_next_build_works(monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(DelidError, match=r"NVRTC .* 300 MiB"):
        patched.setenv("DELID_TOOL_MEMORY", "300")
        nvrtc.compile_cuda(ENDLESS, "k.cu", ["-arch=sm_86", "--fmad=false"], {}, [])
    assert nvrtc.compile_cuda("__global__ void k() {}", "k.cu", ["-arch=sm_86"], {}, []).cubin


def test_a_wrong_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DELID_TOOL_MEMORY", "2G")
    (tmp_path / "k.ptx").write_text(PTX)
    with pytest.raises(DelidError, match="whole number of MiB"):
        sass.load(tmp_path / "k.ptx")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def children(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        if (fields := status(stat.parent.name)) and int(fields[1]) == parent:
            found.append(stat.parent.name)
    return found


def status(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


SLOW_TOOL = """from delid.core.files import scratch_folder
from delid.sass.toolchain import binutils
with scratch_folder() as folder:
    binutils._run(folder / "/bin/sleep", ["600"], folder, 0)"""
COMPILER = f"from delid.sass.toolchain import nvrtc; nvrtc.compile_cuda({ENDLESS!r}, 'k.cu', [], dict(), [])"
WORKERS = """import time; from delid.core.workers import results_of
list(results_of([lambda: time.sleep(600)] * 64))"""


@pytest.mark.parametrize(
    ("script", "ending"),
    [(SLOW_TOOL, signal.SIGTERM), (COMPILER, signal.SIGKILL), (WORKERS, signal.SIGTERM)],
    ids=["tool", "nvrtc", "workers"],
)
def test_nothing_outlives_delid(tmp_path, script, ending):
    environment = os.environ | {"TMPDIR": str(tmp_path), "DELID_THREADS": "2"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as delid:
        try:
            eventually(lambda: len(children(delid.pid)) == 2)
            started = children(delid.pid)
        finally:
            delid.send_signal(ending)
    eventually(lambda: all(status(child)[:1] in ([], ["Z"]) for child in started))
    eventually(lambda: not any(tmp_path.iterdir()))
