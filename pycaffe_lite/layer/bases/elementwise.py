"""The base of layers that apply one formula to each element."""

from __future__ import annotations

from typing import NamedTuple

from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import Function, trace
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors


class Rule(NamedTuple):
    """y = value(x, *settings) and dx = gradient(x, y, dy, *settings).

    With a `form`, the layer can become a part of the convolution before it.
    """

    value: Function
    gradient: Function
    settings: tuple[float, ...] = ()
    form: forms.ChannelAffine | forms.Activation | None = None


class ElementwiseLayer(ComputeLayer):
    works_in_place = True
    fixed_map = coordinates.KEPT

    def choose_rule(self) -> Rule:
        raise NotImplementedError

    def resolve(self, bottom: Shapes) -> Shapes:
        self.rule = self.choose_rule()
        return bottom

    def form(self) -> forms.Form:
        value, _, settings, form = self.rule
        return form or forms.Elementwise(trace(value, 1 + len(settings)), settings)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0], self.rule.value, bottom[0], *self.rule.settings)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = bottom[0], top[0]
        program.map(x.diff, self.rule.gradient, x.data, y.data, y.diff, *self.rule.settings)
