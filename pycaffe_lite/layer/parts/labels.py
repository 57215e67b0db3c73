"""Whole numbers that arrive in floating-point blobs: class labels and row indices."""

from __future__ import annotations

from math import inf, prod

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, floor, maximum, sign, where
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.proto import caffe_pb2

NO_LABEL = float("nan")  # equals nothing


def whole(label: Symbol) -> Symbol:
    """Rounded towards zero, as Caffe's casts do."""
    return sign(label) * floor(abs(label))


def counts(label: Symbol, ignored: Symbol) -> Symbol:
    return whole(label) != ignored


def is_in_range(label: Symbol, limit: Symbol) -> Symbol:
    """Whether it rounds to one of 0 to limit - 1."""
    return (label > -1) * (label < limit)


def ignored_label(param: caffe_pb2.LossParameter | caffe_pb2.AccuracyParameter) -> float:
    return param.ignore_label if param.HasField("ignore_label") else NO_LABEL


def _offence(label: Symbol, limit: Symbol, ignored: Symbol) -> Symbol:
    is_fine = is_in_range(label, limit) + (whole(label) == ignored)
    return where(is_fine, -inf, where(label == label, maximum(label, -3e38), inf))


def describe_range_check(
    layer: ComputeLayer,
    program: Program,
    what: str,
    values: Tensor,
    limit: int,
    ignored: float = NO_LABEL,
) -> None:
    offender = layer.scratch("offender", ())
    program.max(offender, _offence, values, limit, ignored)
    program.add(
        ops.Check(
            offender, f"{what} %g is out of range: it must be from 0 to {limit - 1}", layer.name
        )
    )


def class_numbers(values: Array, classes: int) -> Array:
    """For a layer on the host."""
    is_wrong = ~((values >= 0) & (values < classes))
    if is_wrong.any():
        limits = f"it must be from 0 to {classes - 1}"
        raise InvalidInputError(f"the label {values[is_wrong][0]:g} is out of range: {limits}")
    return values.astype(int)


def class_view(scores: Shape, labels: Shape, axis: int) -> Shape:
    """The scores as (outer, classes, inner), with one label for each outer and inner position."""
    axis = canonical_axis(axis, scores)
    outer, inner = prod(scores[:axis]), prod(scores[axis + 1 :])
    require(
        prod(labels) == outer * inner,
        f"scores of shape {scores} need {outer * inner} labels, and the labels' shape is {labels}",
    )
    return outer, scores[axis], inner


def describe_pick(layer: ComputeLayer, program: Program, scores: Tensor, labels: Tensor) -> Tensor:
    """Each label's own score, from (outer, classes, inner) and (outer, 1, inner)."""
    picked, index = layer.scratch("picked", labels.shape), layer.counting(scores.shape[1])[:, None]
    classes = layer.scratch("classes", labels.shape)
    program.map(classes, whole, labels)
    program.sum(picked, lambda x, label, index: where(label == index, x, 0), scores, classes, index)
    return picked
