"""OpenCV's bilinear resize of 8-bit pictures, in its own fixed-point arithmetic."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.memory import Array

ONE = 2048


def _neighbours(old: int, new: int, pin_edges: bool) -> tuple[Array, Array]:
    """The two samples behind each new one, and their weights."""
    position = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    first = np.floor(position)
    share = position - first
    if pin_edges:
        share[(first < 0) | (first >= old - 1)] = 0
    indices = np.clip([first, first + 1], 0, old - 1).astype(np.intp)
    return indices, np.rint(np.array([1 - share, share]) * ONE).astype(np.int32)


def resize(picture: Array, height: int, width: int) -> Array:
    if picture.shape[:2] == (height, width):
        return picture
    columns, across = _neighbours(picture.shape[1], width, pin_edges=True)
    rows, down = _neighbours(picture.shape[0], height, pin_edges=False)
    total = np.int32(2)
    for indices, weights in zip(rows, down, strict=True):
        lines = picture[indices]
        wide = lines[:, columns[0]] * across[0, :, None] + lines[:, columns[1]] * across[1, :, None]
        total = total + ((weights[:, None, None] * (wide >> 4)) >> 16)
    return np.asarray(total >> 2, np.uint8)
