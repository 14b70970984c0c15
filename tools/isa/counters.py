"""Add Nsight Compute's counters to recorded launches: python -m tools.isa.counters FOLDER"""

import sys
from pathlib import Path

from tools.timing.profiler import profiled
from tools.units.launcher import amend, stored_in

METRICS = {
    "smsp__inst_executed.sum": "warp_instructions",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum": "global_load_sectors",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum": "global_store_sectors",
}


def main(folder):
    for launch, (run,) in profiled(stored_in(folder), METRICS, 1):
        amend(launch.path, counters={name: int(run[metric].split()[0]) for metric, name in METRICS.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
