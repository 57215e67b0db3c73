"""This process's place among those that train one net together. Data layers shard by it."""

from __future__ import annotations

from pycaffe_lite.errors import require

_count, _rank = 1, 0


def solver_count() -> int:
    """How many processes train this net together. It is 1 until it is set."""
    return _count


def solver_rank() -> int:
    """This process's number among them, from 0."""
    return _rank


def set_solver_count(count: int) -> None:
    """In the TRAIN phase, data layers deal their samples out among this many processes."""
    global _count
    require(count >= 1, f"the solver count must be at least 1, not {count}")
    _count = int(count)


def set_solver_rank(rank: int) -> None:
    """Choose which share of the samples this process's data layers take."""
    global _rank
    require(rank >= 0, f"a solver's rank cannot be {rank}")
    _rank = int(rank)
