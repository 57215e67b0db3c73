"""Forks' layers that only move values."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.routing import Cropping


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


@register_layer("Transpose")
class Transpose(Transposing):
    """Permute, with every axis listed."""

    blocks = ("transpose_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view, self.order = bottom[0], tuple(self.layer_param.transpose_param.dim)
        is_order = sorted(self.order) == list(range(len(self.view)))
        require(is_order, f"{list(self.order)} is not an order of the axes of {self.view}")
        return [tuple(self.view[axis] for axis in self.order)]


@register_layer("Reorg")
class Reorg(Transposing):
    """Darknet's shuffle, which has the shapes of space-to-depth but not its order."""

    blocks = ("reorg_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (height, width) = self.layer_param.reorg_param, image_size(bottom[0])
        images, channels = bottom[0][:2]
        stride = param.stride
        require(stride, "stride is missing or 0")
        area = stride * stride
        fits = channels % area == 0 and (param.reverse or height % stride == width % stride == 0)
        require(fits, f"stride {stride} does not divide the shape {bottom[0]}")
        if param.reverse:
            self.view = images, stride, stride, channels // area, height, width
            self.order = 0, 3, 4, 1, 5, 2
            return [(images, channels // area, height * stride, width * stride)]
        self.view = images, channels // area, height, stride, width, stride
        self.order = 0, 3, 5, 1, 2, 4
        return [(images, channels * area, height // stride, width // stride)]


@register_layer("Tiling")
class Tiling(Transposing):
    """Pixel shuffle: each group of tile_dim * tile_dim channels becomes a square of pixels."""

    blocks = ("tiling_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        side, (height, width) = self.layer_param.tiling_param.tile_dim, image_size(bottom[0])
        images, channels = bottom[0][:2]
        require(side and channels % side**2 == 0, f"tile_dim {side} does not suit {bottom[0]}")
        self.view = images, channels // side**2, side, side, height, width
        self.order = 0, 1, 4, 2, 5, 3
        return [(*self.view[:2], height * side, width * side)]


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
