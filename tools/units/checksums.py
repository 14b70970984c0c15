"""Recorded results are kept as checksums, which are small enough to live with the tests."""

import zlib
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[2] / "tests/sass/data/units"


def digests(results):
    """One CRC for each index of the first axis."""
    return np.uint32([zlib.crc32(row.tobytes()) for row in results])


def checksum(inputs, results):
    """Odd weights make any one wrong result change the sum. Takes NumPy or CuPy arrays."""
    mixed = inputs * np.uint32(0x9E3779B1)
    weights = (mixed ^ (mixed >> np.uint32(15))) | np.uint32(1)
    return int((weights.astype(np.uint64) * results).sum())
