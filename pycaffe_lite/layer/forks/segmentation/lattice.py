"""A Gaussian filter in many dimensions, on the permutohedral lattice (Adams, Baek, Davis, 2010)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycaffe_lite.ir.memory import Array


def _simplices(features: Array) -> tuple[Array, Array, Array]:
    """For each point: the first vertex of its simplex, its coordinates' ranks, and the weights of
    the vertices."""
    count, sides = len(features), features.shape[1] + 1
    steps = np.arange(1, sides)
    scaled = features * (sides * math.sqrt(2 / 3) / np.sqrt(steps * (steps + 1)))
    lifted = np.zeros((count, sides))
    lifted[:, :-1] = np.cumsum(scaled[:, ::-1], axis=1)[:, ::-1]
    lifted[:, 1:] -= steps * scaled
    nearest = np.rint(lifted / sides).astype(np.int64) * sides
    ranks = np.argsort(np.argsort(nearest - lifted, axis=1, kind="stable"), axis=1)
    ranks += nearest.sum(axis=1, keepdims=True) // sides
    turns = ranks // sides * sides
    ranks -= turns
    nearest -= turns
    parts = np.empty((count, sides))
    np.put_along_axis(parts, sides - 1 - ranks, (lifted - nearest) / sides, axis=1)
    weights = parts - np.roll(parts, 1, axis=1)
    weights[:, 0] += 1
    return nearest, ranks, weights


class Lattice:
    """Filters values (points, channels), and divides by its result on all ones."""

    def __init__(self, features: Array) -> None:
        from scipy import sparse

        nearest, ranks, weights = _simplices(features)
        count, sides = ranks.shape
        # A vertex goes by a random linear hash of its coordinates, so its neighbours lie at fixed
        # distances from it. Two of a million share one with a chance under 1e-7.
        factors = np.random.default_rng(0).integers(2**63, size=sides) | 1
        hashes = [(nearest + m - sides * (ranks >= sides - m)) @ factors for m in range(sides)]
        vertices, places = np.unique(np.stack(hashes, axis=1).ravel(), return_inverse=True)
        starts = np.arange(0, weights.size + 1, sides)
        self._read = sparse.csr_matrix((weights.ravel(), places, starts), (count, len(vertices)))
        self._blurs = []
        for step in (1 - sides * np.eye(sides, dtype=np.int64)) @ factors:
            found = np.searchsorted(vertices, vertices + step).clip(max=len(vertices) - 1)
            own = np.flatnonzero(vertices[found] == vertices + step)
            half = sparse.csr_matrix(
                (np.full(len(own), 0.5), (own, found[own])), [len(vertices)] * 2
            )
            self._blurs.append(half + half.T)
        self._totals = self._filtered(np.ones((count, 1)), self._blurs)

    def _filtered(self, values: Array, blurs: Sequence[Any]) -> Array:
        spread = self._read.T @ values
        for blur in blurs:
            spread += blur @ spread
        return np.asarray(self._read @ spread)

    def forward(self, values: Array) -> Array:
        return np.asarray(self._filtered(values, self._blurs) / self._totals)

    def backward(self, diffs: Array) -> Array:
        return self._filtered(diffs / self._totals, self._blurs[::-1])
