"""Strings of labels, which arrive as padded rows of a blob."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.parts.labels import class_numbers


def class_count(scores: Shape) -> int:
    require(len(scores) >= 3 and all(scores), f"the scores need three axes, and are {scores}")
    return prod(scores[2:])


def require_rows(labels: Shape, count: int) -> None:
    require(labels[:1] == (count,), f"the labels need a row for each of {count}, and are {labels}")


def without_blanks(labels: Array, blank: int, classes: int) -> list[Array]:
    rows = labels.reshape(len(labels), -1)
    return [class_numbers(row[row != blank], classes) for row in rows]
