"""Triton kernels on the emulated GPU. Triton compiles them as usual, and only its driver is replaced."""

from delid.sass.triton.session import Launch, Session, emulate_triton

__all__ = ["Launch", "Session", "emulate_triton"]
