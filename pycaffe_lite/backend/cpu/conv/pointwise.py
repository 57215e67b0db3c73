"""A 1 x 1 kernel with no stride, which makes the convolution a matrix product for each image."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu import gemm
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.gemm import DEPTH
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction


def work(problem: Problem, machine: Machine) -> Work | None:
    if not problem.windows.is_pointwise or problem.groups > 1:
        return None
    pixels = prod(problem.windows.image)
    streamed = beyond_l2(problem.image_floats + problem.output_floats, machine)
    if problem.direction is Direction.BACKWARD_WEIGHTS:
        m, n, k, batch = problem.filters, problem.channels, problem.positions, 1
    elif problem.direction is Direction.FORWARD:
        m, n, k, batch = problem.filters, pixels, problem.channels, problem.images
    else:
        m, n, k, batch = problem.channels, pixels, problem.filters, problem.images
    columns = batch * ceil_div(n, machine.lanes)
    panels = batch * ceil_div(n, machine.panel)
    return Work(
        products=max(m, 3) * k * max(columns, 1.25 * panels),
        vectors=columns * m * ceil_div(k, DEPTH) + panels * machine.tile_vectors * k,
        scalars=problem.image_floats,
        loops=ceil_div(m, machine.tile_rows) * panels * ceil_div(k, DEPTH),
        weights=problem.weight_floats,
        streamed=streamed,
    )


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    image = op.image.grouped(1, 2)
    output = op.output.grouped(1, 2)
    weights = op.weights.grouped(1)
    bias = op.epilogue.bias
    if op.direction is Direction.FORWARD:
        return [gemm.bind(machine, output, weights[None], image, bias, low=op.epilogue.low)]
    if op.direction is Direction.BACKWARD_DATA:
        return [gemm.bind(machine, image, weights.T[None], output, bias, low=op.epilogue.low)]
    return [gemm.bind(machine, weights[None], output, image.transpose(0, 2, 1), accumulate=True)]
