"""The base of the loss layers."""

from __future__ import annotations

from math import prod
from typing import ClassVar

from pycaffe_lite.backend.formula import Function, maximum
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.errors import require
from pycaffe_lite.layer.builtin import exactly
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.labels import counts, ignored_label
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
        mode = self.default_normalization
        if param.HasField("normalization"):
            mode = param.normalization
        elif param.HasField("normalize"):
            mode = param.VALID if param.normalize else param.BATCH_SIZE
        if mode == param.VALID and param.HasField("ignore_label"):
            program.sum(divisor, counts, labels, self.ignored)
            program.map(divisor, lambda count: maximum(count, 1), divisor)
        else:
            sizes: dict[int, int] = {param.BATCH_SIZE: batch, param.NONE: 1}
            program.copy(divisor, max(sizes.get(mode, labels.size), 1))
        return divisor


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
