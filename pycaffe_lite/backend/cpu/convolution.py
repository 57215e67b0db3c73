"""Chooses the algorithm of a planar convolution, by what each would cost at its size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import correlation, gemm, general, one_window, planar_winograd
from pycaffe_lite.backend.cpu.choice import Choice, cheapest
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.exactness import math


class Algorithm(NamedTuple):
    work: Callable[[Problem, Machine], Work | None]
    """None if it cannot do the problem."""
    bind: Callable[[ops.Convolve, Machine], list[Call]]
    is_exact: bool = True


def _winograd(points: int) -> Algorithm:
    work = functools.partial(planar_winograd.work, points=points)
    return Algorithm(work, functools.partial(planar_winograd.bind, points=points), is_exact=False)


ALGORITHMS = {
    "direct": Algorithm(correlation.work, correlation.bind),
    "pointwise": Algorithm(gemm.pointwise_work, gemm.bind_pointwise),
    "window": Algorithm(one_window.work, one_window.bind),
    "winograd4": _winograd(4),
    "winograd6": _winograd(6),
}


def options(problem: Problem, machine: Machine, is_exact: bool) -> dict[str, Work]:
    """Each direction has prices of its own, so the names are such as "to_image direct"."""
    found = {}
    for name, algorithm in ALGORITHMS.items():
        if (algorithm.is_exact or not is_exact) and (work := algorithm.work(problem, machine)):
            found[f"{problem.direction.name.lower()} {name}"] = work
    return found


@functools.lru_cache(maxsize=2048)
def choose(problem: Problem, machine: Machine, is_exact: bool) -> Choice:
    """With no algorithm, if only the general path can do it."""
    has_kernels = 1 <= len(problem.windows.image) <= 3
    return cheapest(options(problem, machine, is_exact) if has_kernels else {}, machine)


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    if not op.output.size:  # an empty batch adds nothing to the weights
        return []
    if op.image.dtype == np.float32 and machine.is_tuned:
        choice = choose(Problem.of(op), machine, op.is_exact or math.is_exact)
        if choice.algorithm:
            return ALGORITHMS[choice.algorithm.split()[-1]].bind(op, machine)
    return general.bind(op, machine)
