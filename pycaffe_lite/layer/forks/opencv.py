"""The layers that OpenCV reads more freely than Caffe does, or gives other shapes."""

from __future__ import annotations

import dataclasses
from math import prod

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.stock.eltwise import Eltwise
from pycaffe_lite.layer.stock.reshape import Reshape
from pycaffe_lite.layer.stock.scale import Scale


class SpreadingEltwise(Eltwise):
    """A bottom may have one value for each sample and channel."""

    def top_shape(self, bottom: Shapes) -> Shape:
        whole = max(bottom, key=prod)
        per_channel = whole[:2] + (1,) * (len(whole) - 2)
        self.spreads = set(bottom) == {whole, per_channel} and whole != per_channel
        return whole if self.spreads else super().top_shape(bottom)

    def form(self) -> forms.Form | None:
        form = super().form()
        if not self.spreads or form is None:
            return form
        if not isinstance(form, forms.Elementwise):
            form = forms.Elementwise(trace(lambda a, b: a + b, 2))
        return dataclasses.replace(form, broadcasts=True)


class CountingScale(Scale):
    """A second bottom needs only as many values as some axes from `axis` on have."""

    def resolve_operand(self, bottom: Shapes, axis: int, num_axes: int) -> Shape:
        if len(bottom) == 2:
            rest = bottom[0][axis:]
            candidates = [bottom[1]] if rest[: len(bottom[1])] == bottom[1] else []
            candidates += [rest[:count] for count in range(len(rest) + 1)]
            fitting = (shape for shape in candidates if prod(shape) == prod(bottom[1]))
            operand = super().resolve_operand([bottom[0], next(fitting, bottom[1])], axis, num_axes)
            self.is_gated &= bottom[1][:2] == bottom[0][:2]
            return operand
        return super().resolve_operand(bottom, axis, num_axes)


class TrailingReshape(Reshape):
    """Sizes that are all given, and too few for the bottom, replace only its last axes."""

    def first_replaced(self, shape: Shape, start: int, stop: int) -> int:
        sizes = self.layer_param.reshape_param.shape.dim
        if min(sizes, default=0) <= 0:
            return start
        fitting = (first for first in range(start, stop) if prod(shape[first:stop]) == prod(sizes))
        return next(fitting, start)

    def form(self) -> forms.Form:
        """Which axes are replaced then depends on their sizes, so no rule holds for all."""
        is_all_given = min(self.layer_param.reshape_param.shape.dim, default=0) > 0
        return forms.View() if is_all_given else self.view
