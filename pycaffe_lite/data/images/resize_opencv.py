"""OpenCV's resize. For 8-bit pictures the bilinear one has a fixed-point arithmetic of its own."""

from __future__ import annotations

import functools
import math

import numpy as np

from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import _pictures
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array


def for_kernels(picture: Array) -> Array:
    """As uint8, float32 or float64, and aligned."""
    if picture.dtype == np.uint8:
        return picture
    is_wide = np.promote_types(picture.dtype, np.float32).itemsize > 4
    picture = np.asarray(picture, np.float64 if is_wide else np.float32)
    return picture if picture.flags.aligned else picture.copy()


def resize(picture: Array, height: int, width: int, zoom: float | None = None) -> Array:
    old_height, old_width, channels = picture.shape
    if (old_height, old_width) == (height, width):
        return picture
    require(picture.size and height > 0 and width > 0, "a picture cannot be empty")
    picture = for_kernels(picture)
    resized = np.empty(checked_shape((height, width, channels)), picture.dtype)
    is_halved = picture.shape == (2 * height, 2 * width, 3) and zoom in (None, 0.5)
    if is_halved and picture.dtype == np.uint8 and picture.flags.c_contiguous:
        _pictures.halve(picture, resized)
        return resized
    partial_type = np.int16 if picture.dtype == np.uint8 else picture.dtype
    two_rows = np.empty((2, width * channels), partial_type)
    row_step = 1 / (zoom or height / old_height)
    column_step = 1 / (zoom or width / old_width)
    _pictures.bilinear(picture, resized, two_rows, row_step, column_step)
    return resized


def _area_taps(old: int, new: int, shrinks: bool) -> tuple[Array, Array]:
    """Unless both axes shrink, OpenCV blends only the two pixels that a new one straddles."""
    zoom = new / old
    step = 1 / zoom
    starts = np.arange(new)[:, None] * step
    indices = np.floor(starts) + np.arange(math.ceil(step) + 1 if shrinks else 2)
    if shrinks:
        covered = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
        return indices, covered.clip(0) / step
    ends = np.arange(1, new + 1)[:, None]
    second = (ends - indices[:, 1:] * zoom).astype(np.float32).clip(0) % 1
    return indices, np.hstack([1 - second, second])


def _cubic(x: Array) -> Array:
    near, far = x * x * (1.25 * x - 2.25) + 1, -0.75 * (x - 1) * (x - 2) ** 2
    return np.asarray(np.where(x <= 1, near, far))


@functools.lru_cache(maxsize=256)
def _taps(method: str, old: int, new: int, shrinks: bool) -> tuple[Array, Array]:
    if method == "AREA":
        indices, weights = _area_taps(old, new, shrinks)
    else:
        reach = 2 if method == "CUBIC" else 4
        positions = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
        indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
        far = np.abs(indices - positions)
        weights = _cubic(far) if method == "CUBIC" else np.sinc(far) * np.sinc(far / reach)
        weights /= weights.sum(axis=1, keepdims=True)
    return indices.clip(0, old - 1).astype(np.intp), weights.astype(np.float32)


def resize_by(method: str, picture: Array, height: int, width: int) -> Array:
    """NEAREST, or of bytes LINEAR, AREA, CUBIC or LANCZOS4. The last three may differ by 1."""
    sizes = list(zip(picture.shape[:2], (height, width), strict=True))
    if method == "LINEAR" or picture.shape[:2] == (height, width):
        return resize(picture, height, width)
    require(picture.size and height > 0 and width > 0, "a picture cannot be empty")
    shape = checked_shape((height, width, picture.shape[2]))
    if method == "NEAREST":
        rows, columns = ((np.arange(new) * (1 / (new / old))).astype(int) for old, new in sizes)
        return np.asarray(picture.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))
    shrinks = all(old >= new for old, new in sizes)
    down, across = (_taps(method, *pair, shrinks) for pair in sizes)
    resized = np.empty(shape, np.uint8)
    _pictures.resample(np.ascontiguousarray(picture), *down, *across, resized)
    return resized
