"""Forks' layers that are a formula, or another name for a stock layer."""

from __future__ import annotations

from math import inf, log, prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.formula import (
    Symbol,
    leaky,
    maximum,
    minimum,
    product,
    sigmoid,
    softplus,
    tanh,
    trace,
    where,
)
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import Stored, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.elementwise import ElementwiseLayer, Rule
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import LayerParameter


@register_layer("ReLU6")
class ReLU6(ElementwiseLayer):
    blocks = ("relu6_param", "relu_param")

    def choose_rule(self) -> Rule:
        message = self.layer_param
        slope = message.relu6_param.negative_slope or message.relu_param.negative_slope
        if slope == 0:
            return Rule(
                lambda x: minimum(maximum(x, 0), 6),
                lambda x, y, dy: dy * (y > 0) * (y < 6),
                form=forms.Activation(low=0, high=6),
            )
        return Rule(
            lambda x, slope: leaky(minimum(x, 6), slope),
            lambda x, y, dy, slope: dy * where(x > 0, x < 6, slope),
            (slope,),
            forms.Activation(slope, high=6) if slope > 0 else None,
        )


@register_layer("Mish")
class Mish(ElementwiseLayer):
    """y = x * tanh(log(1 + exp(x)))"""

    def choose_rule(self) -> Rule:
        def gradient(x: Symbol, y: Symbol, dy: Symbol) -> Symbol:
            gate = tanh(softplus(x))
            return dy * (gate + x * sigmoid(x) * (1 - gate * gate))

        return Rule(lambda x: x * tanh(softplus(x)), gradient)


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """One group for each input channel, whatever `group` says."""

    def group_count(self, channels: int) -> int:
        return channels


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(DepthwiseConvolution):
    """As in its fork, each channel has one filter, whatever `num_output` says."""

    def output_count(self, channels: int) -> int:
        return channels

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        """Version 0.1.0 saved `num_output` filters, as DepthwiseConvolution has."""
        declared = self.layer_param.convolution_param.num_output
        if 0 in stored and stored[0].shape[:1] == (declared,) != self.blobs[0].shape[:1]:
            return LayerParameter(type="DepthwiseConvolution")
        return stored


def _axpy(a: Symbol, x: Symbol, y: Symbol) -> Symbol:
    return a * x + y


@register_layer("Axpy")
class Axpy(ComputeLayer):
    """a * x + y, where a has one value for each sample and channel."""

    bottoms = exactly(3)
    fixed_map = coordinates.KEPT._replace(bottoms=slice(1, None))

    def resolve(self, bottom: Shapes) -> Shapes:
        return self.form().result_shapes(bottom)

    def form(self) -> forms.Elementwise:
        return forms.Elementwise(trace(_axpy, 3), per_channel=(0,))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0].grouped(2), _axpy, *(t.grouped(2) for t in bottom))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        (a, x, y), dy = (pair.grouped(2) for pair in bottom), top[0].diff.grouped(2)
        if a.wanted:
            program.sum(a.diff, product, dy, x.data)
        if x.wanted:
            program.map(x.diff, product, dy, a.data)
        if y.wanted:
            program.copy(y.diff, dy)


@register_layer("MaskPooling")
class MaskPooling(ComputeLayer):
    """Features times a mask of one channel. It pools nothing."""

    bottoms = exactly(2)
    fixed_map = coordinates.FIRST_KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        shape, mask = bottom
        fits = len(shape) >= 2 and mask[:2] == (shape[0], 1) and prod(mask[2:]) == prod(shape[2:])
        require(fits, f"the mask {mask} does not suit {shape}")
        return [shape]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0].grouped(1, 2), product, *(each.grouped(1, 2) for each in bottom))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, mask = (pair.grouped(1, 2) for pair in bottom)
        dy = top[0].diff.grouped(1, 2)
        if mask.wanted:
            program.sum(mask.diff, product, dy, x.data)
        if x.wanted:
            program.map(x.diff, product, dy, mask.data)


@register_layer("ChannelScale")
class ChannelScale(MaskPooling):
    """MaskPooling, under the name that NormFace's fork has for it."""


@register_layer("Insanity")
class Insanity(ComputeLayer):
    """Divides what is negative: in TRAIN by a draw from lb to ub, and in TEST by their mean."""

    blocks = ("insanity_param",)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.insanity_param
        require(0 < param.lb <= param.ub < inf, "lb must be positive, and ub no less")
        self.drops = self.phase == caffe_pb2.TRAIN
        spread = param.ub - param.lb
        self.divisor = spread / log(param.ub / param.lb) if spread else param.lb
        return bottom

    def form(self) -> forms.Form | None:
        return None if self.drops else forms.Activation(1 / self.divisor)

    def _divisors(self, shape: Shape) -> Tensor | float:
        return self.scratch("divisors", shape) if self.drops else self.divisor

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, divisors = self.layer_param.insanity_param, self._divisors(top[0].shape)
        if isinstance(divisors, Tensor):
            program.add(ops.Noise(divisors))
            program.map(divisors, lambda u, a, b: a + u * (b - a), divisors, param.lb, param.ub)
        program.map(top[0], lambda x, divisor: where(x > 0, x, x / divisor), bottom[0], divisors)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        y, dy, _ = top[0]
        divisors = self._divisors(y.shape)
        program.map(bottom[0].diff, lambda y, dy, n: where(y > 0, dy, dy / n), y, dy, divisors)
