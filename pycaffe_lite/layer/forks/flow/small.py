"""The flow nets' layers that are a formula or two."""

from __future__ import annotations

import math
from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates
from pycaffe_lite.ir.formula import exp, identity, product, sqrt, square
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.elementwise import ElementwiseLayer, Rule
from pycaffe_lite.layer.registry import register_layer

NORM_EPS = 1e-9


@register_layer("NegSquare")
class NegSquare(ElementwiseLayer):
    def choose_rule(self) -> Rule:
        return Rule(lambda x: -x * x, lambda x, y, dy: -2 * x * dy)


class OverChannels(ComputeLayer):
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        shape = bottom[0]
        require(len(shape) >= 2, f"the bottom needs a channel axis, and has the shape {shape}")
        self.stat_shape = shape[0], 1, prod(shape[2:])
        return bottom


@register_layer("ExpMax")
class ExpMax(OverChannels):
    """Exp, of x less the maximum over its channels."""

    blocks = ("expmax_param",)

    @property
    def line(self) -> tuple[float, float]:
        """The scale and the shift, for the base e."""
        param = self.layer_param.expmax_param
        require(param.base == -1 or param.base > 0, "base must be positive, or -1 for e")
        unit = 1 if param.base == -1 else math.log(param.base)
        return param.scale * unit, param.shift * unit

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, peak = bottom[0].grouped(1, 2), self.scratch("peak", self.stat_shape)
        program.max(peak, identity, x)
        terms = x, peak, *self.line
        program.map(top[0].grouped(1, 2), lambda x, peak, a, b: exp((x - peak) * a + b), *terms)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = bottom[0].grouped(1, 2), top[0].grouped(1, 2)
        peak, dot, ties = (self.scratch(name, self.stat_shape) for name in ("peak", "dot", "ties"))
        program.sum(dot, product, y.data, y.diff)
        program.sum(ties, lambda x, peak: x == peak, x.data, peak)
        program.map(
            x.diff,
            lambda x, y, dy, peak, dot, ties, scale: (y * dy - (x == peak) * dot / ties) * scale,
            *(x.data, y.data, y.diff, peak, dot, ties, self.line[0]),
        )


@register_layer("ChannelNorm")
class ChannelNorm(OverChannels):
    """The length of each pixel's vector of channels."""

    def resolve(self, bottom: Shapes) -> Shapes:
        (shape,) = super().resolve(bottom)
        return [(shape[0], 1, *shape[2:])]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        y = top[0].grouped(1, 2)
        program.sum(y, square, bottom[0].grouped(1, 2))
        program.map(y, sqrt, y)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = bottom[0].grouped(1, 2), top[0].grouped(1, 2)
        terms = x.data, y.data, y.diff, NORM_EPS
        program.map(x.diff, lambda x, y, dy, eps: x * dy / (y + eps), *terms)
