"""Forks' layers that only move values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.forms import Size, copied
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.routing import Cropping

IMAGES, HEIGHT, WIDTH = copied([0, 2, 3])


class Transposing(ComputeLayer):
    def permutation_of(self, shape: Shape) -> forms.Permute:
        raise NotImplementedError

    def resolve(self, bottom: Shapes) -> Shapes:
        self.permutation = self.permutation_of(bottom[0])
        return self.permutation.result_shapes(bottom)

    def form(self) -> forms.Form | None:
        return self.permutation

    def _views(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        moved = x.reshape(*self.permutation.seen_shape(x.shape)).transpose(*self.permutation.order)
        return moved, y.reshape(*moved.shape)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(*reversed(self._views(bottom[0], top[0])))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.copy(*self._views(bottom[0].diff, top[0].diff))


def _transposition(order: Sequence[int], listed: Sequence[int], shape: Shape) -> forms.Permute:
    axes = range(len(shape))
    require(sorted(order) == list(axes), f"{list(listed)} is not an order of the axes of {shape}")
    return forms.Permute(copied(axes), tuple(order), copied(order))


@register_layer("Permute")
class Permute(Transposing):
    """Axes that `order` leaves out follow in their old order."""

    blocks = ("permute_param",)

    def permutation_of(self, shape: Shape) -> forms.Permute:
        listed = self.layer_param.permute_param.order
        others = [axis for axis in range(len(shape)) if axis not in listed]
        return _transposition([*listed, *others], listed, shape)


@register_layer("ShuffleChannel")
class ShuffleChannel(Transposing):
    blocks = ("shuffle_channel_param",)
    fixed_map = coordinates.KEPT

    def permutation_of(self, shape: Shape) -> forms.Permute:
        groups = self.layer_param.shuffle_channel_param.group
        complaint = f"group {groups} does not divide the channels of {{}}"
        require(groups and len(shape) >= 2, complaint.format(shape))
        pixels = Size(tuple(range(2, len(shape))))
        seen = IMAGES, Size((), groups), Size((1,), over=groups), pixels
        return forms.Permute(seen, (0, 2, 1, 3), copied(range(len(shape))), complaint)


@register_layer("CropCenter")
class CropCenter(Cropping):
    """Cuts crop_size[axis] off both ends of each axis."""

    blocks = ("crop_center_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        cuts = self.layer_param.crop_center_param.crop_size
        return coordinates.CoordinateMap(1, 1, -np.array(cuts[2:], int))

    def resolve(self, bottom: Shapes) -> Shapes:
        shape, cuts = bottom[0], list(self.layer_param.crop_center_param.crop_size)
        require(len(cuts) == len(shape), f"crop_size needs one value for each axis of {shape}")
        return self.cropped(bottom, forms.Crop(0, tuple(cuts)))


@register_layer("Transpose")
class Transpose(Transposing):
    """Permute, with every axis listed."""

    blocks = ("transpose_param",)

    def permutation_of(self, shape: Shape) -> forms.Permute:
        order = self.layer_param.transpose_param.dim
        return _transposition(order, order, shape)


@register_layer("Reorg")
class Reorg(Transposing):
    """Darknet's shuffle, which has the shapes of space-to-depth but not its order."""

    blocks = ("reorg_param",)

    def permutation_of(self, shape: Shape) -> forms.Permute:
        param = self.layer_param.reorg_param
        image_size(shape)
        stride = param.stride
        require(stride, "stride is missing or 0")
        complaint = f"stride {stride} does not divide the shape {{}}"
        phases = Size((), stride)
        depth = Size((1,), over=stride**2)
        if param.reverse:
            seen = IMAGES, phases, phases, depth, HEIGHT, WIDTH
            sizes = IMAGES, depth, Size((2,), stride), Size((3,), stride)
            return forms.Permute(seen, (0, 3, 4, 1, 5, 2), sizes, complaint)
        seen = IMAGES, depth, HEIGHT, phases, WIDTH, phases
        sizes = IMAGES, Size((1,), stride**2), Size((2,), over=stride), Size((3,), over=stride)
        return forms.Permute(seen, (0, 3, 5, 1, 2, 4), sizes, complaint)


@register_layer("Tiling")
class Tiling(Transposing):
    """Pixel shuffle: each group of tile_dim * tile_dim channels becomes a square of pixels."""

    blocks = ("tiling_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        return coordinates.of_repeats((self.layer_param.tiling_param.tile_dim,))

    def permutation_of(self, shape: Shape) -> forms.Permute:
        side = self.layer_param.tiling_param.tile_dim
        image_size(shape)
        complaint = f"tile_dim {side} does not suit {{}}"
        require(side, complaint.format(shape))
        phases = Size((), side)
        depth = Size((1,), over=side**2)
        seen = IMAGES, depth, phases, phases, HEIGHT, WIDTH
        sizes = IMAGES, depth, Size((2,), side), Size((3,), side)
        return forms.Permute(seen, (0, 1, 4, 2, 5, 3), sizes, complaint)


class Mirroring(ComputeLayer):
    axes: Sequence[int]

    def _mirrored(self, x: Tensor) -> Tensor:
        steps = (-1 if axis in self.axes else 1 for axis in range(len(x.shape)))
        return x[tuple(slice(None, None, step) for step in steps)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0], self._mirrored(bottom[0]))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.copy(bottom[0].diff, self._mirrored(top[0].diff))


@register_layer("Flip")
class Flip(Mirroring):
    blocks = ("flip_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.flip_param
        image_size(bottom[0])
        self.axes = [2] * param.flip_height + [3] * param.flip_width
        return bottom


@register_layer("Reverse")
class Reverse(Mirroring):
    blocks = ("reverse_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.axes = [canonical_axis(self.layer_param.reverse_param.axis, bottom[0])]
        return bottom
