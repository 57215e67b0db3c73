"""What the cost models count, and what a unit of each costs.

benchmarks/fit_costs.py measures the prices, and writes costs.json.
"""

from __future__ import annotations

import functools
import json
import operator
from pathlib import Path
from typing import NamedTuple

FITTED = Path(__file__).with_name("costs.json")
COSTED_THREADS = 2  # costs assume this many, so that no choice depends on the number in use


class Work(NamedTuple):
    """What an algorithm does for one problem; or, as a price list, nanoseconds for each unit."""

    products: float = 0
    """Vector multiply-adds, those on padding and on empty lanes included."""
    vectors: float = 0
    """Vectors that are staged, transformed or stored."""
    scalars: float = 0
    """Floats, or short runs of them, that are moved one by one."""
    loops: float = 0
    """Short loops that are started: rows, windows and register tiles."""
    weights: float = 0
    """Floats of weights that are packed or reordered."""
    streamed: float = 0
    """Floats that come from beyond the second cache, or go there."""
    turned: float = 0
    """Floats that are transposed or copied in bulk."""
    calls: float = 1

    def at(self, prices: Work) -> float:
        """In nanoseconds."""
        return sum(map(operator.mul, self, prices), 0.0)

    def plus(self, other: Work) -> Work:
        return Work(*map(operator.add, self, other))


@functools.cache
def costs_for(lanes: int) -> dict[str, Work]:
    """The prices that were fitted for the nearest width of vector."""
    by_lanes = json.loads(FITTED.read_text())["lanes"]
    nearest = min(by_lanes, key=lambda fitted: abs(int(fitted) - lanes))
    return {algorithm: Work(**prices) for algorithm, prices in by_lanes[nearest].items()}
