"""Boxes are rows of (x1, y1, x2, y2). A detection is (image, label, score) and its box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape

TRUTH_COLUMNS = 8


def best_first(scores: Array, most: int = -1) -> Array:
    """A tie goes to the earlier one. A negative `most` keeps all."""
    order = np.argsort(-scores, kind="stable")
    return order if most < 0 else order[:most]


def detection_rows(image: int, labels: Array | int, scores: Array, boxes: Array) -> Array:
    rows = np.empty((len(scores), 3 + boxes.shape[1]))
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:] = image, labels, scores, boxes
    return rows


def top_of(rows: list[Array], images: int, columns: int = 7) -> Sequence[Array]:
    """With no detection at all, each image gets a row of its number and then -1 throughout."""
    found = np.concatenate([np.empty((0, columns)), *rows])
    if not len(found):
        found = np.full((images, columns), -1.0)
        found[:, 0] = np.arange(images)
    return [found[None, None]]


def decoded(priors: Array, offsets: Array, code: int, extra: float = 0) -> Array:
    """The offsets are already scaled by their variances."""
    arrays = (np.ascontiguousarray(each, float) for each in (priors, offsets))
    return _boxes.decode(next(arrays), next(arrays), code, extra)


class Truth(NamedTuple):
    """AnnotatedData's labels, by column."""

    images: Array
    labels: Array
    boxes: Array
    are_difficult: Array

    @staticmethod
    def check_shape(shape: Shape) -> None:
        fits = shape[-1:] == (TRUTH_COLUMNS,)
        require(fits, f"the labels must be (1, 1, boxes, {TRUTH_COLUMNS}), not {shape}")

    @classmethod
    def of(cls, blob: Array, classes: int, background: int) -> Truth:
        rows = blob.reshape(-1, TRUTH_COLUMNS).astype(np.float32)
        rows = rows[rows[:, 0] != -1]
        require(np.isfinite(rows).all(), "a true box holds NaN or infinity")
        images, labels = rows[:, :2].astype(int).T
        require(background not in labels, f"a true box has the background's label, {background}")
        for label in labels[(labels < 0) | (labels >= classes)]:
            raise InvalidInputError(f"the label {label} is out of range: num_classes is {classes}")
        return cls(images, labels, rows[:, 3:7], rows[:, 7] != 0)

    def where(self, chosen: Array) -> Truth:
        return Truth(*(column[chosen] for column in self))
