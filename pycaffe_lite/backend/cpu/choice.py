"""Picks the cheapest of some algorithms."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine


class Choice(NamedTuple):
    nanoseconds: float = inf
    algorithm: str = ""


def cheapest(options: dict[str, Work], machine: Machine) -> Choice:
    """A pinned algorithm is free. It is named in full, or by its last word."""
    choices = [Choice()]
    for name, work in options.items():
        is_pinned = machine.pinned is not None and f" {name}".endswith(f" {machine.pinned}")
        choices.append(Choice(-inf if is_pinned else work.at(machine.costs[name]), name))
    return min(choices)
