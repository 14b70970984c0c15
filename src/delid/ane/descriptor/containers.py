"""Opening a program file, and the .ane container of the Linux driver (eiln/ane)."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from delid.ane.descriptor import macho
from delid.ane.descriptor.hardware import BARS, FIRST_TENSOR_BAR, KERNEL_BAR, PAGE, round_up
from delid.ane.descriptor.hwx_reader import read_hwx
from delid.ane.descriptor.image import Image, Tensor
from delid.ane.descriptor.stream import walk
from delid.ane.descriptor.task import Task
from delid.core.errors import DelidError, InputError
from delid.core.files import read_bytes

_HEADER = struct.Struct(f"<QIIQQII{BARS}I{6 * BARS}Q")
_PAYLOAD_STARTS = (0x1000, 0x800)
"""The converter pads the header to the first, and one version of the library expects the second."""


def read_image(path: str | os.PathLike[str]) -> Image:
    """Read a .hwx or .ane file, and check that its task stream is whole."""
    data = read_bytes(path)
    is_hwx = data[:4] == macho.MAGIC.to_bytes(4, "little") or Path(path).suffix.lower() == ".hwx"
    try:
        image = read_hwx(data) if is_hwx else read_ane(data)
        _ = image.tasks
    except DelidError as error:
        raise type(error)(f"{path}: {error}") from None
    return image


def read_ane(data: bytes) -> Image:
    size, first_size, task_count, stream_size, kernel_size, inputs, outputs, *rest = macho.unpack(
        _HEADER, data, 0, "the header"
    )
    pages, layouts = rest[:BARS], rest[BARS:]
    start = len(data) - size if len(data) - size in _PAYLOAD_STARTS else _PAYLOAD_STARTS[0]
    kernel_at = start + round_up(stream_size, 16)
    if kernel_at + kernel_size > len(data):
        raise InputError(f"truncated, or not a .ane file: its header calls for {kernel_at + kernel_size} bytes")
    if not task_count or FIRST_TENSOR_BAR + outputs + inputs > BARS:
        raise InputError(f"not a .ane file: its header gives {task_count} tasks and {inputs + outputs} tensors")
    stream, count = data[start : start + stream_size], outputs + inputs
    buffers = {bar: pages[bar] * PAGE for bar in range(KERNEL_BAR + 1, FIRST_TENSOR_BAR) if pages[bar]}
    tensors = []
    for index, bar in enumerate(_outputs_first(walk(stream, 0, first_size, task_count), outputs, count)):
        entry = FIRST_TENSOR_BAR + index
        batch, channels, height, width, plane, row = layouts[6 * entry : 6 * entry + 6]
        name, strides = (
            f"output{index}" if index < outputs else f"input{index - outputs}",
            (channels * plane, plane, row),
        )
        tensors.append(Tensor(name, bar, (batch, channels, height, width), strides, is_input=index >= outputs))
        buffers[bar] = pages[entry] * PAGE
    return Image(stream, first_size, task_count, data[kernel_at : kernel_at + kernel_size], tuple(tensors), buffers)


def _outputs_first(tasks: Iterable[tuple[int, Task]], outputs: int, count: int) -> list[int]:
    """The BARs of the header's tensors. It lists outputs first, even where a later compiler put them last."""
    bars = range(FIRST_TENSOR_BAR, FIRST_TENSOR_BAR + count)
    written = {task["Header.Bars.WBase"] for _, task in tasks if task["TileDMADst.DMAConfig.En"]}.intersection(bars)
    return sorted(bars, key=lambda bar: bar not in written) if len(written) == outputs else list(bars)
