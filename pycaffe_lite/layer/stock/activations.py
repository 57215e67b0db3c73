"""Functions of one element."""

from __future__ import annotations

import math
from math import inf

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.formula import (
    Symbol,
    exp,
    leaky,
    log,
    magnitude,
    maximum,
    minimum,
    sigmoid,
    sign,
    softplus,
    square,
    tanh,
    where,
)
from pycaffe_lite.layer.bases.elementwise import ElementwiseLayer, Rule
from pycaffe_lite.layer.registry import register_layer


@register_layer("ReLU")
class ReLU(ElementwiseLayer):
    blocks = ("relu_param",)

    def choose_rule(self) -> Rule:
        slope = self.layer_param.relu_param.negative_slope
        # While y keeps the sign of x, the gradient reads y, and in place no copy of x is needed.
        if slope == 0:
            form = forms.Activation(low=0)
            return Rule(lambda x: maximum(x, 0), lambda x, y, dy: dy * (y > 0), form=form)
        form = forms.Activation(slope)
        if slope > 0:
            return Rule(leaky, lambda x, y, dy, slope: where(y > 0, dy, dy * slope), (slope,), form)
        return Rule(leaky, lambda x, y, dy, slope: where(x > 0, dy, dy * slope), (slope,), form)


@register_layer("Sigmoid")
class Sigmoid(ElementwiseLayer):
    blocks = ("sigmoid_param",)

    def choose_rule(self) -> Rule:
        return Rule(sigmoid, lambda x, y, dy: dy * y * (1 - y))


@register_layer("TanH")
class TanH(ElementwiseLayer):
    blocks = ("tanh_param",)

    def choose_rule(self) -> Rule:
        return Rule(lambda x: tanh(x), lambda x, y, dy: dy * (1 - y * y))


@register_layer("AbsVal")
class AbsVal(ElementwiseLayer):
    def choose_rule(self) -> Rule:
        return Rule(magnitude, lambda x, y, dy: dy * sign(x))


@register_layer("BNLL")
class BNLL(ElementwiseLayer):
    """y = log(1 + exp(x))"""

    def choose_rule(self) -> Rule:
        return Rule(softplus, lambda x, y, dy: dy * sigmoid(x))


def elu(x: Symbol, alpha: Symbol) -> Symbol:
    return maximum(x, 0) + alpha * (exp(minimum(x, 0)) - 1)


@register_layer("ELU")
class ELU(ElementwiseLayer):
    blocks = ("elu_param",)

    def choose_rule(self) -> Rule:
        return Rule(
            elu,
            lambda x, y, dy, alpha: where(x > 0, dy, dy * alpha * exp(minimum(x, 0))),
            (self.layer_param.elu_param.alpha,),
        )


@register_layer("Swish")
class Swish(ElementwiseLayer):
    """y = x * sigmoid(beta * x)"""

    blocks = ("swish_param",)

    def choose_rule(self) -> Rule:
        def gradient(x: Symbol, y: Symbol, dy: Symbol, beta: Symbol) -> Symbol:
            gate = sigmoid(beta * x)
            return dy * gate * (1 + beta * x * (1 - gate))

        beta = self.layer_param.swish_param.beta
        return Rule(lambda x, beta: x * sigmoid(beta * x), gradient, (beta,))


@register_layer("Clip")
class Clip(ElementwiseLayer):
    blocks = ("clip_param",)

    def choose_rule(self) -> Rule:
        param = self.layer_param.clip_param
        require(param.HasField("min") and param.HasField("max"), "clip_param needs min and max")
        require(param.min <= param.max, f"min {param.min:g} is over max {param.max:g}")
        return Rule(
            lambda x, low, high: maximum(minimum(x, high), low),
            lambda x, y, dy, low, high: dy * (x >= low) * (x <= high),
            (param.min, param.max),
            forms.Activation(low=param.min, high=param.max),
        )


@register_layer("Threshold")
class Threshold(ElementwiseLayer):
    blocks = ("threshold_param",)

    def choose_rule(self) -> Rule:
        level = self.layer_param.threshold_param.threshold
        return Rule(lambda x, level: x > level, lambda x, y, dy, level: 0, (level,))


def _log_of_base(base: float) -> float:
    require(base == -1 or 0 < base < inf, f"base must be positive, or -1 for e, not {base:g}")
    return 1.0 if base == -1 else math.log(base)


@register_layer("Exp")
class Exp(ElementwiseLayer):
    """y = base ** (shift + scale * x)"""

    blocks = ("exp_param",)

    def choose_rule(self) -> Rule:
        param = self.layer_param.exp_param
        log_base = _log_of_base(param.base)
        return Rule(
            lambda x, scale, shift: exp(scale * x + shift),
            lambda x, y, dy, scale, shift: dy * y * scale,
            (log_base * param.scale, log_base * param.shift),
        )


@register_layer("Log")
class Log(ElementwiseLayer):
    """y = log(shift + scale * x) / log(base)"""

    blocks = ("log_param",)

    def choose_rule(self) -> Rule:
        param = self.layer_param.log_param
        require(param.base != 1, "a logarithm's base cannot be 1")
        return Rule(
            lambda x, scale, shift, unit: log(scale * x + shift) * unit,
            lambda x, y, dy, scale, shift, unit: dy * (scale * unit) / (scale * x + shift),
            (param.scale, param.shift, 1 / _log_of_base(param.base)),
        )


@register_layer("Power")
class Power(ElementwiseLayer):
    """y = (shift + scale * x) ** power"""

    blocks = ("power_param",)

    def choose_rule(self) -> Rule:
        param = self.layer_param.power_param
        line = param.scale, param.shift
        if param.power * param.scale == 0:
            settings = param.shift, param.power
            return Rule(lambda x, b, p: b**p, lambda x, y, dy, b, p: 0, settings)
        if param.power == 1:
            form = forms.ChannelAffine(*line)
            return Rule(lambda x, a, b: a * x + b, lambda x, y, dy, a, b: dy * a, line, form)
        if param.power == 2:
            return Rule(
                lambda x, a, b: square(a * x + b),
                lambda x, y, dy, a, b: dy * (2 * a) * (a * x + b),
                line,
            )
        return Rule(
            lambda x, a, b, p: (a * x + b) ** p,
            lambda x, y, dy, a, b, p: dy * (p * a) * (a * x + b) ** (p - 1),
            (*line, param.power),
        )
