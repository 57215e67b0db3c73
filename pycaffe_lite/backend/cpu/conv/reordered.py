"""The NHWC algorithms, for NCHW images and weights that change.

Each pass reorders the images and packs the weights: see pyx/simd/nchw/reordered.h.
"""

from __future__ import annotations

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem, operands_of
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction


def work(name: str, problem: Problem, machine: Machine) -> Work | None:
    if problem.direction is Direction.BACKWARD_WEIGHTS and name == "direct":
        return None
    counts = machine.isa.reordered_work(problem, name, machine)
    return None if counts is None else Work(**counts)


def bind(name: str, op: ops.Convolve, machine: Machine) -> list[Call]:
    return [machine.isa.reordered(Problem.of(op), name, machine, op.epilogue.low, *operands_of(op))]
