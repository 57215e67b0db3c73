"""How Winograd's tiles cover a convolution. pyx/simd/channels_last/slices.h explains slices."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.machine import ceil_div
from pycaffe_lite.ir.tensor import Shape


class TileShape(NamedTuple):
    points: int
    """Along a transformed axis."""
    is_square: bool


TILE_SHAPES = {
    "winograd4": TileShape(4, is_square=True),
    "winograd6": TileShape(6, is_square=True),
    "winograd_line": TileShape(6, is_square=False),
}


class Tiling(NamedTuple):
    """A direct convolution is the case of one point, where a tile is a window."""

    points: Shape
    slices: Shape
    slice_taps: int
    tiles: int
    """In one image."""

    @property
    def products(self) -> int:
        """For one image, channel and filter."""
        return self.tiles * prod(self.points) * prod(self.slices)


def direct_tiling(ordinary: Ordinary) -> Tiling:
    kernel = ordinary.windows.kernel
    return Tiling((1,) * len(kernel), kernel, 1, prod(ordinary.grid))


def winograd_tiling(ordinary: Ordinary, shape: TileShape) -> Tiling | None:
    """The one with the fewest products, if it has fewer than a direct convolution."""
    windows = ordinary.windows
    count = len(windows.kernel)
    lengths = {
        axis: ceil_div(windows.kernel[axis], windows.stride[axis])
        for axis in range(max(count - 2, 0), count)
        if windows.kernel[axis] > windows.stride[axis] and ordinary.grid[axis] > 1
    }
    if len(lengths) < 1 + shape.is_square:
        return None
    axes = list(lengths)
    if not shape.is_square:
        if len(lengths) == 2 and len(set(lengths.values())) == 1:
            return None  # a square does better
        axes = [max(reversed(axes), key=lengths.__getitem__)]
    longest = max(lengths[axis] for axis in axes)
    choices = [longest] if longest <= 3 else range(2, longest + 1)
    tilings = [
        _tiling(ordinary, shape.points, axes, taps) for taps in choices if taps < shape.points
    ]
    best = min(tilings, key=lambda tiling: tiling.products)
    return best if best.products < direct_tiling(ordinary).products else None


def _tiling(ordinary: Ordinary, points: int, axes: list[int], taps: int) -> Tiling:
    windows = ordinary.windows
    all_points = [1] * len(windows.kernel)
    slices = list(windows.kernel)
    tiles = list(ordinary.grid)
    for axis in axes:
        stride = windows.stride[axis]
        dilation = windows.dilation[axis]
        whole_runs, rest = divmod(windows.kernel[axis], taps * stride)
        all_points[axis] = points
        slices[axis] = whole_runs * stride + min(rest, stride)
        tiles[axis] = dilation * ceil_div(ordinary.grid[axis], dilation * (points - taps + 1))
    return Tiling(tuple(all_points), tuple(slices), taps, prod(tiles))
