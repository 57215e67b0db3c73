"""Exporters of the layers that pool regions."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.export.builder import DOUBLE, FLOAT, INT, Builder, Wire, Wires, exports
from pycaffe_lite.ir.formula import Symbol
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.forks.detection.region_pooling import (
    PSROIPooling,
    RegionPooling,
    ROIPooling,
    maximum_bins,
    mean_bins,
    padded,
)


def _divided(length: Symbol, bins: int) -> Symbol:
    """OpenVINO multiplies by the reciprocal, and that last bit can move an edge by a whole cell.

    The remainder, taken off by powers of two, is exact, and puts it right.
    """
    estimate = length / bins
    remainder = length
    for bit in reversed(range(bins.bit_length())):
        if bins >> bit & 1:
            remainder = remainder - estimate * 2**bit
    return estimate + remainder / bins


def _edges(onnx: Builder, layer: RegionPooling, x: Wires, axis: int) -> list[Wire]:
    """Where the bins start and stop along the image's axis 2 or 3. They vary along the same."""
    bins = layer.grid[axis - 2]
    index = np.arange(float(bins)).reshape(-1, *[1] * (3 - axis))
    regions = x[1].reshape(-1, 5, 1, 1)
    low = 4 - axis
    ends = [regions.cut(1, low, low + 1), regions.cut(1, low + 2, low + 3)]
    if layer.pad_ratio:
        ends = onnx.formula(padded, *ends, layer.pad_ratio)
    rule = maximum_bins if layer.takes_maximum else mean_bins
    size = x[0].sizes(axis, axis + 1).cast(FLOAT)
    edges = onnx.formula(
        lambda low, high, index, scale: rule(low, high, index, bins, scale, _divided),
        *ends,
        index,
        layer.scale,
    )
    return [onnx("Min", onnx("Relu", edge), size).cast(INT) for edge in edges]


def _with_doubled_windows(onnx: Builder, table: Wire, axis: int, size: int) -> tuple[Wire, int]:
    """The maxima over 1, 2, 4, ... cells from each cell on, one after the other along `axis`."""
    levels = [table]
    while (window := 2 ** (len(levels) - 1)) * 2 < size:
        later = onnx(
            "Gather", levels[-1], np.minimum(np.arange(size) + window, size - 1), axis=axis
        )
        levels.append(onnx("Max", levels[-1], later))
    return onnx("Concat", *levels, axis=axis), len(levels)


def _covering(onnx: Builder, start: Wire, stop: Wire, size: int, levels: int) -> list[Wire]:
    """The places in such a table of two windows that together are the bin."""
    level_of = np.log2(np.maximum(np.arange(size + 1), 1)).astype(int).clip(max=levels - 1)
    first = onnx("Gather", level_of * size, stop - start)
    window = onnx("Gather", 2**level_of, stop - start)
    return [first + onnx("Min", start, size - 1), first + onnx("Max", stop - window, 0)]


@exports(ROIPooling)
def _roi_pooling(onnx: Builder, layer: ROIPooling, x: Wires, shapes: Shapes) -> Wire:
    """OpenCV has no MaxRoiPool. With a known size, a bin is four look-ups in a table of maxima."""
    if onnx.dynamic_size:
        regions = x[1].reshape(-1, 5)
        if layer.pad_ratio:
            ends = onnx.formula(padded, regions.cut(1, 1, 3), regions.cut(1, 3), layer.pad_ratio)
            regions = onnx("Concat", regions.cut(1, 0, 1), *ends, axis=1)
        return onnx("MaxRoiPool", x[0], regions, pooled_shape=layer.grid, spatial_scale=layer.scale)
    _, channels, height, width = shapes[0]
    table = onnx("Transpose", x[0], perm=[0, 2, 3, 1])
    table, across = _with_doubled_windows(onnx, table, 2, width)
    table, down = _with_doubled_windows(onnx, table, 1, height)
    top, bottom = _edges(onnx, layer, x, 2)
    left, right = _edges(onnx, layer, x, 3)
    first_row = x[1].reshape(-1, 5, 1, 1).cut(1, 0, 1).cast(INT) * (down * height)
    rows = _covering(onnx, top, bottom, height, down)
    columns = _covering(onnx, left, right, width, across)
    cells = table.reshape(-1, channels)
    corners = [
        onnx("Gather", cells, ((first_row + row) * (across * width) + column).reshape(-1))
        for row in rows
        for column in columns
    ]
    is_empty = ((bottom - top) * (right - left)).cast(FLOAT).reshape(-1, 1) < 1.0
    pooled = onnx("Where", is_empty, 0.0, functools.reduce(functools.partial(onnx, "Max"), corners))
    return onnx("Transpose", pooled.reshape(-1, *layer.grid, channels), perm=[0, 3, 1, 2])


@exports(PSROIPooling)
def _psroi_pooling(onnx: Builder, layer: PSROIPooling, x: Wires, shapes: Shapes) -> Wire:
    """A bin's sum is four look-ups in a table of running sums, which needs double precision."""
    bins = layer.grid[0]
    channels = shapes[0][1]
    regions = x[1].reshape(-1, 5, 1, 1)
    table = onnx("Pad", x[0], [0, 0, 1, 1, 0, 0, 0, 0]).cast(DOUBLE)
    table = onnx("CumSum", onnx("CumSum", table, 2), 3)
    top, bottom = _edges(onnx, layer, x, 2)
    left, right = _edges(onnx, layer, x, 3)
    plane = regions.cut(1, 0, 1).cast(INT) * channels + np.arange(channels).reshape(-1, bins, bins)

    def corner(row: Wire, column: Wire) -> Wire:
        return onnx(
            "Gather", table.reshape(-1), (plane * table.sizes(2, 3) + row) * table.sizes(3) + column
        )

    total = corner(bottom, right) - corner(top, right) - (corner(bottom, left) - corner(top, left))
    return total.cast(FLOAT) / onnx("Max", ((bottom - top) * (right - left)).cast(FLOAT), 1.0)
