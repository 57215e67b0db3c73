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
    """A pinned algorithm is free. It is named in full, or by its last word.

    A pinned scheme, which is a first word, is nearly free.
    """
    choices = [Choice()]
    for name, work in options.items():
        is_pinned = machine.pinned is not None and f" {name}".endswith(f" {machine.pinned}")
        share = 1e-6 if machine.schemes and name.startswith(f"{machine.pinned} ") else 1
        choices.append(Choice(-inf if is_pinned else share * work.at(machine.costs[name]), name))
    return min(choices)
