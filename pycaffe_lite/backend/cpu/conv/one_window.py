"""A kernel as large as its image, which makes the convolution a plain matrix product."""

from __future__ import annotations

from pycaffe_lite.backend.cpu import elementwise, matmul
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.fusion import as_maps
from pycaffe_lite.ir.ops import Direction


def work(problem: Problem, machine: Machine) -> Work | None:
    windows = problem.windows
    if windows.kernel != windows.image or any(windows.pad) or problem.groups > 1:
        return None
    results = problem.images * problem.filters
    return Work(
        products=results * ceil_div(problem.channels * windows.taps, machine.lanes),
        loops=results,
        weights=problem.weight_floats,
        streamed=beyond_l2(problem.weight_floats, machine),
    )


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    image, weights, output = (each.grouped(1) for each in (op.image, op.weights, op.output))
    if op.direction is Direction.FORWARD:
        return matmul.bind(ops.MatMul(output, image, weights.T, op.epilogue.bias), machine)
    if op.direction is Direction.BACKWARD_WEIGHTS:
        return matmul.bind(ops.MatMul(weights, output.T, image, accumulate=True), machine)
    calls = matmul.bind(ops.MatMul(image, output, weights), machine)
    return calls + [elementwise.bind(each, machine) for each in as_maps(op.epilogue, op.image)]
