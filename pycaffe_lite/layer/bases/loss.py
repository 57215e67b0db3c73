"""The base of the loss layers."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Function, maximum
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.parts.labels import counts, ignored_label
from pycaffe_lite.proto.caffe_pb2 import LossParameter


class LossLayer(ComputeLayer):
    """Compares bottom 0 with bottom 1. The top is a scalar, whose diff is the loss weight."""

    is_loss = True
    bottoms = exactly(2)
    default_normalization: ClassVar[int] = LossParameter.VALID

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    @property
    def ignored(self) -> float:
        return ignored_label(self.layer_param.loss_param)

    def describe_divisor(self, program: Program, labels: Tensor, batch: int) -> Tensor:
        """What loss_param says to divide by; at least 1."""
        param, divisor = self.layer_param.loss_param, self.scratch("divisor", ())
        mode = _normalization(param, self.default_normalization)
        if mode == param.VALID and param.HasField("ignore_label"):
            program.sum(divisor, counts, labels, self.ignored)
            program.map(divisor, lambda count: maximum(count, 1), divisor)
        else:
            size = labels.size
            program.copy(divisor, fixed_divisor(param, batch, size, size, mode))
        return divisor


def _normalization(param: LossParameter, default: int) -> int:
    if param.HasField("normalization"):
        return param.normalization
    if param.HasField("normalize"):
        return param.VALID if param.normalize else param.BATCH_SIZE
    return default


def fixed_divisor(
    param: LossParameter, batch: int, full: int, valid: int, default: int = LossParameter.VALID
) -> float:
    """As describe_divisor, where the count of what is valid is known."""
    sizes: dict[int, float] = {
        param.FULL: full,
        param.VALID: valid,
        param.BATCH_SIZE: batch,
        param.NONE: 1,
        param.PRE_FIXED: param.pre_fixed_normalizer,
    }
    return max(sizes[_normalization(param, default)], 1)


def batch_size(*shapes: Shape) -> int:
    """The first axis, on which the shapes agree; at least 1, since losses divide by it."""
    batches = {prod(shape[:1]) for shape in shapes}
    require(
        len(batches) == 1, f"the bottoms differ in their first axis: {', '.join(map(str, shapes))}"
    )
    return max(*batches, 1)


def require_equal_counts(first: Shape, second: Shape) -> None:
    require(prod(first) == prod(second), f"the shapes {first} and {second} differ in their counts")


def describe_total(
    program: Program, loss: Tensor, divisor: Tensor | float, term: Function, *inputs: Tensor | float
) -> None:
    program.sum(loss, term, *inputs)
    program.map(loss, lambda total, divisor: total / divisor, loss, divisor)
