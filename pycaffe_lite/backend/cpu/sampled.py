"""A 1 x 1 kernel with a stride: a pointwise convolution of a copy of the pixels that it meets."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import gemm, sweep
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows


def _unstrided(windows: Windows) -> Windows:
    return windows._replace(image=windows.grid, stride=(1,) * len(windows.stride))


def work(problem: Problem, machine: Machine) -> Work | None:
    if problem.windows.is_pointwise:
        return None
    smaller = problem._replace(windows=_unstrided(problem.windows))
    product = gemm.pointwise_work(smaller, machine)
    copying = Work(turned=problem.image_floats, calls=1)
    return product and product.plus(copying)


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    def copy(target: Tensor, source: Tensor | float) -> Call:
        return sweep.bind(ops.Map((target,), sweep.COPY, (source,)), machine)

    steps = (slice(None, None, stride) for stride in op.windows.stride)
    met = op.image[(slice(None), slice(None), *steps)]
    dense = Tensor.empty(met.shape, met.dtype)
    dense.memory.allocate(None)
    windows = _unstrided(op.windows)
    pointwise = ops.Convolve(op.direction, dense, op.weights, op.output, windows, 1, op.bias)
    product = gemm.bind_pointwise(pointwise, machine)
    if op.direction is not Direction.BACKWARD_DATA:
        return [copy(dense, met), *product]
    background = op.bias[:, None] if op.bias else 0.0
    return [*product, copy(op.image.grouped(1, 2), background), copy(met, dense)]
