"""Reads images bilinearly at points that a program computes, as warps and region layers do."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, floor, maximum, minimum, product, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.compute import ComputeLayer, Tensors

MAX_PIXELS_IN_FLOAT32 = 2**24  # beyond which it cannot count them


def _corner(
    x: Symbol,
    y: Symbol,
    picture: Symbol,
    gain: Symbol,
    right: Symbol,
    down: Symbol,
    height: Symbol,
    width: Symbol,
    pads: Symbol,
    from_below: Symbol,
) -> tuple[Symbol, ...]:
    """One of a point's four pixels: its place, its weight, and that weight's two slopes."""
    left, top = (where(from_below, -floor(-at) - 1, floor(at)) for at in (x, y))
    column = left + right
    row = top + down
    is_inside = (column >= 0) * (column < width) * (row >= 0) * (row < height)
    gain = gain * where(pads, is_inside, 1)
    across = where(right, x - left, 1 - (x - left))
    along = where(down, y - top, 1 - (y - top))
    place = (picture * height + clamped(row, height)) * width + clamped(column, width)
    slopes = gain * along * (2 * right - 1), gain * across * (2 * down - 1)
    return place, gain * across * along, *slopes


def clamped(position: Symbol, size: Symbol) -> Symbol:
    return minimum(maximum(position, 0), size - 1)


def _weighted(value: Symbol, weight: Symbol) -> Symbol:
    return where(weight, value * weight, 0)


class Sampler:
    """The caller fills `x`, `y`, `picture` and `gain`, each of the shape (N, h, w, 1).

    A neighbour outside the image is 0 if it `pads`, and else the nearest pixel.
    """

    def __init__(self, layer: ComputeLayer, image: Shape, points: Shape, pads: bool) -> None:
        pictures, self._channels, height, width = image
        pixels = pictures * height * width
        is_countable = layer.blobs.dtype.itemsize > 4 or pixels <= MAX_PIXELS_IN_FLOAT32
        require(is_countable, f"in float32 it takes {MAX_PIXELS_IN_FLOAT32:,} pixels at most")
        self._layer = layer
        self._settings = height, width, float(pads)
        self._table_shape = pictures, height, width, self._channels
        self._points = points
        self.x, self.y, self.picture, self.gain = map(self._each, ("x", "y", "picture", "gain"))
        self._rows = layer.scratch("rows", (*points, self._channels))

    def _each(self, name: str) -> Tensor:
        return self._layer.scratch(name, (*self._points, 1))

    def _corners(self, program: Program, from_below: bool = False) -> Iterator[Tensors]:
        results = tuple(map(self._each, ("place", "weight", "slope x", "slope y")))
        for corner in itertools.product((0.0, 1.0), repeat=2):
            point = self.x, self.y, self.picture, self.gain
            program.map(results, _corner, *point, *corner, *self._settings, float(from_below))
            yield results

    def _move(self, table: Tensor, places: Tensor, adds: bool = False) -> ops.Gather:
        parts = table.grouped(0, 3), places.grouped(), self._rows.grouped(0, 3)
        return ops.Gather(*parts, "add" if adds else "take")

    def describe_forward(self, program: Program, image: Tensor, result: Tensor) -> None:
        """`result` is (N, C, h, w)."""
        table = self._layer.scratch("table", self._table_shape)
        total = self._layer.scratch("total", self._rows.shape)
        program.copy(table, _channels_last(image))
        program.copy(total, 0.0)
        for places, weight, *_ in self._corners(program):
            program.add(self._move(table, places))
            program.map(total, lambda t, x, w: t + _weighted(x, w), total, self._rows, weight)
        program.copy(result, total.transpose(0, 3, 1, 2))

    def describe_backward(self, program: Program, dx: Tensor, dy: Tensor) -> None:
        table = self._layer.scratch("table diff", self._table_shape)
        program.copy(table, 0.0)
        for places, weight, *_ in self._corners(program):
            program.map(self._rows, _weighted, _channels_last(dy), weight)
            program.add(self._move(table, places, adds=True))
        program.copy(dx, table.transpose(0, 3, 1, 2))

    def describe_points_backward(
        self, program: Program, dpoints: Tensor, dy: Tensor, is_centred: bool
    ) -> None:
        """Into (N, 2, h, w). At a whole position, a centred slope is the mean of both sides'."""
        table = self._layer.scratch("table", self._table_shape)
        dot = self._each("dot")
        sides = [False, True][: 1 + is_centred]
        program.copy(dpoints, 0.0)
        for from_below in sides:
            for places, _, *slopes in self._corners(program, from_below):
                program.add(self._move(table, places))
                program.sum(dot, product, self._rows, _channels_last(dy))
                for axis, slope in enumerate(slopes):
                    total = dpoints[:, axis, :, :, None]
                    terms = total, dot, slope, 1 / len(sides)
                    program.map(total, lambda t, dot, s, k: t + _weighted(dot, s) * k, *terms)


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 2, 3, 1)
