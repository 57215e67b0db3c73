"""The base of layers that apply one formula to each element."""

from __future__ import annotations

from typing import NamedTuple

from pycaffe_lite.backend.formula import Function
from pycaffe_lite.backend.program import Program
from pycaffe_lite.layer.compute import ComputeLayer, Pairs, Shapes, Tensors


class Rule(NamedTuple):
    """y = value(x, *settings) and dx = gradient(x, y, dy, *settings)."""

    value: Function
    gradient: Function
    settings: tuple[float, ...] = ()


class ElementwiseLayer(ComputeLayer):
    works_in_place = True

    def choose_rule(self) -> Rule:
        raise NotImplementedError

    def resolve(self, bottom: Shapes) -> Shapes:
        self.rule = self.choose_rule()
        return bottom

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.map(top[0], self.rule.value, bottom[0], *self.rule.settings)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, y = bottom[0], top[0]
        program.map(x.diff, self.rule.gradient, x.data, y.data, y.diff, *self.rule.settings)
