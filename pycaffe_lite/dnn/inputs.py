"""The arrays that `setInput` was given."""

from __future__ import annotations

import threading
from typing import Any

from pycaffe_lite.ir.memory import Array


class Inputs:
    """A thread sees the arrays that it set itself, and for the other inputs the last by any."""

    def __init__(self, latest: dict[str, Array] | None = None) -> None:
        self._latest = latest or {}
        self._own = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inputs, (self.current(),)

    def set(self, blob: str, values: Array) -> None:
        self._latest[blob] = values
        self._own.arrays = getattr(self._own, "arrays", {}) | {blob: values}

    def current(self) -> dict[str, Array]:
        return self._latest | getattr(self._own, "arrays", {})
