"""Plans the depthwise 3 x 3 convolutions of pyx/simd/planes.h."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import WindowCall
from pycaffe_lite.backend.cpu.channels_last.ordinary import ordinary_of
from pycaffe_lite.backend.cpu.channels_last.plan import WindowPlan
from pycaffe_lite.backend.cpu.channels_last.tiling import direct_tiling
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, address_of, beyond_l2, ceil_div
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.cpu.rectified import lowest_result
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction

SIDE = 3
FEWEST_GROUPS = 8  # a plane is never shared among threads
PIXELS_PER_TASK = 8192


def work(problem: Problem, machine: Machine) -> Work | None:
    windows = problem.windows
    is_transposed = problem.direction is Direction.BACKWARD_DATA
    strides = [(1, 1)] if is_transposed else [(1, 1), (2, 2)]
    if problem.channels * problem.filters > 1 or problem.groups < FEWEST_GROUPS:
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
    ordinary = ordinary_of(Problem.of(op))
    assert ordinary
    to_weights = op.direction is Direction.BACKWARD_WEIGHTS
    plan = WindowPlan.dense(ordinary, direct_tiling(ordinary))
    plan.low = lowest_result(op)
    pixels = ordinary.positions if to_weights else prod(ordinary.grid)
    plan.row_block = ceil_div(PIXELS_PER_TASK, pixels)
    other = op.image if op.direction is Direction.BACKWARD_DATA else op.output
    arrays = map(address_of, (op.source, op.weights, op.bias, None, None, other))
    kernel = "planes gradient" if to_weights else "planes"
    return [WindowCall(machine.variant, kernel, vars(plan), *arrays)]
