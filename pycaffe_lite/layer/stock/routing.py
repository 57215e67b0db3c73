"""Layers that only move values: Split, Silence, Concat, Slice, Crop and Tile."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import prod

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import at_least, canonical_axis, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.eltwise import describe_fold
from pycaffe_lite.proto import caffe_pb2


@register_layer("Split")
class Split(ComputeLayer):
    """The tops share the bottom's data, and their diffs are summed."""

    tops = at_least(1)
    shares_data = True
    fixed_map = coordinates.KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        return [bottom[0]] * self.top_count

    def form(self) -> forms.Form:
        return forms.Identity()

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        describe_fold(program, bottom[0].diff, [y.diff for y in top])


@register_layer("Silence")
class Silence(ComputeLayer):
    """Keeps its bottoms from being outputs of the net."""

    bottoms, tops = at_least(1), exactly(0)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        for x in bottom:
            if x.wanted:
                program.copy(x.diff, 0.0)


def _axis_or_legacy(
    param: caffe_pb2.ConcatParameter | caffe_pb2.SliceParameter, legacy: str, shape: Shape
) -> int:
    if not param.HasField(legacy):  # type: ignore[arg-type]
        return canonical_axis(param.axis, shape)
    require(not param.HasField("axis"), f"give axis or {legacy}, not both")
    return canonical_axis(getattr(param, legacy), shape, legacy)


def _sections(whole: Tensor, axis: int, parts: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part beside its section of the whole, both as matrices."""
    whole, start = whole.grouped(axis), 0
    for part in (part.grouped(axis) for part in parts):
        yield part, whole[:, start : start + part.shape[1]]
        start += part.shape[1]


@register_layer("Concat")
class Concat(ComputeLayer):
    blocks = ("concat_param",)
    bottoms = at_least(1)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        param = self.layer_param.concat_param
        axis = param.concat_dim if param.HasField("concat_dim") else param.axis
        return coordinates.kept_unless_spatial(axis) or coordinates.FIRST_KEPT

    def resolve(self, bottom: Shapes) -> Shapes:
        self.axis = _axis_or_legacy(self.layer_param.concat_param, "concat_dim", bottom[0])
        self.shares_data = self.shares_diff = len(bottom) == 1
        return forms.Concat(self.axis).result_shapes(bottom)

    def form(self) -> forms.Form:
        return forms.Identity() if self.shares_data else forms.Concat(self.axis)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for x, section in _sections(top[0], self.axis, bottom):
            program.copy(section, x)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        sections = _sections(top[0].diff, self.axis, [x.diff for x in bottom])
        for dx, section in itertools.compress(sections, (x.wanted for x in bottom)):
            program.copy(dx, section)


@register_layer("Slice")
class Slice(ComputeLayer):
    """Cuts at each slice_point, or into equal parts."""

    blocks = ("slice_param",)
    tops = at_least(1)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        param = self.layer_param.slice_param
        axis = param.slice_dim if param.HasField("slice_dim") else param.axis
        return coordinates.kept_unless_spatial(axis)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, parts = self.layer_param.slice_param, self.top_count
        self.axis = _axis_or_legacy(param, "slice_dim", bottom[0])
        self.shares_data = self.shares_diff = parts == 1
        points = tuple(param.slice_point)
        require(len(points) in (0, parts - 1), f"{parts} tops need {parts - 1} slice_point values")
        self.slicing = forms.Slice(self.axis, points, parts)
        return self.slicing.result_shapes(bottom)

    def form(self) -> forms.Form:
        return forms.Identity() if self.shares_data else self.slicing

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for y, section in _sections(bottom[0], self.axis, top):
            program.copy(y, section)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        for dy, section in _sections(bottom[0].diff, self.axis, [y.diff for y in top]):
            program.copy(section, dy)


class Cropping(ComputeLayer):
    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def cropped(self, bottom: Shapes, form: forms.Crop) -> Shapes:
        """For `resolve` to return."""
        self.crop = form
        (top,) = form.result_shapes(bottom)
        self.region = tuple(
            slice(at, at + size) for at, size in zip(form.offsets, top, strict=True)
        )
        return [top]

    def form(self) -> forms.Form:
        return self.crop

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0], bottom[0][self.region])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.copy(bottom[0].diff, 0.0)
        program.copy(bottom[0].diff[self.region], top[0].diff)


@register_layer("Crop")
class Crop(Cropping):
    """Cuts the first bottom to the second one's sizes, on the axes from `axis` on."""

    blocks = ("crop_param",)
    bottoms = exactly(2)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        param = self.layer_param.crop_param
        return coordinates.CoordinateMap(param.axis - 1, 1, -np.array(param.offset or [0], int))

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (shape, model) = self.layer_param.crop_param, bottom
        require(len(shape) == len(model), f"the shapes {shape} and {model} differ in their axes")
        axis, given = canonical_axis(param.axis, shape), list(param.offset)
        cropped = len(shape) - axis
        require(len(given) in (0, 1, cropped), f"{len(given)} offsets are given for {cropped} axes")
        offsets = [0] * axis + (given if len(given) > 1 else (given or [0]) * cropped)
        return self.cropped(bottom, forms.Crop(axis, tuple(offsets)))


@register_layer("Tile")
class Tile(ComputeLayer):
    blocks = ("tile_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        return coordinates.kept_unless_spatial(self.layer_param.tile_param.axis)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.tile_param, bottom[0]
        self.axis = axis = canonical_axis(param.axis, shape)
        require(param.tiles > 0, "tiles is missing or not positive")
        self.view = prod(shape[:axis]), param.tiles, prod(shape[axis:])
        return [(*shape[:axis], shape[axis] * param.tiles, *shape[axis + 1 :])]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0].reshape(*self.view), bottom[0].grouped(self.axis)[:, None])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        dx = bottom[0].diff.grouped(self.axis)[:, None]
        program.sum(dx, identity, top[0].diff.reshape(*self.view))
