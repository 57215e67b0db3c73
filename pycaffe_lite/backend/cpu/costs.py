"""What the cost models count, and what a unit of each costs.

benchmarks/fit_costs.py measures the costs, and writes costs.json. There they stand under the name
of a micro-kernel and its instruction set. An entry that is `like` another borrows its costs, with a
factor for each kind of work that it names.

NEON's are modelled, until the script has run on a board. A Cortex-A76 starts as many vector
products and stores in a cycle as the Zen 3 on which AVX2's were fitted. It decodes 4 instructions
where Zen 3 takes 6, and its vectors transpose half as many floats. The model has no memory in it.
The costs of the 16-bit products follow from their instructions.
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
    entry: dict[str, Any] = _fitted()[f"{micro_kernel}_{isa}"]
    if "like" not in entry:
        return entry
    return {
        algorithm: {kind: cost * entry.get(kind, 1) for kind, cost in costs.items()}
        for algorithm, costs in _fitted()[entry["like"]].items()
    }
