"""Linear maps of images that treat the rows and the columns apart, as most resizing does."""

from __future__ import annotations

import functools
from math import prod
from typing import NamedTuple

from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.formula import Symbol, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.resampling import Taps
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size


class _Stage(NamedTuple):
    """Along the middle one of three axes."""

    old: Tensor
    indices: Tensor
    weights: Tensor
    taken: Tensor
    new: Tensor


class Resampler:
    """For (N, C, H, W). Its scratch is kept under `name` in a layer."""

    def __init__(self, layer: ComputeLayer, form: forms.Resize, name: str = "") -> None:
        self._scratch = layer._scratch  # not the layer, whose program holds this
        self._form = form
        self._name = name

    def _stage(self, axis: int, taps: Taps, old: Tensor, new: Tensor) -> _Stage:
        indices, weights = taps
        shape = old.shape[0], *indices.shape, old.shape[2]
        taken = self._scratch.tensor(f"{self._name} taps {axis}", shape, old.dtype)
        constants = (Tensor.holding(each, old.dtype) for each in (indices.ravel(), weights))
        flat, factors = constants
        return _Stage(old, flat, factors[:, :, None], taken, new[:, None])

    def _stages(self, x: Tensor, y: Tensor) -> list[_Stage]:
        planes = prod(x.shape[:-2])
        height, width = x.shape[-2:]
        new_width = y.shape[-1]
        wide = self._scratch.tensor(f"{self._name} wide", (planes, height, new_width), x.dtype)
        lines = planes * height
        rows, columns = self._form.taps(x.shape, y.shape)
        return [
            self._stage(1, columns, x.reshape(lines, width, 1), wide.reshape(lines, new_width, 1)),
            self._stage(0, rows, wide, y.reshape(planes, *y.shape[-2:])),
        ]

    def describe_forward(self, program: Program, x: Tensor, y: Tensor) -> None:
        rows, columns = self._form.taps(x.shape, y.shape)
        program.add(ops.Resample(x, y, rows, columns, functools.partial(self._passes, x, y)))

    def _passes(self, x: Tensor, y: Tensor) -> list[ops.Op]:
        program = Program()
        for stage in self._stages(x, y):
            program.add(ops.Gather(stage.old, stage.indices, stage.taken.grouped(1, 3)))
            program.sum(stage.new, _weighted, stage.taken, stage.weights)
        return program.ops

    def describe_backward(self, program: Program, dx: Tensor, dy: Tensor) -> None:
        for stage in reversed(self._stages(dx, dy)):
            program.map(stage.taken, _weighted, stage.new, stage.weights)
            program.copy(stage.old, 0.0)
            program.add(ops.Gather(stage.old, stage.indices, stage.taken.grouped(1, 3), "add"))


def _weighted(x: Symbol, weight: Symbol) -> Symbol:
    """A NaN that has no weight does no harm."""
    return where(weight, x * weight, 0)


class ResamplingLayer(ComputeLayer):
    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def resized(self, bottom: Shapes, form: forms.Resize) -> Shapes:
        """For `resolve` to return."""
        for shape in bottom[:1] if form.sides else bottom:
            image_size(shape)
        self.resize = form
        return form.result_shapes(bottom)

    def form(self) -> forms.Form:
        return self.resize

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        Resampler(self, self.resize).describe_forward(program, bottom[0], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        Resampler(self, self.resize).describe_backward(program, bottom[0].diff, top[0].diff)
