"""A kernel as large as its image, which makes the convolution a plain matrix product."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import matmul, sweep
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import trace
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
        return matmul.bind(ops.MatMul(output, image, weights.T, op.bias), machine)
    if op.direction is Direction.BACKWARD_WEIGHTS:
        return matmul.bind(ops.MatMul(weights, output.T, image, accumulate=True), machine)
    calls = matmul.bind(ops.MatMul(image, output, weights), machine)
    if op.bias is not None:
        planes = op.image.grouped(1, 2)
        add_bias = ops.Map((planes,), trace(lambda y, b: y + b, 2), (planes, op.bias[:, None]))
        calls.append(sweep.bind(add_bias, machine))
    return calls
