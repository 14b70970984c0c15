"""Compare predicted stall reasons with Nsight Compute's samples: python -m tools.timing.stalls FOLDER

It takes the launches to which `tools.timing.profiler --details` has added those.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from tools.timing.compare import estimate
from tools.units.launcher import stored_in

_PREFIX = "smsp__pcsamp_warps_issue_stalled_"
_OUR_NAMES = {"no_instructions": "no_instruction", "warpgroup_arrive": "gmma"}


def sampled(details):
    """Shares of all samples, by reason and by the instruction's address."""
    by_reason, by_address = Counter(), Counter()
    for metric, text in details.items():
        if metric.startswith(_PREFIX):
            reason = metric.removeprefix(_PREFIX)
            for address, count in re.findall(r"(0x\w+): (\d+)", text):
                by_reason[_OUR_NAMES.get(reason, reason)] += int(count)
                by_address[int(address, 16)] += int(count)
    start, total = min(by_address), by_reason.total()
    return {key: n / total for key, n in by_reason.items()}, {key - start: n / total for key, n in by_address.items()}


def overlap(first, second):
    return sum(min(share, second.get(key, 0)) for key, share in first.items())


def main(folder):
    rows = []
    for launch in (each for each in stored_in(folder) if "details" in each.fields):
        found, (reasons, addresses) = estimate(launch, "h100"), sampled(launch.fields["details"])
        ours = {each.address: sum(stalls.values()) for each, stalls in found.stalls_by_instruction.items()}
        occupancy = float(launch.fields["details"]["sm__warps_active.avg.pct_of_peak_sustained_active"]) / 100
        first, real_first = next(iter(found.stalls)), max(reasons, key=reasons.get)
        shares = overlap(found.stalls, reasons), overlap(ours, addresses), abs(found.achieved_occupancy - occupancy)
        rows.append((*shares, first == real_first))
        print(f"{launch.name:50} {first:20} {real_first:20}", *(f"{each:4.0%}" for each in shares), flush=True)
    reasons, addresses, occupancy, _ = np.median(rows, axis=0)
    print(f"The first reason is the same in {sum(row[-1] for row in rows)} of {len(rows)}. In the median launch,")
    print(f"{reasons:.0%} of the time has the same reason, and {addresses:.0%} the same instruction;", end=" ")
    print(f"achieved occupancy is off by {100 * occupancy:.1f} points.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
