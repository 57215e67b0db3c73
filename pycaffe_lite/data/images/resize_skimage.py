"""Resizes a picture as scikit-image 0.15 did for pycaffe: blur to shrink, and mirror the edges."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.data import _pictures
from pycaffe_lite.data.images.resize_opencv import for_kernels
from pycaffe_lite.ir.memory import Array

GAUSSIAN_SIGMAS = 4  # where SciPy cuts the bell off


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
    folded = indices.astype(np.intp) % max(2 * size - 2, 1)
    return np.asarray(np.minimum(folded, 2 * size - 2 - folded))


def _gaussian(sigma: float) -> Array:
    reach = int(GAUSSIAN_SIGMAS * sigma + 0.5)
    if not reach:
        return np.ones(1)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(bell / bell.sum())


def _sample_and_swap(picture: Array, positions: Array, order: int, sigma: float) -> Array:
    """Blurs and samples the first axis in one step, and swaps it with the second."""
    samples, shares = _taps(positions, order)
    blur = _gaussian(sigma)
    weights = np.zeros((len(positions), len(shares) + len(blur) - 1))
    for tap, share in enumerate(shares):
        weights[:, tap : tap + len(blur)] += share[:, None] * blur
    indices = samples[0][:, None] + (np.arange(weights.shape[1]) - len(blur) // 2)
    rows = np.ascontiguousarray(picture).reshape(len(picture), -1)
    mixed = np.zeros((len(positions), rows.shape[1]))
    _pictures.mix_rows(for_kernels(rows), _mirrored(indices, len(rows)), weights, mixed)
    return mixed.reshape(-1, *picture.shape[1:]).swapaxes(0, 1)


def resize(picture: Array, size: tuple[int, int], order: int) -> Array:
    """float64, from a picture of any type."""
    factors = np.divide(picture.shape[:2], size)
    sigmas = np.maximum((factors - 1) / 2, 0)
    positions = [
        (np.arange(n) + 0.5) * factor - 0.5 for n, factor in zip(size, factors, strict=True)
    ]
    if order <= 1:
        for along, sigma in zip(positions, sigmas, strict=True):
            picture = _sample_and_swap(picture, along, order, sigma)
        return picture

    from scipy import ndimage

    # Higher orders overshoot, and are held to the range of the whole blurred picture.
    result = ndimage.gaussian_filter(np.asarray(picture, np.float64), [*sigmas, 0], mode="mirror")
    low, high = result.min(), result.max()
    if order == 3:
        for along in positions:
            result = _sample_and_swap(result, along, order, sigma=0)
    else:
        grid = np.meshgrid(*positions, np.arange(picture.shape[2]), indexing="ij")
        result = ndimage.map_coordinates(result, grid, order=order, mode="mirror")
    return np.asarray(np.clip(result, low, high))
