"""Add real times to the launches in a folder: python -m tools.timing.profiler FOLDER [--details] [--only REGEX]

A time is Nsight Compute's gpu__time_duration: the median of three, with caches flushed and clocks left alone.
--details adds its stall samples and some counters instead.
"""

import argparse
import csv
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from tools.timing.launches import keep_times
from tools.units.launcher import amend, command_for, stored_in

_TIME = "gpu__time_duration.sum"
_DETAILS = (
    "sm__cycles_elapsed.max",
    "sm__cycles_active.avg",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "smsp__inst_executed.sum",
    "l1tex__data_pipe_lsu_wavefronts.sum",
    "lts__t_sectors_srcunit_tex_op_read.sum",
    "lts__t_sectors_srcunit_tex_op_write.sum",
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "group:smsp__pcsamp_warp_stall_reasons",
)
_SECONDS, _MOST_FAILURES = 240, 3


def profiled(launches, metrics, repeats, seconds=_SECONDS):
    """Each launch that does not fail, with the metrics of each of its runs."""
    failures = 0
    while launches and failures < _MOST_FAILURES:
        done = _until_failure(launches, metrics, repeats, seconds)
        yield from zip(launches, done, strict=False)
        print(f"{len(done)} done", *(f"and {each.name} failed" for each in launches[len(done) :][:1]), flush=True)
        launches, failures = launches[len(done) + 1 :], 0 if done else failures + 1


def _until_failure(launches, metrics, repeats, seconds):
    with tempfile.NamedTemporaryFile("r") as log:
        profiler = ["ncu", "--csv", "--clock-control", "none", "--print-units", "base", "--log-file", log.name]
        profiler += ["--print-kernel-base", "mangled", "--print-metric-instances", "details", "--metrics"]
        command = [*profiler, ",".join(metrics), "timeout", str(seconds), *command_for(launches, repeats)]
        subprocess.run(command, stdout=subprocess.DEVNULL)
        lines = Path(log.name).read_text().splitlines()
    print(*(line for line in lines if line.startswith("==ERROR")), sep="\n", end="")
    runs = defaultdict(dict)
    csv.field_size_limit(1 << 28)
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        assert row["Kernel Name"] == launches[int(row["ID"]) // repeats].fields["kernel"]
        if row["Metric Value"][:1].isdigit():
            runs[int(row["ID"])][row["Metric Name"]] = row["Metric Value"].replace(",", "")
    complete = next(run for run in range(len(runs) + 1) if not runs.get(run)) // repeats
    return [[runs[index * repeats + run] for run in range(repeats)] for index in range(complete)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--details", action="store_true")
    parser.add_argument("--only", default="")
    parser.add_argument("--seconds", type=int, default=_SECONDS, help="for one run of the profiler")
    parser.add_argument("--keep", metavar="GPU", help="also write the times to times/GPU.csv")
    options = parser.parse_args()
    launches = [each for each in stored_in(options.folder) if re.search(options.only, each.name)]
    for launch, runs in profiled(launches, *((_DETAILS, 1) if options.details else ([_TIME], 3)), options.seconds):
        if options.details:
            amend(launch.path, details=runs[0])
        else:
            amend(launch.path, microseconds=statistics.median(float(run[_TIME]) for run in runs) / 1000)
    if options.keep:
        timed = (each for each in stored_in(options.folder) if "microseconds" in each.fields)
        keep_times(options.keep, {each.name: each.fields["microseconds"] for each in timed})


if __name__ == "__main__":
    main()
