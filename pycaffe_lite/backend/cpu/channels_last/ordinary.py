"""A convolution as the channels-last kernels see it.

A transposed one is an ordinary one for each phase of its stride: output q * stride + r - crop is
phase r at window q. All phases read the same windows, so nothing is scattered.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from pycaffe_lite.backend.cpu.machine import ceil_div
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import Windows

MOST_PHASES = 64
MOST_TAPS = 4096  # beyond this, a window's row outgrows the scratch


class Ordinary(NamedTuple):
    """For one group, it reads `channels` and writes `filters`."""

    windows: Windows
    images: int
    groups: int
    channels: int
    filters: int
    grid: Shape
    output: Shape
    phases: Shape
    crop: Shape
    stored_kernel: Shape
    is_transposed: bool

    @property
    def positions(self) -> int:
        """The windows in the whole batch."""
        return self.images * prod(self.grid)

    @property
    def is_pointwise(self) -> bool:
        return self.windows.is_pointwise and self.grid == self.windows.image

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.channels == self.filters == 1 and not self.is_transposed

    @property
    def has_zero_taps(self) -> bool:
        """Whether zeros fill up the shorter phases."""
        return self.windows.taps * prod(self.phases) > prod(self.stored_kernel)

    @property
    def pixel_floats(self) -> int:
        """Of the input and the output together."""
        per_image = self.channels * prod(self.windows.image) + self.filters * prod(self.output)
        return self.images * self.groups * per_image


def ordinary_of(problem: Problem) -> Ordinary | None:
    """None if the kernels cannot take it."""
    windows, images, groups, channels, filters, direction = problem
    axes = len(windows.image)
    if not 1 <= axes <= 3 or windows.taps > MOST_TAPS:
        return None
    ones = (1,) * axes
    if direction is not Direction.BACKWARD_DATA:
        grid = windows.grid
        geometry = grid, grid, ones, (0,) * axes, windows.kernel
        return Ordinary(windows, images, groups, channels, filters, *geometry, False)
    if prod(windows.stride) > MOST_PHASES:
        return None
    per_axis = []
    for size, kernel, pad, stride, dilation in zip(*windows, strict=True):
        if stride > 1 and dilation > 1 and kernel > 1:
            return None
        taps = ceil_div(kernel, stride)
        skipped, crop = divmod(pad, stride)  # windows that fall wholly in the padding
        per_axis.append(
            (taps, (taps - 1) * dilation - skipped, crop, ceil_div(size + crop, stride))
        )
    kernels, pads, crops, grid = zip(*per_axis, strict=True)
    reversed_windows = Windows(windows.grid, kernels, pads, ones, windows.dilation)
    geometry = grid, windows.image, windows.stride, crops, windows.kernel
    return Ordinary(reversed_windows, images, groups, filters, channels, *geometry, True)
