"""Layers that change an image's size: the two called Upsample, Interp, Resize and MaskResize."""

from __future__ import annotations

from math import prod

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.resampling import Side, Taps, aligned_bilinear, fixed_sides, nearest
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.labels import describe_range_check
from pycaffe_lite.layer.parts.resampler import ResamplingLayer
from pycaffe_lite.layer.registry import register_layer


@register_layer("Upsample")
class Upsample(ComputeLayer):
    """Repeats each pixel; with a MAX pooling's mask as a second bottom, undoes the pooling."""

    blocks = ("upsample_param",)
    bottoms = between(1, 2)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        return coordinates.of_repeats(self._scales(unpools=len(self.layer_param.bottom) == 2))

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def _scales(self, unpools: bool) -> tuple[int, int]:
        param = self.layer_param.upsample_param
        if param.HasField("scale_h") or param.HasField("scale_w"):
            return param.scale_h, param.scale_w
        scale = param.scale if param.HasField("scale") or unpools else 1
        return scale, scale

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape, self.unpools = self.layer_param.upsample_param, bottom[0], len(bottom) == 2
        require_same(bottom)
        require(
            len(shape) >= 2, f"the bottom needs a height and a width, and has the shape {shape}"
        )
        self.scales = self._scales(self.unpools)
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

    def form(self) -> forms.Form | None:
        return None if self.unpools else forms.Resize(nearest, tuple(map(Side, self.scales)))

    def _repeated(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The channels keep an axis of their own, so that NHWC images are views too."""
        *leading, height, width = x.shape
        planes = prod(leading[:1]), prod(leading[1:])
        down, across = self.scales
        old = x.reshape(*planes, height, 1, width, 1)
        return old, y.reshape(*planes, height, down, width, across)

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


@register_layer("Interp")
class Interp(ResamplingLayer):
    """Bilinear resizing with the corners aligned. An optional second bottom gives the size."""

    blocks = ("interp_param",)
    bottoms = between(1, 2)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        """Only a zoom has the same scale at every size."""
        param = self.layer_param.interp_param
        if len(self.layer_param.bottom) == 2 or self._sides()[0].over != 1:
            return None
        zoom = self._sides()[0].times
        return coordinates.CoordinateMap(1, zoom, zoom * param.pad_beg) if zoom else None

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.interp_param
        require(
            max(param.pad_beg, param.pad_end) <= 0,
            "pad_beg and pad_end crop, so cannot be positive",
        )
        require(min(param.zoom_factor, param.shrink_factor) >= 1, "the factors must be at least 1")
        sides = None if bottom[1:] else self._sides()
        margins = -param.pad_beg, -param.pad_end
        return self.resized(bottom, forms.Resize(aligned_bilinear, sides, margins))

    def _sides(self) -> tuple[Side, ...]:
        param = self.layer_param.interp_param
        factors = param.HasField("zoom_factor") + param.HasField("shrink_factor")
        if factors != 1 and param.HasField("height") and param.HasField("width"):
            return fixed_sides((param.height, param.width))
        require(factors, "give zoom_factor, shrink_factor, or height and width")
        return (Side(less=1, over=param.shrink_factor, times=param.zoom_factor, plus=1),) * 2


def _scaled(size: Shape, *factors: float) -> tuple[Side, ...]:
    """`size` serves where a factor is 0."""
    require(all(0 <= factor < 2**15 for factor in factors), f"the factors cannot be {factors}")
    pairs = zip(factors, size, strict=True)
    return tuple(Side(times=factor) if factor else Side(plus=side) for factor, side in pairs)


@register_layer("Resize")
class Resize(ResamplingLayer):
    """NormFace's fork's: bilinear from the corner, with 0 beyond the last pixel."""

    blocks = ("resize_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.resize_param
        size = param.height, param.width
        sides = fixed_sides(size)
        if param.is_pyramid_test:
            sides = _scaled(size, param.out_height_scale, param.out_width_scale)
        return self.resized(bottom, forms.Resize(self._taps, sides))

    @staticmethod
    def _taps(axis: int, old: Shape, new: Shape) -> Taps:
        return Taps.linear(np.arange(new[axis]) * old[axis] / new[axis], old[axis])


@register_layer("MaskResize")
class MaskResize(ResamplingLayer):
    """Bilinear from the corner, with 0 from half a pixel beyond the last."""

    blocks = ("mask_resize_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.mask_resize_param
        size = param.output_height, param.output_width
        sides = _scaled(size, param.factor_height, param.factor_width)
        return self.resized(bottom, forms.Resize(self._taps, sides))

    @staticmethod
    def _taps(axis: int, old: Shape, new: Shape) -> Taps:
        positions = np.arange(new[axis]) * old[axis] / new[axis]
        indices, weights = Taps.linear(np.minimum(positions, old[axis] - 1), old[axis])
        return Taps(indices, weights * (positions <= old[axis] - 0.5))
