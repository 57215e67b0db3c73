"""Tools for testing layers, ours and yours.

``from pycaffe_lite.testing import typed`` gives pytest a fixture that runs a test in float32 and
float64, on the CPU and on the GPU if there is one.
"""

from __future__ import annotations

from typing import Any

from pycaffe_lite.testing.gradient import GradientChecker
from pycaffe_lite.testing.harness import Harness, harness_fixture

__all__ = ["GradientChecker", "Harness", "typed"]

typed: Any


def __getattr__(name: str) -> Any:
    if name != "typed":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return harness_fixture()  # made on demand, because it needs pytest
