"""The memory in which one block runs at a time: its warps, its shared memory and its threads' stacks."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from delid.sass.emulator.geometry import Geometry
from delid.sass.emulator.memory import zeros
from delid.sass.emulator.state import LANES, REGISTER_BYTES, REGISTERS_OFFSET, Block, Warp

_SLACK = 64
"""Idle lanes read from the start of a memory, even an empty one."""


class Place:
    def __init__(self, template: Block, geometry: Geometry, register_count: int) -> None:
        self.geometry = geometry
        self.block = block = Block.from_buffer_copy(template)
        block.warp_bytes = REGISTERS_OFFSET + register_count * REGISTER_BYTES
        self._warps = zeros((geometry.warps, block.warp_bytes))
        self.shared = zeros(geometry.shared_bytes + _SLACK)
        self._stacks = zeros((geometry.warps * LANES + _SLACK, geometry.local_bytes))
        block.warps, block.shared = self._warps.ctypes.data, self.shared.ctypes.data
        indices = np.array(geometry.thread_index(np.arange(geometry.warps * LANES)), np.uint32)  # type: ignore[arg-type]
        self._warps[:, Warp.thread_x.offset :][:, : 3 * REGISTER_BYTES] = (
            indices.reshape(3, -1, LANES).transpose(1, 0, 2).reshape(geometry.warps, -1).view(np.uint8)
        )
        for index in range(geometry.warps):
            warp = self.warp(index)
            warp.block, warp.index = ctypes.addressof(block), index
            warp.local = self._stacks.ctypes.data + index * LANES * geometry.local_bytes
            warp.launched = (1 << min(geometry.threads - index * LANES, LANES)) - 1

    def warp(self, index: int) -> Warp:
        return Warp.from_buffer(self._warps[index].data)

    def registers(self, thread: int) -> NDArray[np.uint32]:
        """A view of one thread's registers."""
        return self._warps[thread // LANES, REGISTERS_OFFSET:].view(np.uint32)[thread % LANES :: LANES]

    def stack(self, thread: int) -> NDArray[np.uint8]:
        stack: NDArray[np.uint8] = self._stacks[thread]
        return stack
