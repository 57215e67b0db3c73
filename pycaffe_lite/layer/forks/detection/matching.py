"""Decides which of SSD's priors answer for which true box, and what they should predict."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.data.geometry import overlaps
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import MultiBoxLossParameter

FREE, IGNORED = -1, -2
LEAST_OVERLAP = 1e-6


def match(boxes: Array, truths: Array, param: MultiBoxLossParameter) -> tuple[Array, Array]:
    """For each box the index of its truth, or FREE or IGNORED; and its best overlap."""
    matches = np.full(len(boxes), FREE)
    if not len(truths) or not len(boxes):
        return matches, np.zeros(len(boxes), np.float32)
    table = overlaps(boxes, truths)
    table[~(table > LEAST_OVERLAP)] = 0
    if param.ignore_cross_boundary_bbox:
        crosses = is_outside(boxes).any(axis=1)
        table[crosses] = 0
        matches[crosses] = IGNORED
    best = table.max(axis=1)
    if param.match_type == param.PER_PREDICTION:
        is_near = (best >= param.overlap_threshold) & (best > 0)
        matches[is_near] = table[is_near].argmax(axis=1)
    for _ in truths:
        box, truth = np.unravel_index(table.argmax(), table.shape)
        if not table[box, truth]:
            break
        matches[box] = truth
        table[box] = table[:, truth] = 0
    return matches, best


def is_outside(boxes: Array) -> Array:
    return np.asarray((boxes < 0) | (boxes > 1))


def offsets_to(truths: Array, priors: Array, code: int) -> Array:
    """Before they are divided by the variances."""
    if code == caffe_pb2.PriorBoxParameter.CORNER:
        return np.asarray(truths - priors)
    sides = priors[:, 2:] - priors[:, :2]
    require((sides > 0).all(), "a prior has no width or height")
    if code == caffe_pb2.PriorBoxParameter.CORNER_SIZE:
        return np.asarray((truths - priors) / np.tile(sides, 2))
    sizes = truths[:, 2:] - truths[:, :2]
    require((sizes > 0).all(), "a true box has no width or height")
    shifts = (truths[:, :2] + truths[:, 2:]) / 2 - (priors[:, :2] + priors[:, 2:]) / 2
    return np.hstack([shifts / sides, np.log(sizes / sides)])
