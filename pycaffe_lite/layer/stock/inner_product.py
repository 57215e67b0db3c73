"""InnerProduct: y = x W' + b, over the axes from `axis` on."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer


def describe_linear_backward(program: Program, x: Pair, weights: Pair, dy: Tensor) -> None:
    """For y = x @ weights.T, with x and y matrices."""
    if weights.wanted:
        program.matmul(weights.diff, dy.T, x.data, accumulate=True)
    if x.wanted:
        program.matmul(x.diff, dy, weights.data)


def describe_bias_backward(program: Program, bias: Pair, dy: Tensor) -> None:
    if bias.wanted:
        program.sum(bias.diff, identity, dy, accumulate=True)


@register_layer("InnerProduct")
class InnerProduct(ComputeLayer):
    """The weights are (outputs, inputs), or with `transpose` (inputs, outputs)."""

    blocks = ("inner_product_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.inner_product_param, bottom[0]
        self.axis, self.is_transposed = canonical_axis(param.axis, shape), param.transpose
        inputs, outputs = prod(shape[self.axis :]), param.num_output
        require(outputs, "num_output is missing or 0")
        matrix = (inputs, outputs) if param.transpose else (outputs, inputs)
        bias = [((outputs,), param.bias_filler)] * param.bias_term
        self.expect_weights((matrix, param.weight_filler), *bias)
        return [(*shape[: self.axis], outputs)]

    def form(self) -> forms.Form:
        weights, *biases = (pair.data for pair in self.weights)
        bias = biases[0] if biases else None
        return forms.Dense(
            weights=weights,
            epilogue=Epilogue(bias=bias),
            axis=self.axis,
            is_transposed=self.is_transposed,
        )

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        weights, *bias = (pair.data for pair in self.weights)
        x, y = bottom[0].grouped(self.axis), top[0].grouped(self.axis)
        program.matmul(
            y, x, weights if self.is_transposed else weights.T, bias[0] if bias else None
        )

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        weights, *biases = self.weights
        x, dy = bottom[0].grouped(self.axis), top[0].diff.grouped(self.axis)
        for bias in biases:
            describe_bias_backward(program, bias, dy)
        if not self.is_transposed:
            describe_linear_backward(program, x, weights, dy)
            return
        if weights.wanted:
            program.matmul(weights.diff, x.data.T, dy, accumulate=True)
        if x.wanted:
            program.matmul(x.diff, dy, weights.data.T)
