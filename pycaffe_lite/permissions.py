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


_python_layers_allowed: bool | None = None  # None until the user says
_file_writes_allowed = True
_is_skipping_writes = ContextVar("is_skipping_writes", default=False)
_imports_by_default = ContextVar("imports_by_default", default=True)


def allow_python_layers(allowed: bool) -> None:
    """Whether to import the modules that Python layers name. By default `Net` does, `dnn` not.

    With False, every net that names one is refused, and file writes are forbidden too.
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


@contextmanager
def without_imports_by_default() -> Iterator[None]:
    """Python layers that are made in this block, on this thread, need the user's permission."""
    token = _imports_by_default.set(False)
    try:
        yield
    finally:
        _imports_by_default.reset(token)


def python_layers_allowed() -> bool:
    return _imports_by_default.get() if _python_layers_allowed is None else _python_layers_allowed


def file_writes() -> Writes:
    if _is_skipping_writes.get():
        return Writes.SKIPPED
    is_allowed = _file_writes_allowed and _python_layers_allowed is not False
    return Writes.DONE if is_allowed else Writes.REFUSED
