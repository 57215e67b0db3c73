"""Layers that change an image's size: the two called Upsample, Interp, Resize and MaskResize."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import identity, product
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.labels import describe_range_check
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.resampler import ResamplingLayer, Taps
from pycaffe_lite.layer.registry import register_layer


@register_layer("Upsample")
class Upsample(ComputeLayer):
    """Repeats each pixel; with a MAX pooling's mask as a second bottom, undoes the pooling."""

    blocks = ("upsample_param",)
    bottoms = between(1, 2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape, self.unpools = self.layer_param.upsample_param, bottom[0], len(bottom) == 2
        require_same(bottom)
        require(
            len(shape) >= 2, f"the bottom needs a height and a width, and has the shape {shape}"
        )
        self.scales = (param.scale if param.HasField("scale") or self.unpools else 1,) * 2
        if param.HasField("scale_h") or param.HasField("scale_w"):
            self.scales = param.scale_h, param.scale_w
        self.trims, self.fixed_size = (
            (param.pad_out_h, param.pad_out_w),
            (param.upsample_h, param.upsample_w),
        )
        size = tuple(
            n * scale - trim
            for n, scale, trim in zip(shape[-2:], self.scales, self.trims, strict=True)
        )
        size = self.fixed_size if any(self.fixed_size) else size
        require(
            self.unpools or not any(self.trims + self.fixed_size),
            "a size or a pad_out needs the mask",
        )
        require(min(size) > 0, f"these settings give the size {size}")
        return [shape[:-2] + size]

    def _repeated(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        rows, width = x.grouped(len(x.shape) - 1).shape
        return x.reshape(rows, 1, width, 1), y.reshape(rows, self.scales[0], width, self.scales[1])

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if not self.unpools:
            program.copy(*reversed(self._repeated(bottom[0], top[0])))
            return
        x, mask, y = map(_planes, (*bottom, top[0]))
        describe_range_check(self, program, "the mask's index", mask, y.shape[1])
        program.copy(y, 0.0)
        program.add(ops.Gather(y[:, :, None], mask, x[:, :, None], "put"))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        if self.unpools:
            dx, mask, dy = map(_planes, (bottom[0].diff, bottom[1].data, top[0].diff))
            program.add(ops.Gather(dy[:, :, None], mask, dx[:, :, None]))
        else:
            dx, dy = self._repeated(bottom[0].diff, top[0].diff)
            program.sum(dx, identity, dy)


def _planes(tensor: Tensor) -> Tensor:
    return tensor.grouped(len(tensor.shape) - 2)


class _Neighbours(NamedTuple):
    """For each new sample along an axis: the two old ones around it, and the second's share."""

    first: Tensor
    second: Tensor
    share: Tensor


@register_layer("Interp")
class Interp(ComputeLayer):
    """Bilinear resizing with the corners aligned. An optional second bottom gives the size."""

    blocks = ("interp_param",)
    bottoms = between(1, 2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.interp_param
        require(
            max(param.pad_beg, param.pad_end) <= 0,
            "pad_beg and pad_end crop, so cannot be positive",
        )
        require(min(param.zoom_factor, param.shrink_factor) >= 1, "the factors must be at least 1")
        self.seen = tuple(size + param.pad_beg + param.pad_end for size in image_size(bottom[0]))
        factors = param.HasField("zoom_factor") + param.HasField("shrink_factor")
        self.is_fixed = factors != 1 and param.HasField("height") and param.HasField("width")
        if bottom[1:]:
            self.size = image_size(bottom[1])
        elif self.is_fixed:
            self.size = param.height, param.width
        else:
            require(factors, "give zoom_factor, shrink_factor, or height and width")
            self.size = tuple(
                (n - 1) // param.shrink_factor * param.zoom_factor + 1 for n in self.seen
            )
        require(
            min(*self.seen, *self.size) > 0,
            f"the size {self.seen} cannot be resized to {self.size}",
        )
        return [bottom[0][:2] + self.size]

    def _neighbours(self, axis: int) -> _Neighbours:
        old, new = self.seen[axis], self.size[axis]
        position = np.arange(new) * ((old - 1) / max(new - 1, 1))
        first, skipped = np.floor(position), -self.layer_param.interp_param.pad_beg
        values = (
            first + skipped,
            np.minimum(first + 1, old - 1) + skipped,
            (position - first)[:, None],
        )
        return _Neighbours(*(Tensor.holding(each, self.blobs.dtype) for each in values))

    def _stages(self, x: Tensor, y: Tensor) -> list[tuple[Tensor, _Neighbours, Tensor]]:
        """The width is resized first and then the height, each as the middle one of three axes."""
        rows, planes = prod(x.shape[:3]), prod(x.shape[:2])
        wide = self.scratch("wide", (planes, x.shape[2], self.size[1]))
        return [
            (
                x.reshape(rows, x.shape[3], 1),
                self._neighbours(1),
                wide.reshape(rows, self.size[1], 1),
            ),
            (wide, self._neighbours(0), y.reshape(planes, *self.size)),
        ]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for stage, (x, near, y) in enumerate(self._stages(bottom[0], top[0])):
            other = self.scratch(f"other {stage}", y.shape)
            program.add(ops.Gather(x, near.first, y))
            program.add(ops.Gather(x, near.second, other))
            program.map(y, lambda a, b, share: a + (b - a) * share, y, other, near.share)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        for stage, (dx, near, dy) in reversed(
            list(enumerate(self._stages(bottom[0].diff, top[0].diff)))
        ):
            part = self.scratch(f"other {stage}", dy.shape)
            program.copy(dx, 0.0)
            program.map(part, lambda dy, share: dy * (1 - share), dy, near.share)
            program.add(ops.Gather(dx, near.first, part, "add"))
            program.map(part, product, dy, near.share)
            program.add(ops.Gather(dx, near.second, part, "add"))


@register_layer("Resize")
class Resize(ResamplingLayer):
    """NormFace's fork's: bilinear from the corner, with 0 beyond the last pixel."""

    blocks = ("resize_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.resize_param
        size = [param.height, param.width]
        if param.is_pyramid_test:
            size = _scaled(bottom[0], size, param.out_height_scale, param.out_width_scale)
        return self.resized(bottom[0], size)

    def taps(self, axis: int, old: Shape) -> Taps:
        return Taps.linear(np.arange(self.size[axis]) * old[axis] / self.size[axis], old[axis])


def _scaled(shape: Shape, otherwise: list[int], *factors: float) -> list[int]:
    require(all(0 <= factor < 2**15 for factor in factors), f"the factors cannot be {factors}")
    sides = zip(image_size(shape), factors, otherwise, strict=True)
    return [int(np.float32(side) * np.float32(by)) if by else other for side, by, other in sides]


@register_layer("MaskResize")
class MaskResize(ResamplingLayer):
    """Bilinear from the corner, with 0 from half a pixel beyond the last."""

    blocks = ("mask_resize_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.mask_resize_param
        size = [param.output_height, param.output_width]
        size = _scaled(bottom[0], size, param.factor_height, param.factor_width)
        return self.resized(bottom[0], size)

    def taps(self, axis: int, old: Shape) -> Taps:
        positions = np.arange(self.size[axis]) * old[axis] / self.size[axis]
        indices, weights = Taps.linear(np.minimum(positions, old[axis] - 1), old[axis])
        return Taps(indices, weights * (positions <= old[axis] - 0.5))
