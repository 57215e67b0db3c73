"""The library's one logger. `glog.py` shows its records."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any, cast

from pycaffe_lite.names import printable

if TYPE_CHECKING:
    import logging


class _Escaped:
    """An argument of a log message, as %s and %r should show it."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __str__(self) -> str:
        return printable(str(self._value))

    def __repr__(self) -> str:
        return printable(repr(self._value))


def _keep_names_as_text(record: logging.LogRecord) -> bool:
    """No name from a file may start a line of the log, or steer a terminal."""
    if getattr(record, "is_from_user", False):
        return True
    record.msg = printable(str(record.msg), keep="\t")
    if isinstance(record.args, tuple):
        record.args = tuple(x if str(x).isprintable() else _Escaped(x) for x in record.args)
    return True


@functools.cache
def _real_logger() -> logging.Logger:
    import logging

    real = logging.getLogger("pycaffe_lite")
    real.addFilter(_keep_names_as_text)
    return real


class _Deferred:
    """Imports `logging`, which is slow, only for a record that somebody may see."""

    def __getattr__(self, name: str) -> Any:
        if name in ("debug", "info") and "logging" not in sys.modules:
            return lambda *arguments, **options: None  # nobody can have lowered the level
        return getattr(_real_logger(), name)


logger = cast("logging.Logger", _Deferred())
