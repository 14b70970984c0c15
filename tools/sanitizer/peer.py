"""Add Compute Sanitizer's verdicts to recorded launches, on a GPU: python -m tools.sanitizer.peer FOLDER [SECONDS]"""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tools.units.launcher import amend, command_for, stored_in

_TOOLS = ("memcheck", "racecheck", "synccheck")
_SHARDS = 5
_REPORT = re.compile(r"^=+ (?!COMPUTE-SANITIZER|ERROR SUMMARY|RACECHECK SUMMARY)(\S.*)", re.MULTILINE)


def verdicts(tool, launches, deadline):
    """By name, the first line of the tool's report, or an empty one. It starts again after a launch that fails."""
    found = {}
    while launches and (seconds := int(deadline - time.monotonic())) > 0:
        command = ["timeout", "-k", "2", str(seconds), "compute-sanitizer", "--tool", tool, "--show-backtrace", "no"]
        command += ["--print-limit", "0", *command_for(launches)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        sections = done.stdout.split("launching ")[1 : -1 if time.monotonic() + 1 > deadline else None]
        for launch, section in zip(launches, sections, strict=False):
            failure = "The launch failed" if "Traceback" in section else ""
            found[launch.name] = report[1] if (report := _REPORT.search(section)) else failure
        launches = launches[len(sections) or len(launches) :]
    return found


def main(folder, seconds=3600):
    launches, deadline = stored_in(Path(folder)), time.monotonic() + int(seconds)
    # Patching a cubin takes longer than its launches do, so each goes to one process, and the small ones go first.
    cubins = sorted({each.fields["cubin"] for each in launches}, key=lambda name: Path(folder, name).stat().st_size)
    shards = [
        [each for cubin in cubins[index::_SHARDS] for each in launches if each.fields["cubin"] == cubin]
        for index in range(_SHARDS)
    ]
    jobs, by_name = list(product(_TOOLS, shards)), {each.name: {} for each in launches}
    results = ThreadPoolExecutor(len(jobs)).map(lambda job: verdicts(*job, deadline), jobs)
    for (tool, _), found in zip(jobs, results, strict=True):
        for name, verdict in found.items():
            by_name[name][tool] = verdict
    for launch in launches:
        amend(launch.path, compute_sanitizer=by_name[launch.name])
    for tool in _TOOLS:
        found = [each[tool] for each in by_name.values() if tool in each]
        print(f"{tool}: {len(found)} of {len(launches)} checked, {sum(map(bool, found))} with a report")


if __name__ == "__main__":
    main(*sys.argv[1:])
