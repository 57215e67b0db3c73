"""Where a layer puts its bottom's pixels, which is what lines a crop up with its picture."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.ir.windows import Windows


class CoordinateMap(NamedTuple):
    """The coordinate x of the `bottoms` is the top's scale * x + shift, on the axes after `axis`.

    The scale and the shift have one value, or one for each of those axes.
    """

    axis: int | None
    scale: Any
    shift: Any
    bottoms: slice = slice(1)


KEPT = CoordinateMap(None, 1, 0, slice(None))
FIRST_KEPT = CoordinateMap(None, 1, 0)


def kept_unless_spatial(axis: int) -> CoordinateMap | None:
    """For a layer that moves values along this axis only."""
    return KEPT if axis in (0, 1) or axis < -2 else None


def of_windows(axis: int, windows: Windows, is_transposed: bool = False) -> CoordinateMap:
    """A result lies at the centre of its window."""
    stride = np.array(windows.stride)
    centre = np.subtract(windows.kernel, 1) * windows.dilation / 2 - windows.pad
    if is_transposed:
        return CoordinateMap(axis, stride, centre)
    return CoordinateMap(axis, 1 / stride, -centre / stride)


def of_repeats(counts: tuple[int, ...]) -> CoordinateMap:
    """Each pixel becomes a block of this size."""
    return CoordinateMap(1, np.array(counts), np.subtract(counts, 1) / 2)
