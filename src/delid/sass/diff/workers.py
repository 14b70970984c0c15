"""Spreading a long list of jobs over the cores."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_FEWEST_JOBS_WORTH_IT = 64
_MOST_WORKERS = 8
_CHUNK = 4
_jobs: list[Callable[[], Any]] = []


def results_of(jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
    """In order. Workers are forked, so that they inherit the disassembled code: only results are pickled."""
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS) if sys.platform == "linux" else 1
    if workers == 1 or len(jobs) < _FEWEST_JOBS_WORTH_IT:
        yield from (job() for job in jobs)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), initializer=_start, initargs=(jobs,))
    try:
        yield from pool.map(_run, range(len(jobs)), chunksize=_CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(jobs: Sequence[Callable[[], Any]]) -> None:
    # Ctrl-C is for the parent, which stops the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _jobs[:] = jobs


def _run(index: int) -> Any:
    return _jobs[index]()
