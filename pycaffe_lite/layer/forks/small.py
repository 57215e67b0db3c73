"""Forks' layers that are a formula, a view or another name for a stock layer."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend import forms
from pycaffe_lite.backend.forms import require_same
from pycaffe_lite.backend.formula import (
    Symbol,
    leaky,
    maximum,
    minimum,
    product,
    sigmoid,
    softplus,
    tanh,
    where,
)
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.errors import require
from pycaffe_lite.layer.builtin import exactly
from pycaffe_lite.layer.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.elementwise import ElementwiseLayer, Rule
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.routing import Cropping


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
    """As in its fork, each channel has one filter, whatever `num_output` says.

    Version 0.1.0 obeyed num_output, so weights with that many filters bring that meaning back.
    """

    def output_count(self, channels: int) -> int:
        declared = super().output_count(channels)
        is_stored_so = bool(self.blobs) and self.blobs[0].shape[:1] == (declared,)
        return declared if is_stored_so else channels

    def may_take(self, stored: Shape) -> bool:
        declared = self.layer_param.convolution_param.num_output
        return stored[1:] == self.blobs[0].shape[1:] and stored[0] in (declared, self.groups)


@register_layer("Axpy")
class Axpy(ComputeLayer):
    """a * x + y, where a has one value for each sample and channel."""

    bottoms = exactly(3)

    def resolve(self, bottom: Shapes) -> Shapes:
        a, x, _ = bottom
        require_same(bottom[1:])
        require(
            len(x) >= 2 and a[:2] == x[:2] and prod(a[2:]) == 1, f"the scales {a} do not suit {x}"
        )
        return [x]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0].grouped(2), lambda a, x, y: a * x + y, *(t.grouped(2) for t in bottom))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        (a, x, y), dy = (pair.grouped(2) for pair in bottom), top[0].diff.grouped(2)
        if a.wanted:
            program.sum(a.diff, product, dy, x.data)
        if x.wanted:
            program.map(x.diff, product, dy, a.data)
        if y.wanted:
            program.copy(y.diff, dy)


class Transposing(ComputeLayer):
    """The top is the bottom, seen in the shape `view`, with those axes put in `order`."""

    view: Shape
    order: Shape

    def _views(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        moved = x.reshape(*self.view).transpose(*self.order)
        return moved, y.reshape(*moved.shape)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(*reversed(self._views(bottom[0], top[0])))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.copy(*self._views(bottom[0].diff, top[0].diff))


@register_layer("Permute")
class Permute(Transposing):
    """Axes that `order` leaves out follow in their old order."""

    blocks = ("permute_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view, listed = bottom[0], list(self.layer_param.permute_param.order)
        self.order = (*listed, *(axis for axis in range(len(self.view)) if axis not in listed))
        require(
            len(self.order) == len(self.view),
            f"{listed} is not an order of the axes of {self.view}",
        )
        return [tuple(self.view[axis] for axis in self.order)]


@register_layer("ShuffleChannel")
class ShuffleChannel(Transposing):
    blocks = ("shuffle_channel_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        shape, groups = bottom[0], self.layer_param.shuffle_channel_param.group
        fits = groups and len(shape) >= 2 and shape[1] % groups == 0
        require(fits, f"group {groups} does not divide the channels of {shape}")
        self.view, self.order = (
            (shape[0], groups, shape[1] // groups, prod(shape[2:])),
            (0, 2, 1, 3),
        )
        return bottom


@register_layer("CropCenter")
class CropCenter(Cropping):
    """Cuts crop_size[axis] off both ends of each axis."""

    blocks = ("crop_center_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        shape, cuts = bottom[0], list(self.layer_param.crop_center_param.crop_size)
        require(len(cuts) == len(shape), f"crop_size needs one value for each axis of {shape}")
        self.region = tuple(slice(cut, size - cut) for cut, size in zip(cuts, shape, strict=True))
        require(
            all(part.stop > part.start or not part.start for part in self.region),
            f"{cuts} leaves nothing of {shape}",
        )
        return [tuple(part.stop - part.start for part in self.region)]
