"""The time that Triton's benchmarks, its autotuner and PyTorch's events are told."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from delid.sass.launch import KernelLaunch
from delid.sass.perf.estimate import estimate_launch

_running: "weakref.WeakSet[Stopwatch]" = weakref.WeakSet()


def estimate(launch: KernelLaunch) -> float:
    """In seconds."""
    return estimate_launch(launch).seconds


@contextmanager
def restoring(launch: KernelLaunch) -> Iterator[None]:
    saved = [(span, span.copy()) for span in map(_span, launch.arrays.values()) if span.flags.writeable]
    try:
        yield
    finally:
        for span, content in saved:
            span[...] = content


def _span(array: NDArray[Any]) -> NDArray[Any]:
    """With what lies between its elements, which a kernel can reach too."""
    low, high = byte_bounds(array)
    return as_strided(array.view(np.dtype(f"V{array.itemsize}")), ((high - low) // array.itemsize,), (array.itemsize,))


class Stopwatch:
    """It adds up the estimates of all launches for as long as it exists. With none about, nothing is estimated."""

    def __init__(self) -> None:
        self.seconds = 0.0
        _running.add(self)


def advance_stopwatches(launch: KernelLaunch) -> None:
    if stopwatches := list(_running):
        seconds = estimate(launch)
        for stopwatch in stopwatches:
            stopwatch.seconds += seconds


def reported(seconds: float) -> float:
    """In milliseconds, for a program that asks for a time."""
    _warn_once()
    return seconds * 1e3


@cache
def _warn_once() -> None:
    warnings.warn(
        "times on the emulated GPU are not measured: each is what `delid perf` predicts for the Triton launches."
        " do_bench gives NaN for other work",
        stacklevel=4,
    )


@contextmanager
def estimating_benchmarks() -> Iterator[None]:
    from triton import testing

    _warn_once.cache_clear()
    with patch.multiple(testing, do_bench=do_bench, do_bench_cudagraph=_do_bench_cudagraph):
        yield


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """As `triton.testing.do_bench`, from one call."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    stopwatch = Stopwatch()
    try:
        fn()
    finally:
        _running.discard(stopwatch)
    milliseconds = reported(stopwatch.seconds) or math.nan
    if quantiles is not None:
        return milliseconds if len(quantiles) == 1 else [milliseconds] * len(quantiles)
    return [milliseconds] if return_mode == "all" else milliseconds


def _do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, *args: Any, **kwargs: Any) -> float | list[float]:
    return do_bench(fn, 0, rep, *args, **kwargs)
