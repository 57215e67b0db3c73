"""Chooses the algorithm of an NCHW convolution, by what each would cost at its size."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.cpu import elementwise
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv import (
    depthwise,
    direct,
    im2col_gemm,
    one_window,
    pointwise,
    reference,
    reordered,
    sampled,
    trimming,
)
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.ir import fusion, ops
from pycaffe_lite.ir.formula import plus, trace
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Shape, Tensor

TRIMMING_REORDERS = 4  # copying short runs of weights takes about as long as this many reorders

Bind = Callable[[ops.Convolve, Machine], list[Call]]


class Algorithm(NamedTuple):
    work: Callable[[Problem, Machine], Work | None]
    """None if it cannot do the problem."""
    bind: Bind
    is_exact: bool = True
    clamps_low: bool = True
    """Whether it can apply a ReLU as it stores."""


class Choice(NamedTuple):
    nanoseconds: float = inf
    algorithm: str = "reference"


def _reordered(name: str) -> Algorithm:
    work = functools.partial(reordered.work, name)
    return Algorithm(work, functools.partial(reordered.bind, name), is_exact=name == "direct")


ALGORITHMS = {
    "direct": Algorithm(direct.work, direct.bind),
    "pointwise": Algorithm(pointwise.work, pointwise.bind),
    "sampled": Algorithm(sampled.work, sampled.bind, clamps_low=False),
    "one_window": Algorithm(one_window.work, one_window.bind, clamps_low=False),
    "im2col_gemm": Algorithm(im2col_gemm.work, im2col_gemm.bind, clamps_low=False),
    "depthwise": Algorithm(depthwise.work, depthwise.bind),
    "reordered": _reordered("direct"),
    "winograd4": _reordered("winograd4"),
    "winograd6": _reordered("winograd6"),
    "winograd_line": _reordered("winograd_line"),
    "reference": Algorithm(lambda problem, machine: None, reference.bind, clamps_low=False),
}


def cost_of(name: str, problem: Problem, machine: Machine) -> float:
    """In nanoseconds: infinite if the algorithm cannot do the problem. Pinned, it beats any."""
    work = ALGORITHMS[name].work(problem, machine.for_costing())
    if work is None:
        return inf
    if f"nchw {name}" in machine.options.pinned:
        return -inf
    return work.at(machine.costs[f"{problem.direction.name.lower()} {name}"])


@functools.lru_cache(maxsize=2048)
def choose(problem: Problem, machine: Machine, is_exact: bool) -> Choice:
    if not (machine.is_tuned and 1 <= len(problem.windows.image) <= 3):
        return Choice()
    must_be_exact = is_exact or machine.options.is_exact
    names = [name for name, each in ALGORITHMS.items() if each.is_exact or not must_be_exact]
    best = min(Choice(cost_of(name, problem, machine), name) for name in names)
    return best if best.nanoseconds < inf else Choice()


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    if not op.output.size:  # an empty batch adds nothing to the weights
        return []
    if op.image.dtype != np.float32:
        return bind_as("reference", op, machine)
    problem = Problem.of(op)
    choice = choose(problem, machine, op.is_exact)
    if any(cuts := trimming.idle_taps(op.windows)):
        smaller = problem._replace(windows=trimming.trimmed_windows(op.windows, cuts))
        copying = reorder_work(TRIMMING_REORDERS * smaller.weight_floats, machine)
        nanoseconds = choose(smaller, machine, op.is_exact).nanoseconds
        if nanoseconds + copying.at(machine.costs["reorder"]) < choice.nanoseconds:
            return _bind_trimmed(op, cuts, machine)
    return bind_as(choice.algorithm, op, machine)


def bind_as(name: str, op: ops.Convolve, machine: Machine, bind: Bind | None = None) -> list[Call]:
    """What the algorithm cannot do of the epilogue follows as a pass of its own."""
    algorithm = ALGORITHMS[name]
    own, rest = op.epilogue.split(algorithm.clamps_low)
    calls = (bind or algorithm.bind)(dataclasses.replace(op, epilogue=own), machine)
    for call in calls:
        call.algorithm = name
    return calls + [elementwise.bind(each, machine) for each in fusion.as_maps(rest, op.result)]


def reorder_work(floats: int, machine: Machine) -> Work:
    return Work(transposed=floats, streamed=max(2 * floats - machine.caches.l2, 0))


def _bind_trimmed(op: ops.Convolve, cuts: Shape, machine: Machine) -> list[Call]:
    used = trimming.trimmed_weights(op.weights, cuts)
    dense = Tensor.empty(used.shape, used.dtype)
    windows = trimming.trimmed_windows(op.windows, cuts)
    calls = bind(dataclasses.replace(op, weights=dense, windows=windows), machine)
    if op.direction is not Direction.BACKWARD_WEIGHTS:
        return [elementwise.copy(dense, used, machine), *calls]
    add = ops.Map((used,), trace(plus, 2), (used, dense))
    return [elementwise.copy(dense, 0.0, machine), *calls, elementwise.bind(add, machine)]
