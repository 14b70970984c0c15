"""The process's surroundings: Ctrl-C, and streams that cannot take all that is written to them."""

import atexit
import codecs
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PLAINER = {"×": "x", "…": "...", "→": "->", "←": "<-", "−": "-", "–": "-", "•": "*", "·": "*", "│": "|", "■": "#"}
_PLAINER |= {"µ": "u", "²": "^2", "ᵀ": "^T", "π": "pi", "√": "sqrt "}
_PLAINER |= {"≥": ">=", "≤": "<=", "≠": "!=", "≈": "~", "\ufffd": "?"}
_SECONDS_TO_LEAVE_A_FINALIZER = 0.01


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends in KeyboardInterrupt, although an extension that is being imported turns it into another error."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    was_pressed = False

    def on_interrupt(number: int, frame: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        raise KeyboardInterrupt

    def on_unraisable(lost: Any) -> None:
        # It struck in a finalizer, where Python would print it and go on.
        if lost.exc_type is KeyboardInterrupt:
            again = threading.Timer(_SECONDS_TO_LEAVE_A_FINALIZER, os.kill, (os.getpid(), signal.SIGINT))
            again.daemon = True
            again.start()
        else:
            earlier_hook(lost)

    earlier_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_DFL)
        if was_pressed:
            raise KeyboardInterrupt from None


@contextmanager
def tolerant_streams() -> Iterator[None]:
    """What the encoding lacks is spelled in ASCII, and a failure to write is raised here and not at exit."""
    codecs.register_error("delid", _spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="delid")
    try:
        yield
    finally:
        _flush_output()


def _spelled(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    letters = error.object[error.start : error.end]
    return "".join(_PLAINER.get(letter) or ascii(letter)[1:-1] for letter in letters), error.end


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Python would try again at exit, and print what comes of it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
