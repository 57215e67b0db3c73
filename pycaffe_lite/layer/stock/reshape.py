"""Reshape and Flatten: another shape for the same memory."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.forms import Size, copied
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Shapes
from pycaffe_lite.layer.registry import register_layer


class View(ComputeLayer):
    shares_data = shares_diff = works_in_place = True

    def view_of(self, shape: Shape) -> forms.View:
        raise NotImplementedError

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view = self.view_of(bottom[0])
        shapes = self.view.result_shapes(bottom)
        assert shapes
        return shapes

    def form(self) -> forms.Form:
        return self.view


@register_layer("Reshape")
class Reshape(View):
    """Replaces num_axes axes from `axis` on. A 0 copies the bottom's size; a -1 is inferred."""

    blocks = ("reshape_param",)

    def view_of(self, shape: Shape) -> forms.View:
        param = self.layer_param.reshape_param
        sizes = list(param.shape.dim)
        start = param.axis if param.axis >= 0 else len(shape) + 1 + param.axis
        stop = len(shape) if param.num_axes == -1 else start + param.num_axes
        require(
            0 <= start <= stop <= len(shape),
            f"axis {param.axis} and num_axes {param.num_axes} do not fit the shape {shape}",
        )
        require(
            sizes.count(-1) <= 1 and min(sizes, default=0) >= -1,
            f"in {sizes}, one size at most may be -1, and none less",
        )
        require(
            0 not in sizes[len(shape) - start :], f"a 0 in {sizes} copies an axis {shape} lacks"
        )
        start = self.first_replaced(shape, start, stop)
        copies = [axis for axis, size in enumerate(sizes, start) if size == 0]
        kept = {*range(start), *copies, *range(stop, len(shape))}
        rest = tuple(axis for axis in range(len(shape)) if axis not in kept)
        inferred = Size(rest, over=prod(size for size in sizes if size > 0))
        replaced = [
            inferred if size == -1 else Size((), size) if size else Size((axis,))
            for axis, size in enumerate(sizes, start)
        ]
        rule = (*copied(range(start)), *replaced, *copied(range(stop, len(shape))))
        return forms.View(rule, f"the shape {{}} cannot be reshaped by {sizes}")

    def first_replaced(self, shape: Shape, start: int, stop: int) -> int:
        return start


@register_layer("Flatten")
class Flatten(View):
    """Merges the axes from `axis` to `end_axis`."""

    blocks = ("flatten_param",)

    def view_of(self, shape: Shape) -> forms.View:
        param = self.layer_param.flatten_param
        start, end = (
            canonical_axis(param.axis, shape),
            canonical_axis(param.end_axis, shape, "end_axis"),
        )
        require(start <= end + 1, f"axis {param.axis} comes after end_axis {param.end_axis}")
        merged = Size(tuple(range(start, end + 1)))
        return forms.View((*copied(range(start)), merged, *copied(range(end + 1, len(shape)))))
