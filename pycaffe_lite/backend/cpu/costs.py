"""What the cost models count, and what a unit of each costs.

benchmarks/fit_costs.py measures the costs, and writes costs.json. There they stand under the name
of a micro-kernel and its instruction set. A name in their place borrows another's.

None of NEON's are measured. float32 borrows AVX2's until the script has run on a board, and the
others' products are modelled, from their instructions.
"""

from __future__ import annotations

import functools
import json
import operator
import os
from typing import Any, NamedTuple

FITTED = os.path.join(os.path.dirname(__file__), "costs.json")
COSTED_THREADS = 2  # costs assume this many, so that no choice depends on the number in use


class Work(NamedTuple):
    """What an algorithm does for one problem; or, as its costs, the nanoseconds for each unit."""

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
    """Floats that come from beyond L2, or go there."""
    transposed: float = 0
    """Floats that are transposed or copied in bulk."""
    calls: float = 1

    def at(self, costs: Work) -> float:
        """In nanoseconds."""
        return sum(map(operator.mul, self, costs), 0.0)

    def plus(self, other: Work) -> Work:
        return Work(*map(operator.add, self, other))


@functools.cache
def _fitted() -> dict[str, Any]:
    with open(FITTED, "rb") as file:
        table: dict[str, Any] = json.load(file)
    return table


def fitted_for(micro_kernel: str, isa: str) -> dict[str, Any]:
    """float32 has the costs of each algorithm. Another has its `product` and `result`."""
    entry = _fitted()[f"{micro_kernel}_{isa}"]
    costs: dict[str, Any] = _fitted()[entry] if isinstance(entry, str) else entry
    return costs
