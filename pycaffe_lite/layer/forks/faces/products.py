"""Layers that compare features with a learned row for each class."""

from __future__ import annotations

import functools
import math
from math import prod
from typing import Any

from pycaffe_lite.errors import require, require_known
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import (
    Function,
    Symbol,
    identity,
    maximum,
    minimum,
    plus,
    sign,
    sqrt,
    square,
    where,
)
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import between, canonical_axis, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.counting import CountingLayer
from pycaffe_lite.layer.parts.labels import class_view, describe_pick, describe_range_check, whole
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.inner_product import describe_bias_backward, describe_linear_backward
from pycaffe_lite.proto import caffe_pb2

ROW_EPS = 1e-12  # as in the fork's GPU form


def _describe_normalizing(layer: ComputeLayer, program: Program, rows: Tensor, eps: float) -> None:
    """As in the forks, this overwrites the stored weights."""
    lengths = layer.scratch("lengths", (rows.shape[0], 1))
    program.sum(lengths, square, rows)
    program.map(rows, lambda w, total, eps: w / sqrt(total + eps), rows, lengths, eps)


class RowLayer(ComputeLayer):
    """The rows are its first blob, or else bottom 1."""

    def resolve_rows(self, bottom: Shapes, param: Any) -> Shapes:
        self.axis = canonical_axis(param.axis, bottom[0])
        self.has_own_rows = len(bottom) == 1
        self.has_memory = param.normalize and self.has_own_rows
        inputs = prod(bottom[0][self.axis :])
        outputs = param.num_output if self.has_own_rows else prod(bottom[1]) // max(inputs, 1)
        require(outputs, "num_output is missing or 0")
        self.is_transposed = param.transpose
        self.matrix = (inputs, outputs) if param.transpose else (outputs, inputs)
        fits = self.has_own_rows or prod(bottom[1]) == prod(self.matrix)
        require(fits, f"the second bottom does not hold rows of {inputs}")
        return [(*bottom[0][: self.axis], outputs)]

    def rows(self, bottom: Pairs) -> Pair:
        data, diff, wanted = (self.weights[0] if self.has_own_rows else bottom[1]).reshape(
            *self.matrix
        )
        return Pair(data.T, diff.T, wanted) if self.is_transposed else Pair(data, diff, wanted)

    def describe_rows(self, program: Program, bottom: Tensors) -> Tensor:
        rows = self.rows([Pair(x, x) for x in bottom]).data
        if self.has_memory:
            _describe_normalizing(self, program, rows, ROW_EPS)
        return rows


class GeneralInnerProduct(RowLayer):
    """It may normalize its rows, or take them from bottom 1, and its bias from bottom 2."""

    bottoms = between(1, 3)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.inner_product_param
        (shape,) = self.resolve_rows(bottom, param)
        fits = all(prod(bias) == shape[-1] for bias in bottom[2:])
        require(fits, f"the third bottom must hold {shape[-1]} biases")
        self.has_own_bias = param.bias_term and len(bottom) < 3
        specs = [(self.matrix, param.weight_filler)] * self.has_own_rows
        self.expect_weights(*specs, *[(shape[-1:], param.bias_filler)] * self.has_own_bias)
        return [shape]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y = bottom[0].grouped(self.axis), top[0].grouped(self.axis)
        bias = self.weights[-1].data if self.has_own_bias else None
        bias = bottom[2].grouped() if bottom[2:] else bias
        program.matmul(y, x, self.describe_rows(program, bottom).T, bias)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy = bottom[0].grouped(self.axis), top[0].diff.grouped(self.axis)
        rows = self.rows(bottom)
        if self.has_own_bias:
            describe_bias_backward(program, self.weights[-1], dy)
        if bottom[2:] and bottom[2].wanted:
            program.sum(bottom[2].diff.grouped(), identity, dy)
        if rows.wanted and self.is_transposed:
            program.matmul(rows.diff.T, x.data.T, dy, accumulate=self.has_own_rows)
        elif rows.wanted:
            program.matmul(rows.diff, dy.T, x.data, accumulate=self.has_own_rows)
        if x.wanted:
            program.matmul(x.diff, dy, rows.data)


@register_layer("InnerDistance")
class InnerDistance(RowLayer):
    """The squared distance to each row, or with "L1" the sum of the differences' sizes."""

    blocks = ("inner_distance_param",)
    bottoms = between(1, 2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.inner_distance_param
        require_known("distance_type", param.distance_type, ["L1", "L2"])
        require(not param.update_center_only, "update_center_only is not supported")
        self.is_l1 = param.distance_type == "L1"
        shapes = self.resolve_rows(bottom, param)
        self.expect_weights(*[(self.matrix, param.weight_filler)] * self.has_own_rows)
        return shapes

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y = bottom[0].grouped(self.axis), top[0].grouped(self.axis)
        term = (lambda x, w: abs(x - w)) if self.is_l1 else (lambda x, w: square(x - w))
        program.sum(y[:, :, None], term, x[:, None], self.describe_rows(program, bottom))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy = bottom[0].grouped(self.axis), top[0].diff.grouped(self.axis)[:, :, None]
        rows = self.rows(bottom)
        slope = (lambda a, b, dy: sign(a - b) * dy) if self.is_l1 else _squares_slope
        if rows.wanted:
            total = self.scratch("rows diff", rows.diff.shape)
            program.sum(total, slope, rows.data, x.data[:, None], dy)
            program.map(rows.diff, plus, total, rows.diff if self.has_own_rows else 0.0)
        if x.wanted:
            program.sum(x.diff[:, None], slope, x.data[:, None], rows.data, dy)


def _squares_slope(a: Symbol, b: Symbol, dy: Symbol) -> Symbol:
    return 2 * (a - b) * dy


def _psi(cosine: Symbol, margin: int) -> tuple[Symbol, Symbol]:
    """(-1)^k cos(m t) - 2k, where k = floor(m t / pi), and its slope along the cosine."""
    values, slopes = [0 * cosine + 1, cosine], [0 * cosine, 0 * cosine + 1]
    turns = 0 * cosine
    for step in range(1, margin):
        turns = turns + (cosine < math.cos(step * math.pi / margin))
        slopes.append(2 * values[-1] + 2 * cosine * slopes[-1] - slopes[-2])
        values.append(2 * cosine * values[-1] - values[-2])
    side = 1 - 2 * (turns % 2)
    return side * values[-1] - 2 * turns, side * slopes[-1]


@functools.cache
def _margin_formula(margin: int) -> Function:
    def terms(score: Symbol, squares: Symbol, weight: Symbol) -> tuple[Symbol, ...]:
        """The true class's score, and the factors of its row and of x in the gradient."""
        length = sqrt(squares)
        cosine = score / length
        psi, along_row = _psi(cosine, margin)
        along_x = (psi - along_row * cosine) / length
        size = sqrt(square(along_row) + square(along_x))
        share = 1 / (1 + weight)
        result = (length * psi + weight * score) * share
        return result, (along_row / size + weight) * share, along_x / size * share

    return terms


@register_layer("MarginInnerProduct")
class MarginInnerProduct(CountingLayer):
    """SphereFace's scores, with the true class's angle multiplied. A second top has lambda.

    The gradients are the fork's, which for a margin over 1 are not the derivatives.
    """

    blocks = ("margin_inner_product_param",)
    bottoms, tops = exactly(2), between(1, 2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def first_count(self) -> int:
        return self.layer_param.margin_inner_product_param.iteration

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.margin_inner_product_param, bottom[0]
        self.axis = canonical_axis(param.axis, shape)
        require(param.num_output, "num_output is missing or 0")
        scores = (*shape[: self.axis], param.num_output)
        self.view = class_view(scores, bottom[1], -1)
        self.expect_weights(((param.num_output, prod(shape[self.axis :])), param.weight_filler))
        return [scores, (1,)]

    def _each(self, name: str) -> Tensor:
        return self.scratch(name, (self.view[0], 1))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, rows = self.layer_param.margin_inner_product_param, self.weights[0].data
        x, y = bottom[0].grouped(self.axis), top[0].grouped(self.axis)
        labels, weight = bottom[1].reshape(self.view[0], 1), self.scratch("lambda", (1,))
        self.describe_count(program)
        program.map(
            weight,
            lambda t, base, gamma, power, least: maximum(base * (1 + gamma * t) ** -power, least),
            *(self.passes, param.base, param.gamma, param.power, param.lambda_min),
        )
        for shown in top[1:]:
            program.copy(shown, weight)
        describe_range_check(self, program, "the label", labels, param.num_output)
        _describe_normalizing(self, program, rows, 0.0)
        program.matmul(y, x, rows.T)
        score = describe_pick(self, program, y[:, :, None], labels[:, None])[:, 0]
        results = tuple(map(self._each, ("score", "along row", "along x")))
        program.sum(self._each("squares"), square, x)
        program.map(results, _margin_formula(param.type + 1), score, self._each("squares"), weight)
        terms = labels, self.counting(param.num_output), results[0], y
        program.map(y, lambda label, index, own, y: where(whole(label) == index, own, y), *terms)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy, rows = bottom[0].grouped(self.axis), top[0].diff.grouped(self.axis), self.weights[0]
        describe_linear_backward(program, x, rows, dy)
        if not x.wanted:
            return
        labels = bottom[1].data.reshape(self.view[0], 1, 1)
        own_dy = describe_pick(self, program, dy[:, :, None], labels)[:, 0]
        own_rows = self.scratch("own rows", x.data.shape)
        program.add(ops.Gather(rows.data[None], labels.grouped(), own_rows[None]))
        program.map(
            x.diff,
            lambda dx, dy, row, x, along_row, along_x: (
                dx + dy * ((along_row - 1) * row + along_x * x)
            ),
            *(x.diff, own_dy, own_rows, x.data, self._each("along row"), self._each("along x")),
        )


@register_layer("LabelSpecificAdd")
class LabelSpecificAdd(CountingLayer):
    """AM-Softmax's margin, in TRAIN only. A second top has it. The gradient passes unchanged."""

    blocks = ("label_specific_add_param",)
    bottoms, tops = exactly(2), between(1, 2)
    works_in_place = True

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def first_count(self) -> int:
        return self.layer_param.label_specific_add_param.iteration

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view = class_view(bottom[0], bottom[1], 1)
        self.has_memory = self.layer_param.label_specific_add_param.HasField("bias_base")
        return [bottom[0], (1,)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, bias = self.layer_param.label_specific_add_param, self.scratch("bias", (1,))
        program.copy(bias, param.bias)
        if self.has_memory:
            program.map(
                bias,
                lambda t, base, gamma, power, low, high: minimum(
                    maximum(base + (1 + gamma * t) ** power - 1, low), high
                ),
                *(self.passes, param.bias_base, param.bias_gamma, param.bias_power),
                *(param.bias_min, param.bias_max),
            )
            self.describe_count(program)
        for shown in top[1:]:
            program.copy(shown, bias)
        if self.phase == caffe_pb2.TEST:
            program.copy(top[0], bottom[0])
            return
        outer, classes, inner = self.view
        labels = bottom[1].reshape(outer, 1, inner)
        describe_range_check(self, program, "the label", labels, classes)
        program.map(
            top[0].reshape(*self.view),
            lambda x, label, index, bias: x + bias * (whole(label) == index) * (x > -bias),
            *(bottom[0].reshape(*self.view), labels, self.counting(classes)[:, None], bias),
        )

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.copy(bottom[0].diff, top[0].diff)
