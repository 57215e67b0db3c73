"""OpenCV's bilinear resize. For 8-bit pictures it has a fixed-point arithmetic of its own."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.memory import Array

ONE = 2048


def _neighbours(old: int, new: int, zoom: float | None, pin_edges: bool) -> tuple[Array, Array]:
    """The two samples behind each new one, and their weights."""
    position = ((np.arange(new) + 0.5) * (1 / (zoom or new / old)) - 0.5).astype(np.float32)
    first = np.floor(position)
    share = position - first
    if pin_edges:
        share[(first < 0) | (first >= old - 1)] = 0
    indices = np.clip([first, first + 1], 0, old - 1).astype(np.intp)
    return indices, np.array([1 - share, share])


def resize(picture: Array, height: int, width: int, zoom: float | None = None) -> Array:
    if picture.shape[:2] == (height, width):
        return picture
    columns, across = _neighbours(picture.shape[1], width, zoom, pin_edges=True)
    rows, down = _neighbours(picture.shape[0], height, zoom, pin_edges=False)
    is_fixed_point = picture.dtype == np.uint8
    if is_fixed_point:
        across, down = (np.rint(weights * ONE).astype(np.int32) for weights in (across, down))
    parts = []
    for indices, weights in zip(rows, down[:, :, None, None], strict=True):
        lines = picture[indices]
        wide = lines[:, columns[0]] * across[0, :, None] + lines[:, columns[1]] * across[1, :, None]
        parts.append((weights * (wide >> 4)) >> 16 if is_fixed_point else weights * wide)
    total: Array = parts[0] + parts[1]
    return ((total + 2) >> 2).astype(np.uint8) if is_fixed_point else total
