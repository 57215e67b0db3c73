"""Resizes a picture as scikit-image 0.15 did for pycaffe: blur to shrink, and mirror the edges."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.memory import Array


def _taps(positions: Array, order: int) -> tuple[Array, Array]:
    """The samples that each position mixes, and their weights."""
    base = np.floor(positions)
    t = positions - base
    if order == 0:
        return np.floor(positions + 0.5)[None], np.ones((1, len(t)))
    if order == 1:
        return base + [[0], [1]], np.array([1 - t, t])  # noqa: RUF005
    catmull_rom = np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) / 2
    return base + np.arange(-1, 3)[:, None], catmull_rom @ t ** np.arange(4)[:, None]


def _mirrored(indices: Array, size: int) -> Array:
    folded = indices.astype(int) % max(2 * size - 2, 1)
    return np.asarray(np.minimum(folded, 2 * size - 2 - folded))


def resize(picture: Array, size: tuple[int, int], order: int) -> Array:
    from scipy import ndimage

    factors = np.divide(picture.shape[:2], size)
    result = ndimage.gaussian_filter(picture, [*np.maximum((factors - 1) / 2, 0), 0], mode="mirror")
    low, high = result.min(), result.max()
    positions = [
        (np.arange(n) + 0.5) * factor - 0.5 for n, factor in zip(size, factors, strict=True)
    ]
    if order in (0, 1, 3):
        for along in positions:  # each round resizes the first axis and swaps it with the second
            indices, weights = _taps(along, order)
            result = np.einsum("tn,tnwc->wnc", weights, result[_mirrored(indices, len(result))])
    else:
        grid = np.meshgrid(*positions, np.arange(picture.shape[2]), indexing="ij")
        result = ndimage.map_coordinates(result, grid, order=order, mode="mirror")
    return np.asarray(np.clip(result, low, high))
