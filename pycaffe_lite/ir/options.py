"""The settings of a pass. They are read once as it starts, passed down, and key every cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

PRECISIONS = "full", "fast"


class Options(NamedTuple):
    precision: str = "full"
    is_exact: bool = False
    """Whether every convolution is a plain sum of products."""
    threads: int = 1
    pinned: frozenset[str] = frozenset()
    """For tests and benchmarks: what the CPU takes wherever it applies. See cpu/machine.py."""


class _Process:
    options = Options()


process = _Process()


def set_options(**changes: Any) -> None:
    process.options = process.options._replace(**changes)


@contextmanager
def changed_options(**changes: Any) -> Iterator[None]:
    """For the whole process, while the context lasts."""
    before = {name: getattr(process.options, name) for name in changes}
    set_options(**changes)
    try:
        yield
    finally:
        set_options(**before)


def set_exact_math(enabled: bool) -> None:
    """With True, no convolution in the process uses Winograd's algorithm, from its next pass on.

    Each result is then a plain sum of products, so that small whole numbers add up without error.
    """
    set_options(is_exact=bool(enabled))
