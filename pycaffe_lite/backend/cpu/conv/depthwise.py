"""Plans the depthwise 3 x 3 convolutions of pyx/simd/nchw/depthwise.h."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem, operands_of
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction

SIDE = 3
MIN_GROUPS = 8  # a plane is never shared among threads
PIXELS_PER_TASK = 8192


def work(problem: Problem, machine: Machine) -> Work | None:
    windows = problem.windows
    is_transposed = problem.direction is Direction.BACKWARD_DATA
    strides = [(1, 1)] if is_transposed else [(1, 1), (2, 2)]
    if problem.channels * problem.filters > 1 or problem.groups < MIN_GROUPS:
        return None
    if windows.kernel != (SIDE, SIDE) or windows.dilation != (1, 1):
        return None
    if windows.stride not in strides or max(windows.pad) >= SIDE:
        return None
    height, width = windows.image if is_transposed else windows.grid
    lines = problem.images * problem.groups * height
    vectors = lines * ceil_div(width, machine.lanes)
    return Work(
        products=vectors * windows.taps * windows.stride[1],
        loops=lines,
        weights=problem.images * problem.weight_floats,
        streamed=beyond_l2(problem.image_floats + problem.output_floats, machine),
    )


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    problem = Problem.of(op)
    pixels = prod(op.result.shape[2:])
    if op.direction is Direction.BACKWARD_WEIGHTS:
        pixels = problem.positions
    planes_per_task = ceil_div(PIXELS_PER_TASK, pixels)
    return [machine.isa.depthwise(problem, planes_per_task, op.epilogue.low, *operands_of(op))]
