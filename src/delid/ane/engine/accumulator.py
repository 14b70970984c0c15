"""The cores' multiply-accumulate over strided views of fp16 memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delid.ane.engine import mac_code
from delid.ane.engine.halves import Doubles, Halves, widen
from delid.ane.engine.mac_code import STRETCH, Job, Side
from delid.ane.engine.parallel import in_shares
from delid.ane.engine.reference import STEP, round_away
from delid.jit import native

Offsets = NDArray[np.int64]

_GATHER_COST = 16
"""Gathering one operand takes about as long as this many multiply-adds."""


@dataclass(frozen=True)
class Matrices:
    """A view whose axes fall into three runs: groups, then channels or positions, then products."""

    view: Halves
    group_axes: int = 1
    index_axes: int = 1

    def offsets(self) -> tuple[Offsets, Offsets, Offsets]:
        middle = self.group_axes + self.index_axes
        runs = slice(self.group_axes), slice(self.group_axes, middle), slice(middle, None)
        groups, indices, products = (_offsets(self.view.shape[run], self.view.strides[run]) for run in runs)
        return groups, indices, products

    def dense(self) -> Halves:
        groups = math.prod(self.view.shape[: self.group_axes])
        return self.view.reshape(groups, -1, math.prod(self.view.shape[self.group_axes + self.index_axes :]))


def accumulate(
    weights: Matrices, inputs: Matrices, bias: Doubles, products: Offsets | None = None, track_peak: bool = False
) -> tuple[Doubles, float]:
    """Sums as groups × channels × positions, infinite where they overflowed, and the largest partial sum if tracked.

    `bias` is groups × channels. If `products` is given, all other products must be zero.
    """
    starts = np.ascontiguousarray(round_away(bias, STEP) / STEP)
    by_channel, by_position = _side(weights, products, starts), _side(inputs, products)
    assert len(by_channel.groups) == len(by_position.groups) and len(by_channel.products) == len(by_position.products)
    reach = int(np.abs(starts).max())
    # The rows are unpacked whole, so the smaller operand takes that part.
    if len(by_channel.indices) <= len(by_position.indices):
        sums, peak = _multiply(by_channel, by_position, reach, track_peak)
    else:
        sums, peak = _multiply(by_position, by_channel, reach, track_peak)
        sums = sums.swapaxes(1, 2)
    return sums, peak


def accumulate_wide(weights: Matrices, inputs: Matrices, bias: Doubles) -> Doubles:
    """The same sums in ordinary floating point, to tell how much of an error is the accumulator's."""
    w, x = (widen(operand.dense()).astype(np.float32) for operand in (weights, inputs))
    return np.asarray(w @ x.swapaxes(1, 2) + bias[:, :, None])


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Offsets:
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            offsets = (offsets[:, None] + np.arange(size, dtype=np.int64) * (stride // 2)).ravel()
    return offsets


def _side(operand: Matrices, products: Offsets | None, starts: Doubles | None = None) -> Side[Any]:
    assert operand.view.dtype == np.float16 and operand.view.size
    groups, indices, all_products = operand.offsets()
    starts = np.zeros((len(groups), len(indices))) if starts is None else starts
    assert starts.shape == (len(groups), len(indices))
    chosen = all_products if products is None else all_products[products]
    return Side(operand.view, groups, indices, chosen, starts, len(indices))


def _multiply(rows: Side[Any], columns: Side[Any], reach: int, track_peak: bool) -> tuple[Doubles, float]:
    groups, products = len(rows.groups), len(rows.products)
    height, width = mac_code.block_height(rows.length), mac_code.panel_width()
    blocks, panels = -(-rows.length // height), -(-columns.length // width)
    job = Job[Any](
        products=products,
        packed=np.empty((groups, blocks, products, 2 * height), np.float32),
        norms=np.empty((groups, blocks, -(-products // STRETCH)), np.float32),
        sums=np.empty((groups, rows.length, panels * width)),
        start_reach=reach,
        track_peak=track_peak,
    )
    words = [item.ctypes.data if isinstance(item, np.ndarray) else item for item in (*rows, *columns, *job)]
    arguments = np.array(words, np.int64)
    pack, multiply = native(mac_code.pack_rows(height)), native(mac_code.multiply_panels(height))
    peaks = [reach * STEP]

    def multiply_share(first: int, stop: int) -> None:
        workspace = np.empty(mac_code.workspace_size(blocks, height))
        peaks.append(multiply(arguments.ctypes.data, first, stop, workspace.ctypes.data))

    in_shares(groups * blocks, height * products * _GATHER_COST, lambda *share: pack(arguments.ctypes.data, *share))
    in_shares(groups * panels, width * (products + 4) * (blocks * height + _GATHER_COST), multiply_share)
    return job.sums[:, :, : columns.length], max(peaks)
