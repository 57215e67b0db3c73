"""Timer: wall time that includes the GPU's queued work."""

from __future__ import annotations

import time

from pycaffe_lite.backend.mode import synchronize


def _now() -> float:
    synchronize()
    return time.perf_counter()


class Timer:
    """Measures wall time, and waits for the GPU's queued work at both ends."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        """Start from 0, unless the timer is running."""
        if self._started is None:
            self._started = _now()

    def stop(self) -> None:
        """Stop, if the timer is running."""
        if self._started is not None:
            self._seconds, self._started = _now() - self._started, None

    @property
    def ms(self) -> float:
        """Milliseconds from the last start to its stop. Reading it stops the timer."""
        self.stop()
        return 1000 * self._seconds
