"""Which old samples make each new one, along an axis of an image that is resized."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape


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


Sampling = Callable[[int, Shape, Shape], Taps]
"""From the axis (0 is the height), and the old and the new (height, width)."""


def nearest(axis: int, old: Shape, new: Shape) -> Taps:
    """The pixel in which the new one's first corner lies."""
    indices = np.arange(new[axis])[None] * old[axis] // new[axis]
    return Taps(indices, np.ones(indices.shape))


def aligned_bilinear(axis: int, old: Shape, new: Shape) -> Taps:
    """The first and the last pixels keep their values, as with align_corners elsewhere."""
    return Taps.linear(np.linspace(0, old[axis] - 1, new[axis]), old[axis])


class Side(NamedTuple):
    """A new height or width: (old - less) // over * times + plus."""

    times: float = 0
    plus: int = 0
    over: int = 1
    less: int = 0

    def of(self, old: int) -> int:
        steps = (old - self.less) // self.over
        if isinstance(self.times, float):  # the forks multiply in float32, and cut the fraction off
            return int(np.float32(steps) * np.float32(self.times)) + self.plus
        return steps * self.times + self.plus


def fixed_sides(size: Shape) -> tuple[Side, ...]:
    return tuple(Side(plus=side) for side in size)
