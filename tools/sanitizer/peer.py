"""Add Compute Sanitizer's verdicts to recorded launches, on a GPU: python -m tools.sanitizer.peer FOLDER"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from tools.units.launcher import amend, command_for, stored_in

_TOOLS = ("memcheck", "racecheck", "synccheck")
_SHARDS, _SECONDS = 5, 100
_REPORT = re.compile(r"^=+ (?!COMPUTE-SANITIZER|ERROR SUMMARY|RACECHECK SUMMARY)(\S.*)", re.MULTILINE)


def verdicts(tool, launches):
    """By name, the first line of the tool's report, or an empty one. It starts again after a launch that fails."""
    found = {}
    while launches:
        command = ["compute-sanitizer", "--tool", tool, "--show-backtrace", "no", "--print-limit", "0"]
        command += ["timeout", str(_SECONDS), *command_for(launches)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        sections = done.stdout.split("launching ")[1:]
        for launch, section in zip(launches, sections, strict=False):
            found[launch.name] = report[1] if (report := _REPORT.search(section)) else ""
        launches = launches[len(sections) or len(launches) :]
    return found


def main(folder):
    launches, jobs = stored_in(folder), list(product(_TOOLS, range(_SHARDS)))
    by_name = {each.name: {} for each in launches}
    results = ThreadPoolExecutor(len(jobs)).map(lambda job: verdicts(job[0], launches[job[1] :: _SHARDS]), jobs)
    for (tool, _), found in zip(jobs, results, strict=True):
        for name, verdict in found.items():
            by_name[name][tool] = verdict
    for launch in launches:
        amend(launch.path, compute_sanitizer=by_name[launch.name])
    checked = [found for found in by_name.values() if len(found) == len(_TOOLS)]
    print(f"{len(checked)} of {len(launches)} checked, {sum(any(each.values()) for each in checked)} with a report")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
