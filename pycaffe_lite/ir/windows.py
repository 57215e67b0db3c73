"""The geometry of a kernel that slides over an image."""

from __future__ import annotations

import functools
from math import prod
from typing import NamedTuple

from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.ir.tensor import Shape


class Windows(NamedTuple):
    """How a kernel slides over an image: one value for each spatial axis."""

    image: Shape
    kernel: Shape
    pad: Shape
    stride: Shape
    dilation: Shape

    @property
    def grid(self) -> Shape:
        return _grid_of(self)

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def is_pointwise(self) -> bool:
        return self.taps == 1 == prod(self.stride) and not any(self.pad)


@functools.lru_cache(maxsize=1024)
def _grid_of(windows: Windows) -> Shape:
    return tuple(
        (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
        for size, kernel, pad, stride, dilation in zip(*windows, strict=True)
    )


@functools.lru_cache(maxsize=1024)
def convolution_windows(given: Windows, is_transposed: bool) -> Windows:
    """Checks a kernel over a layer's input. A transposed one slides over the layer's result."""
    if not all(given.image):
        raise InvalidInputError(f"the bottom's spatial size {given.image} is empty")
    if not is_transposed:
        if min(given.grid, default=1) > 0:
            return given
        raise InvalidInputError(
            f"the kernel {given.kernel} at dilation {given.dilation} is larger than "
            f"the input {given.image} with pad {given.pad}"
        )
    result = tuple(
        stride * (size - 1) + dilation * (kernel - 1) + 1 - 2 * pad
        for size, kernel, pad, stride, dilation in zip(*given, strict=True)
    )
    if min(result, default=1) <= 0:
        raise InvalidInputError(f"pad {given.pad} leaves no output: {result}")
    return given._replace(image=result)


def pooling_grid(windows: Windows, rounds_up: bool) -> Shape:
    """Caffe's count of windows, of which the last may overhang the image."""
    if not all(windows.image):
        raise InvalidInputError(f"the bottom's height and width {windows.image} are empty")
    grid = []
    for size, kernel, pad, stride, _ in zip(*windows, strict=True):
        count = (size + 2 * pad - kernel + (stride - 1) * rounds_up) // stride + 1
        starts_past_the_image = (count - 1) * stride >= size + pad
        grid.append(count - (any(windows.pad) and starts_past_the_image))
    if min(grid) <= 0:
        complaint = f"the kernel {windows.kernel} is larger than the input {windows.image}"
        raise InvalidInputError(complaint)
    return tuple(grid)
