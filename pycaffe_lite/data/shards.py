"""This process's place among those that train one net together. Data layers shard by it."""

from __future__ import annotations

from pycaffe_lite.errors import require

_count, _rank = 1, 0


def solver_count() -> int:
    return _count


def solver_rank() -> int:
    return _rank


def set_solver_count(count: int) -> None:
    global _count
    require(count >= 1, f"the solver count must be at least 1, not {count}")
    _count = int(count)


def set_solver_rank(rank: int) -> None:
    global _rank
    require(rank >= 0, f"a solver's rank cannot be {rank}")
    _rank = int(rank)
