"""Linear maps of images that treat the rows and the columns apart, as most resizing does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, where
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size


class Taps(NamedTuple):
    """Both are (taps, new size): the old samples behind each new one, and their weights."""

    indices: Array
    weights: Array

    @classmethod
    def within(cls, indices: Array, weights: Array, size: int) -> Taps:
        """Samples outside the image count as 0."""
        is_inside = (indices >= 0) & (indices < size)
        return cls(indices.clip(0, size - 1), weights * is_inside)

    @classmethod
    def linear(cls, positions: Array, size: int) -> Taps:
        before = np.floor(positions)
        share = positions - before
        return cls.within(np.stack([before, before + 1]), np.stack([1 - share, share]), size)

    @classmethod
    def around(
        cls, positions: Array, size: int, reach: float, weigh: Callable[[Array], Array]
    ) -> Taps:
        """Weighted by distance, over the weights' sum inside the image."""
        steps = np.arange(1 - math.ceil(reach), math.ceil(reach) + 1)[:, None]
        indices = np.floor(positions) + steps
        taps = cls.within(indices, weigh(np.abs(indices - positions)), size)
        totals = taps.weights.sum(axis=0)
        return cls(taps.indices, taps.weights / np.where(totals, totals, 1))


class _Stage(NamedTuple):
    """Along the middle one of three axes."""

    old: Tensor
    indices: Tensor
    weights: Tensor
    taken: Tensor
    new: Tensor


class Resampler:
    """For dense (..., H, W). Its scratch is kept under `name` in a layer."""

    def __init__(self, layer: ComputeLayer, name: str, rows: Taps, columns: Taps) -> None:
        self._layer = layer
        self._name = name
        self._taps = rows, columns

    def _stage(self, axis: int, old: Tensor, new: Tensor) -> _Stage:
        indices, weights = self._taps[axis]
        shape = old.shape[0], *indices.shape, old.shape[2]
        taken = self._layer.scratch(f"{self._name} taps {axis}", shape)
        constants = (Tensor.holding(each, old.dtype) for each in (indices.ravel(), weights))
        flat, factors = constants
        return _Stage(old, flat, factors[:, :, None], taken, new[:, None])

    def _stages(self, x: Tensor, y: Tensor) -> list[_Stage]:
        planes = prod(x.shape[:-2])
        height, width = x.shape[-2:]
        new_width = y.shape[-1]
        wide = self._layer.scratch(f"{self._name} wide", (planes, height, new_width))
        lines = planes * height
        return [
            self._stage(1, x.reshape(lines, width, 1), wide.reshape(lines, new_width, 1)),
            self._stage(0, wide, y.reshape(planes, *y.shape[-2:])),
        ]

    def describe_forward(self, program: Program, x: Tensor, y: Tensor) -> None:
        for stage in self._stages(x, y):
            program.add(ops.Gather(stage.old, stage.indices, stage.taken.grouped(1, 3)))
            program.sum(stage.new, _weighted, stage.taken, stage.weights)

    def describe_backward(self, program: Program, dx: Tensor, dy: Tensor) -> None:
        for stage in reversed(self._stages(dx, dy)):
            program.map(stage.taken, _weighted, stage.new, stage.weights)
            program.copy(stage.old, 0.0)
            program.add(ops.Gather(stage.old, stage.indices, stage.taken.grouped(1, 3), "add"))


def _weighted(x: Symbol, weight: Symbol) -> Symbol:
    """A NaN that has no weight does no harm."""
    return where(weight, x * weight, 0)


class ResamplingLayer(ComputeLayer):
    """Gives bottom 0 the height and width `size`, which `resolve` sets."""

    size: Shape

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def taps(self, axis: int, old: Shape) -> Taps:
        """Axis 0 is the height."""
        raise NotImplementedError

    def resized(self, shape: Shape, size: Sequence[int]) -> Shapes:
        self.size = tuple(size)
        old = image_size(shape)
        require(min(*old, *size) > 0, f"the size {old} cannot be resized to {self.size}")
        return [shape[:2] + self.size]

    def resampler(self, x: Tensor, name: str = "") -> Resampler:
        return Resampler(self, name, *(self.taps(axis, x.shape[2:]) for axis in (0, 1)))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        self.resampler(bottom[0]).describe_forward(program, bottom[0], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        self.resampler(bottom[0].diff).describe_backward(program, bottom[0].diff, top[0].diff)
