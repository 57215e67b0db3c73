"""OpenCV's bilinear resize. For 8-bit pictures it has a fixed-point arithmetic of its own."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import _pictures
from pycaffe_lite.errors import require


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
