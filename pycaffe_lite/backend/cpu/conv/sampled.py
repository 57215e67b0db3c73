"""A 1 x 1 kernel with a stride: a pointwise convolution of a copy of the pixels that it meets."""

from __future__ import annotations

import dataclasses

from pycaffe_lite.backend.cpu import elementwise
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv import pointwise
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine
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
    product = pointwise.work(smaller, machine)
    copying = Work(transposed=problem.image_floats, calls=1)
    return product and product.plus(copying)


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    steps = (slice(None, None, stride) for stride in op.windows.stride)
    met = op.image[(slice(None), slice(None), *steps)]
    dense = Tensor.empty(met.shape, met.dtype)
    unstrided = dataclasses.replace(op, image=dense, windows=_unstrided(op.windows))
    product = pointwise.bind(unstrided, machine)
    if op.direction is not Direction.BACKWARD_DATA:
        return [elementwise.copy(dense, met, machine), *product]
    background = op.epilogue.bias[:, None] if op.epilogue.bias else 0.0
    fill = elementwise.copy(op.image.grouped(1, 2), background, machine)
    return [*product, fill, elementwise.copy(met, dense, machine)]
