"""batch_sampler: tries random windows, and picks one that meets its sampler's constraint."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data.geometry import areas, intersections, ratio
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import caffe_pb2

MEASURES = "jaccard_overlap", "sample_coverage", "object_coverage"
MAX_TRIES = 100_000


def _constraint(constraint: caffe_pb2.SampleConstraint) -> tuple[float, float, float]:
    """A measure and its bounds. As in the fork, only the first kind that is given counts."""
    given = {field.name: value for field, value in constraint.ListFields()}
    for index, name in enumerate(MEASURES):
        if given.keys() & {f"min_{name}", f"max_{name}"}:
            return index, given.get(f"min_{name}", -math.inf), given.get(f"max_{name}", math.inf)
    return -1, 0, 0


def _row(sampler: caffe_pb2.BatchSampler) -> tuple[float, ...]:
    shape = sampler.sampler
    require(0 < shape.min_scale <= shape.max_scale <= 1, "a sampler's scales must be in (0, 1]")
    ratios = shape.min_aspect_ratio, shape.max_aspect_ratio
    require(0 < ratios[0] <= ratios[1] < math.inf, "a sampler's aspect ratios are out of order")
    most = sampler.max_sample if sampler.HasField("max_sample") else math.inf
    return shape.min_scale, shape.max_scale, *ratios, *_constraint(sampler.sample_constraint), most


class Samplers:
    """All tries of all samplers are made at once, with a column for each."""

    def __init__(self, given: Iterable[caffe_pb2.BatchSampler]) -> None:
        samplers = [sampler for sampler in given if sampler.use_original_image]
        tries = np.array([sampler.max_trials for sampler in samplers], int)
        require(tries.sum() <= MAX_TRIES, f"the samplers may make {MAX_TRIES:,} tries in all")
        columns = np.repeat(np.reshape(list(map(_row, samplers)), (-1, 8)), tries, axis=0).T
        self._scales, self._ratios = columns[:2], columns[2:4]
        self._measures, self._lows, self._highs, self._most = columns[4:]
        self._firsts = np.repeat(np.cumsum(tries) - tries, tries)

    def _windows(self, random: Generator) -> Array:
        scales = random.uniform(*self._scales)
        stretch = np.sqrt(random.uniform(*self._ratios).clip(scales**2, scales**-2))
        sides = np.minimum(np.stack([scales * stretch, scales / stretch], axis=1), 1)
        near = random.random(sides.shape) * (1 - sides)
        return np.hstack([near, near + sides])

    def pick(self, boxes: Array, random: Generator) -> Array | None:
        """A window, as a box of fractions."""
        windows = self._windows(random)
        shared = intersections(windows, boxes)
        own, objects = areas(windows)[:, None], areas(boxes)
        measures = self._measures[:, None]
        wholes = np.where(
            measures == 0, own + objects - shared, np.where(measures == 1, own, objects)
        )
        values = ratio(shared, wholes)
        meets = (values >= self._lows[:, None]) & (values <= self._highs[:, None])
        succeeds = meets.any(axis=1) | (self._measures < 0)
        earlier = np.cumsum(succeeds) - succeeds
        found = windows[succeeds & (earlier - earlier[self._firsts] < self._most)]
        return found[random.integers(len(found))] if len(found) else None
