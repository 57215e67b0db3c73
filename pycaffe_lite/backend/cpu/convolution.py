"""Chooses the algorithm of a planar convolution, by what each would cost at its size."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import (
    correlation,
    gemm,
    general,
    one_window,
    planes,
    sampled,
    sweep,
    trimming,
    turned,
    unfolded,
)
from pycaffe_lite.backend.cpu.channels_last.tiling import TILE_SHAPES, TileShape
from pycaffe_lite.backend.cpu.choice import Choice, cheapest
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.cpu.rectified import Rectified
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.exactness import math
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Shape, Tensor

TRIMMING_TURNS = 4  # copying short runs of weights takes about as long as turning them this often


class Algorithm(NamedTuple):
    work: Callable[[Problem, Machine], Work | None]
    """None if it cannot do the problem."""
    bind: Callable[[ops.Convolve, Machine], list[Call]]
    is_exact: bool = True
    rectifies: bool = True
    """Whether it can apply a ReLU as it stores."""


def _turned(shape: TileShape | None) -> Algorithm:
    work = functools.partial(turned.work, shape=shape)
    return Algorithm(work, functools.partial(turned.bind, shape=shape), is_exact=shape is None)


ALGORITHMS = {
    "direct": Algorithm(correlation.work, correlation.bind),
    "pointwise": Algorithm(gemm.pointwise_work, gemm.bind_pointwise),
    "sampled": Algorithm(sampled.work, sampled.bind, rectifies=False),
    "window": Algorithm(one_window.work, one_window.bind, rectifies=False),
    "unfolded": Algorithm(unfolded.work, unfolded.bind, rectifies=False),
    "planes": Algorithm(planes.work, planes.bind),
    "turned": _turned(None),
    **{name: _turned(shape) for name, shape in TILE_SHAPES.items()},
}


def options(problem: Problem, machine: Machine, is_exact: bool) -> dict[str, Work]:
    """Each direction has prices of its own, so the names are such as "backward_data direct"."""
    found = {}
    for name, algorithm in ALGORITHMS.items():
        if is_exact and not algorithm.is_exact:
            continue
        if work := algorithm.work(problem, machine):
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
    if op.image.dtype != np.float32 or not machine.is_tuned:
        return [*general.bind(op, machine), *_relu_after(op, machine)]
    problem = Problem.of(op)
    is_exact = op.is_exact or math.is_exact
    choice = choose(problem, machine, is_exact)
    if any(cuts := trimming.idle_taps(op.windows)):
        smaller = problem._replace(windows=trimming.trimmed_windows(op.windows, cuts))
        copying = sweep.transposition_work(TRIMMING_TURNS * smaller.weight_floats, machine)
        nanoseconds = choose(smaller, machine, is_exact).nanoseconds
        if nanoseconds + copying.at(machine.costs["turn"]) < choice.nanoseconds:
            return _bind_trimmed(op, cuts, machine)
    if not choice.algorithm:
        return [*general.bind(op, machine), *_relu_after(op, machine)]
    algorithm = ALGORITHMS[choice.algorithm.split()[-1]]
    calls = algorithm.bind(op, machine)
    return calls if algorithm.rectifies else [*calls, *_relu_after(op, machine)]


def _relu_after(op: ops.Convolve, machine: Machine) -> list[Call]:
    return [sweep.bind(op.relu(), machine)] if isinstance(op, Rectified) else []


def _bind_trimmed(op: ops.Convolve, cuts: Shape, machine: Machine) -> list[Call]:
    used = trimming.trimmed_weights(op.weights, cuts)
    dense = Tensor.empty(used.shape, used.dtype)
    dense.memory.allocate(None)
    windows = trimming.trimmed_windows(op.windows, cuts)
    calls = bind(dataclasses.replace(op, weights=dense, windows=windows), machine)
    if op.direction is not Direction.BACKWARD_WEIGHTS:
        return [sweep.bind(ops.Map((dense,), sweep.COPY, (used,)), machine), *calls]
    clear = ops.Map((dense,), sweep.COPY, (0.0,))
    add = ops.Map((used,), trace(lambda a, b: a + b, 2), (used, dense))
    return [sweep.bind(clear, machine), *calls, sweep.bind(add, machine)]
