"""Running native code on every core."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from delid.core.errors import InputError

_MOST_THREADS = 256


def thread_count() -> int:
    """The cores that this process may use, or DELID_THREADS."""
    if setting := os.environ.get("DELID_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= _MOST_THREADS:
            raise InputError(f"DELID_THREADS is {setting!r}; it must be a whole number from 1 to {_MOST_THREADS}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def run_on_threads(work: Callable[[int], object], count: int, stop: Callable[[], None] = lambda: None) -> None:
    """Call `work(0)` here and `work(1)` to `work(count - 1)` on other threads, and wait for them all.

    If this thread fails or is interrupted, `stop` is called to make the others return soon.
    """
    others = [_pool(os.getpid()).submit(work, index) for index in range(1, count)]
    try:
        work(0)
        for other in others:
            other.result()
    except BaseException:
        stop()
        # Native code may still be using memory that the caller is about to free.
        wait(others)
        raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One per process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="delid")
