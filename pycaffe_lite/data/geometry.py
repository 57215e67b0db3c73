"""Boxes are rows of (x1, y1, x2, y2). A side is the difference of its ends, plus `extra`."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.ir.memory import Array


def areas(boxes: Array, extra: float = 0) -> Array:
    """0 for a box that is turned inside out."""
    width, height = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    return np.where((width < 0) | (height < 0), 0, (width + extra) * (height + extra))


def intersections(first: Array, second: Array, extra: float = 0) -> Array:
    """The area that each of the first shares with each of the second."""

    def shared(axis: int) -> Array:
        far = np.minimum(first[:, axis + 2, None], second[:, axis + 2])
        side = far - np.maximum(first[:, axis, None], second[:, axis])
        return np.where(side < 0, 0, side + extra)

    return np.asarray(shared(0) * shared(1))


def ratio(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=part > 0))


def overlaps(first: Array, second: Array, extra: float = 0) -> Array:
    """As `intersections`, over the unions."""
    shared = intersections(first, second, extra)
    return ratio(shared, areas(first, extra)[:, None] + areas(second, extra) - shared)


def seen_from(window: Array, boxes: Array) -> Array:
    """In the window's units."""
    return np.asarray((boxes - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2))
