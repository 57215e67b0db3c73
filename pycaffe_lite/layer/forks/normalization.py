"""Layers that divide by a norm: the two called Normalize."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require, require_known
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import Symbol, magnitude, product, sign, sqrt, square, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import Stored, between
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pair, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

FEATURE_EPS = {"L1": 1e-6, "L2": 1e-12}  # as on the GPU, where the fork's models were trained


@register_layer("Normalize")
class Normalize(ComputeLayer):
    """scale * x / sqrt(sum(x * x) + eps), over a sample or over its channels."""

    blocks = ("norm_param", "normalize_param")
    works_in_place = True
    fixed_map = coordinates.KEPT

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        if stored or self.layer_param.HasField("norm_param"):
            return stored
        return LayerParameter(fork="happynear")

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.norm_param, bottom[0]
        require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        filler = param.scale_filler if param.HasField("scale_filler") else 1
        self.expect_weights((() if param.channel_shared else shape[1:2], filler))
        self.stat_shape = shape[0], 1, 1 if param.across_spatial else prod(shape[2:])
        return bottom

    @property
    def scale(self) -> Pair:
        return self.weights[0].reshape(self.weights[0].data.size, 1)

    def form(self) -> forms.Form:
        param = self.layer_param.norm_param
        return forms.Normalize(self.weights[0].data, param.eps, param.across_spatial)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, gain = bottom[0].grouped(1, 2), self.scratch("gain", self.stat_shape)
        program.sum(gain, square, x)
        program.map(
            gain, lambda total, eps: 1 / sqrt(total + eps), gain, self.layer_param.norm_param.eps
        )
        program.map(top[0].grouped(1, 2), product_of_three, x, gain, self.scale.data)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, dy, scale = bottom[0].grouped(1, 2), top[0].diff.grouped(1, 2), self.scale
        gain, along_x = (
            self.scratch("gain", self.stat_shape),
            self.scratch("along x", self.stat_shape),
        )
        if scale.wanted:
            program.sum(scale.diff, product_of_three, x.data, dy, gain, accumulate=True)
        if x.wanted:
            program.sum(along_x, product_of_three, x.data, dy, scale.data)
            program.map(
                x.diff,
                lambda x, dy, scale, gain, along_x: (
                    gain * (dy * scale - x * gain * (gain * along_x))
                ),
                *(x.data, dy, scale.data, gain, along_x),
            )


def product_of_three(a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    return a * b * c


class FeatureNormalize(ComputeLayer):
    """NormFace's: over the channels, with no scale. A second top has the divisors."""

    tops = between(1, 2)
    works_in_place = True
    fixed_map = coordinates.KEPT

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        has_scale = bool(stored) and not self.layer_param.HasField("normalize_param")
        return LayerParameter(fork="none") if has_scale else stored

    def resolve(self, bottom: Shapes) -> Shapes:
        kind, shape = self.layer_param.normalize_param.normalize_type, bottom[0]
        require_known("normalize_type", kind, FEATURE_EPS)
        require(2 <= len(shape) <= 4, f"the bottom needs two to four axes, and is {shape}")
        self.is_l1 = kind == "L1"
        self.eps = FEATURE_EPS[kind]
        self.stat_shape = shape[0], 1, prod(shape[2:])
        is_in_place = self.layer_param.top[:1] == self.layer_param.bottom[:1] != []
        shape += (1,) * (4 - len(shape))
        return [bottom[0] if is_in_place else shape, (shape[0], 1, *shape[2:])]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, norm = bottom[0].grouped(1, 2), self.scratch("norm", self.stat_shape)
        program.sum(norm, magnitude if self.is_l1 else square, x)
        finish = (lambda t, eps: t + eps) if self.is_l1 else (lambda t, eps: sqrt(t + eps))
        program.map(norm, finish, norm, self.eps)
        program.map(top[0].grouped(1, 2), lambda x, norm: x / norm, x, norm)
        for shown in top[1:]:
            program.copy(shown.grouped(1, 2), norm)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        y = top[0].grouped(1, 2)
        norm, dnorm = (self.scratch(name, self.stat_shape) for name in ("norm", "norm diff"))
        param = self.layer_param.normalize_param
        own = top[1].diff.grouped(1, 2) if top[1:] and param.bp_norm else 0.0
        divisor = 1.0 if param.fix_gradient else norm
        program.sum(dnorm, product, y.data, y.diff)
        program.map(dnorm, lambda dot, norm, own: own - dot / norm, dnorm, divisor, own)
        program.map(
            bottom[0].diff.grouped(1, 2),
            lambda y, dy, norm, dnorm, is_l1: dy / norm + dnorm * where(is_l1, sign(y), y),
            *(y.data, y.diff, divisor, dnorm, float(self.is_l1)),
        )
