"""Reduction and ArgMax: layers that sum up, or pick from, whole axes."""

from __future__ import annotations

from math import inf, prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, ops
from pycaffe_lite.ir.formula import (
    Function,
    Symbol,
    identity,
    magnitude,
    product,
    sign,
    square,
    where,
)
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import ReductionParameter

_TERM_AND_SLOPE: dict[int, tuple[Function, Function]] = {
    ReductionParameter.SUM: (identity, lambda x, dy, coeff: dy * coeff),
    ReductionParameter.MEAN: (identity, lambda x, dy, coeff: dy * coeff),
    ReductionParameter.ASUM: (magnitude, lambda x, dy, coeff: dy * coeff * sign(x)),
    ReductionParameter.SUMSQ: (square, lambda x, dy, coeff: 2 * dy * coeff * x),
}


@register_layer("Reduction")
class Reduction(ComputeLayer):
    """Reduces the axes from `axis` on."""

    blocks = ("reduction_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.reduction_param
        self.axis, self.coeff = canonical_axis(param.axis, bottom[0]), param.coeff
        self.term, self.slope = _TERM_AND_SLOPE[param.operation]
        if param.operation == param.MEAN:
            self.coeff /= max(prod(bottom[0][self.axis :]), 1)
        return [bottom[0][: self.axis]]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        y = top[0].grouped(self.axis)
        program.sum(y, self.term, bottom[0].grouped(self.axis))
        if self.coeff != 1:
            program.map(y, product, y, self.coeff)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x = bottom[0].grouped(self.axis)
        program.map(x.diff, self.slope, x.data, top[0].diff.grouped(self.axis), self.coeff)


def _comes_after(x: Symbol, index: Symbol, last: Symbol, last_index: Symbol) -> Symbol:
    return (x < last) + (x == last) * (index < last_index)


@register_layer("ArgMax")
class ArgMax(ComputeLayer):
    """The top_k largest along `axis`, or in each sample. A tie goes to the highest index."""

    blocks = ("argmax_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        param = self.layer_param.argmax_param
        return coordinates.kept_unless_spatial(param.axis) if param.HasField("axis") else None

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.argmax_param, bottom[0]
        if param.HasField("axis"):
            axis = canonical_axis(param.axis, shape)
            self.cuts, top = (axis, axis + 1), (*shape[:axis], param.top_k, *shape[axis + 1 :])
        else:
            require(shape, "the bottom has no axes")
            self.cuts = 1, len(shape)
            top = (shape[0], 1 + param.out_max_val, param.top_k, *[1] * (len(shape) - 3))
        choices = prod(shape[slice(*self.cuts)])
        require(1 <= param.top_k <= choices, f"top_k {param.top_k} must be from 1 to {choices}")
        return [top]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, x = self.layer_param.argmax_param, bottom[0].grouped(*self.cuts)
        shape = x.shape[0], param.top_k, x.shape[2]
        if param.out_max_val and not param.HasField("axis"):
            indices, values = (top[0].grouped(1, 2, 3)[:, side] for side in (0, 1))
        else:
            indices, values = top[0].reshape(*shape), self.scratch("unwanted", shape)
            indices, values = (values, indices) if param.out_max_val else (indices, values)
        if param.top_k == 1:
            self._describe_passes(program, x, values, indices)
            return
        passes = Program()
        self._describe_passes(passes, x, values, indices)
        program.add(ops.TopK(x, values, indices, passes.ops))

    def _describe_passes(
        self, program: Program, x: Tensor, values: Tensor, indices: Tensor
    ) -> None:
        """Two for each rank."""
        index = self.counting(x.shape[1])[:, None]
        last: tuple[Tensor | float, Tensor | float] = inf, inf
        for rank in range(values.shape[1]):
            best, at = values[:, rank : rank + 1], indices[:, rank : rank + 1]
            program.max(
                best, lambda x, *rest: where(_comes_after(x, *rest), x, -inf), x, index, *last
            )
            program.max(
                at,
                lambda best, x, i, *last: i * (x == best) * _comes_after(x, i, *last),
                *(best, x, index, *last),
            )
            last = best, at
