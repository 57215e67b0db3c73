"""What a prototxt may have done beyond computing: importing modules, and writing files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum


class Writes(IntEnum):
    """What becomes of a layer's write. Where two apply, the later member does."""

    DONE = 0
    REFUSED = 1
    SKIPPED = 2


_python_layers_allowed = True
_file_writes_allowed = True
_is_skipping_writes = ContextVar("is_skipping_writes", default=False)


def allow_python_layers(allowed: bool) -> None:
    """With False, a net that names a Python layer is refused, and its module is not imported.

    File writes are then forbidden too, as by `allow_file_writes`.
    """
    global _python_layers_allowed
    _python_layers_allowed = bool(allowed)


def allow_file_writes(allowed: bool) -> None:
    """With False, a layer raises where it would write to a path that its prototxt names."""
    global _file_writes_allowed
    _file_writes_allowed = bool(allowed)


@contextmanager
def without_file_writes() -> Iterator[None]:
    """Layers that are set up or run in this block, on this thread, leave their writes out."""
    token = _is_skipping_writes.set(True)
    try:
        yield
    finally:
        _is_skipping_writes.reset(token)


def python_layers_allowed() -> bool:
    return _python_layers_allowed


def file_writes() -> Writes:
    if _is_skipping_writes.get():
        return Writes.SKIPPED
    return Writes.DONE if _file_writes_allowed and _python_layers_allowed else Writes.REFUSED
