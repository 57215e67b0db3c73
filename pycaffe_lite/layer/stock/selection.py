"""Layers that take rows by index: Embed, BatchReindex and Filter."""

from __future__ import annotations

from math import prod

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import at_least, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.parts.labels import describe_range_check
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.inner_product import describe_bias_backward


def _describe_taking(program: Program, table: Tensor, indices: Tensor, rows: Tensor) -> None:
    program.add(ops.Gather(table.grouped(0, 1), indices, rows.grouped(0, 1)))


def _describe_returning(program: Program, table: Tensor, indices: Tensor, rows: Tensor) -> None:
    program.copy(table, 0.0)
    program.add(ops.Gather(table.grouped(0, 1), indices, rows.grouped(0, 1), "add"))


@register_layer("Embed")
class Embed(ComputeLayer):
    """Looks each element up in a learned table of input_dim rows."""

    blocks = ("embed_param",)

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.embed_param
        require(param.num_output and param.input_dim, "num_output and input_dim must be positive")
        bias = [((param.num_output,), param.bias_filler)] * param.bias_term
        self.expect_weights(((param.input_dim, param.num_output), param.weight_filler), *bias)
        return [(*bottom[0], param.num_output)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        table, *biases = (pair.data for pair in self.weights)
        indices, y = bottom[0].grouped(), top[0].grouped(len(bottom[0].shape))
        describe_range_check(self, program, "the index", indices, table.shape[0])
        _describe_taking(program, table, indices, y)
        for bias in biases:
            program.map(y, lambda y, b: y + b, y, bias)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        table, *biases = self.weights
        dy = top[0].diff.grouped(len(bottom[0].data.shape))
        if table.wanted:
            program.add(ops.Gather(table.diff[None], bottom[0].data.grouped(), dy[None], "add"))
        for bias in biases:
            describe_bias_backward(program, bias, dy)


@register_layer("BatchReindex")
class BatchReindex(ComputeLayer):
    """top[i] = bottom 0[bottom 1[i]]"""

    bottoms = exactly(2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def resolve(self, bottom: Shapes) -> Shapes:
        shape, indices = bottom
        require(len(indices) == 1, f"the indices need one axis, and have the shape {indices}")
        require(shape and (shape[0] or not indices[0]), f"the shape {shape} has no rows to take")
        return [indices + shape[1:]]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        describe_range_check(self, program, "the index", bottom[1], bottom[0].shape[0])
        _describe_taking(program, bottom[0], bottom[1], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        _describe_returning(program, bottom[0].diff, bottom[1].data, top[0].diff)


@register_layer("Filter")
class Filter(ComputeLayer):
    """Keeps the samples whose entry in the last bottom is not 0.

    The tops' shapes depend on that bottom's values, so the host reads them.
    """

    bottoms, tops = at_least(2), at_least(1)
    shape_depends_on_data = True

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < self.top_count

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        self.kept: list[int] | None = None

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        selector = bottom[-1]
        if self.kept is None:  # before there is data, as if all were kept
            self.kept = list(range(selector.count))
        elif (kept := np.flatnonzero(selector.const_data).tolist()) != self.kept:
            self.kept = kept
            self.invalidate()
        super().reshape(bottom, top)

    def resolve(self, bottom: Shapes) -> Shapes:
        *shapes, selector = bottom
        require(len(shapes) == self.top_count, "each bottom but the selector needs a top")
        require(selector and prod(selector[1:]) == 1, f"the selector cannot be of shape {selector}")
        for shape in shapes:
            require(
                shape[:1] == selector[:1], f"{shape} and the selector {selector} differ in batch"
            )
        self.indices = Tensor.holding(self.kept or [], self.blobs.dtype)
        return [self.indices.shape + shape[1:] for shape in shapes]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for x, y in zip(bottom, top, strict=False):
            _describe_taking(program, x, self.indices, y)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        for x, y in zip(bottom, top, strict=False):
            if x.wanted:
                _describe_returning(program, x.diff, self.indices, y.diff)
