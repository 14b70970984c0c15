"""Where the windows of a convolution or a pooling lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False
    """Whether a last window that sticks out of the padding counts."""

    @property
    def span(self) -> int:
        """The elements from the first tap to the last."""
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        """Return the number of windows along an axis of this length."""
        room = length + self.before + self.after - self.span
        if not self.ceil:
            return int(room / self.stride) + 1  # As ONNX truncates, a window may be longer than the input.
        count = -(-room // self.stride) + 1
        starts_in_padding = (count - 1) * self.stride >= length + self.before
        return count - starts_in_padding


def read_windows(attributes: Mapping[str, Any], kernel: Sequence[int], lengths: Sequence[int]) -> tuple[Window, ...]:
    """Return the window of each spatial axis from a node's attributes."""
    rank = len(kernel)
    strides = attributes.get("strides") or [1] * rank
    dilations = attributes.get("dilations") or [1] * rank
    pads = attributes.get("pads") or [0] * 2 * rank
    automatic = attributes.get("auto_pad", "NOTSET")
    windows = []
    for axis, (size, length) in enumerate(zip(kernel, lengths, strict=True)):
        stride, dilation = strides[axis], dilations[axis]
        before, after = (0, 0) if automatic == "VALID" else (pads[axis], pads[axis + rank])
        if automatic.startswith("SAME"):
            covered = (-(-length // stride) - 1) * stride + (size - 1) * dilation + 1
            before, after = split_padding(max(0, covered - length), automatic)
        ceil = bool(attributes.get("ceil_mode"))
        windows.append(Window(size, stride, dilation, before, after, ceil))
    return tuple(windows)


def split_padding(total: int, automatic: str) -> tuple[int, int]:
    """Share padding between the two ends of an axis as `auto_pad` says."""
    before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
    return before, total - before
