"""Launches of real size, stored small: a recording that keeps each buffer's size and its first bytes, to be tiled."""

import csv
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from delid.sass.recording.stored import Address, Argument, Description, Memory, write_recording
from tools.units.launcher import amend

SAMPLE_BYTES = 4096
KERNELS, TIMES = (Path(__file__).with_name(name) for name in ("kernels", "times"))


class Array(NamedTuple):
    size: int
    """In bytes."""
    dtype: str = ""
    """Of its normal random numbers. Without one, it holds zeros."""

    @property
    def sample(self):
        numbers = np.random.default_rng(0).standard_normal(SAMPLE_BYTES).astype(self.dtype or "f4")
        return numbers.view(np.uint8)[:SAMPLE_BYTES] * bool(self.dtype)


class Case(NamedTuple):
    name: str
    source: str
    kernel: str
    grid: tuple | int
    block: tuple | int
    arguments: tuple
    """Each an `Array` or an int."""
    shared: int = 0
    cluster: tuple | None = None


def write_case(folder, case, cubin):
    arrays = {f"m{index}": each for index, each in enumerate(case.arguments) if isinstance(each, Array)}
    arguments = tuple(
        Argument(bytes(8), (Address(0, f"m{index}", 0),))
        if isinstance(each, Array)
        else Argument(struct.pack("<i", each), ())
        for index, each in enumerate(case.arguments)
    )
    grid, block = ((*np.atleast_1d(sizes).tolist(), 1, 1)[:3] for sizes in (case.grid, case.block))
    description = Description(case.kernel, grid, block, case.shared, arguments, case.cluster)
    samples, sizes = ({name: getattr(each, field) for name, each in arrays.items()} for field in ("sample", "size"))
    write_recording(path := folder / f"{case.name}.json", description, Memory(samples, {}), cubin)
    amend(path, sizes=sizes)


def kept_times(gpu):
    """Microseconds, by the launch's name."""
    with (TIMES / f"{gpu}.csv").open() as file:
        return {row["launch"]: float(row["microseconds"]) for row in csv.DictReader(file)}


def keep_times(gpu, times):
    rows = (f"{name},{microseconds:g}\n" for name, microseconds in sorted(times.items()))
    (TIMES / f"{gpu}.csv").write_text("launch,microseconds\n" + "".join(rows))
