"""The flow nets' ways to change an image's size. A second bottom may give that size."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import where
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.resampling import Taps, aligned_bilinear, fixed_sides
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import at_least, between
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.resampler import Resampler, ResamplingLayer
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import ResampleParameter

LARGEST_SHARE_OF_NAN = 0.5


def _triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _keys(x: Array) -> Array:
    near = x * x * (1.5 * x - 2.5) + 1
    far = x * (x * (2.5 - 0.5 * x) - 4) + 2
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


@register_layer("Resample")
class Resample(ResamplingLayer):
    """As in its fork, each axis is offset by half of the other one's step."""

    blocks = ("resample_param",)
    bottoms = between(1, 2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.resample_param
        require(param.type != param.AREA, "the type AREA is refused, as in its fork")
        sides = None if bottom[1:] else fixed_sides((param.height, param.width))
        sampling = functools.partial(self._taps, param.type, param.antialias)
        return self.resized(bottom, forms.Resize(sampling, sides))

    @staticmethod
    def _taps(kind: int, antialias: bool, axis: int, old: Shape, new: Shape) -> Taps:
        steps = np.divide(old, new)
        positions = np.arange(new[axis]) * steps[axis] + steps[1 - axis] / 2 - 0.5
        if kind == ResampleParameter.NEAREST:
            nearest = np.floor(positions + 0.5).clip(0, old[axis] - 1)[None]
            return Taps(nearest, np.ones(nearest.shape))
        unit = steps[axis] if antialias and steps.max() > 1 else 1
        weigh, reach = (_keys, 2) if kind == ResampleParameter.CUBIC else (_triangle, 1)
        return Taps.around(positions, old[axis], reach * unit, lambda far: weigh(far / unit))


@register_layer("Downsample")
class Downsample(ResamplingLayer):
    """A weighted mean that leaves NaNs out, unless they weigh over half as much as the rest."""

    blocks = ("downsample_param",)
    bottoms = between(1, 2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.downsample_param
        sides = None if bottom[1:] else fixed_sides((param.top_height, param.top_width))
        return self.resized(bottom, forms.Resize(self._taps, sides))

    @staticmethod
    def _taps(axis: int, old: Shape, new: Shape) -> Taps:
        step = max(old[axis] - 1, 1) / max(new[axis] - 1, 1)
        positions = np.arange(new[axis]) * step
        return Taps.around(positions, old[axis], step, lambda far: _triangle(far / step))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, y = bottom[0], top[0]
        part, known = self.scratch("part", x.shape), self.scratch("known", y.shape)
        resampler = Resampler(self, self.resize)
        program.map(part, lambda x: x == x, x)
        resampler.describe_forward(program, part, known)
        program.map(part, lambda x: where(x == x, x, 0), x)
        resampler.describe_forward(program, part, y)
        terms = y, known, LARGEST_SHARE_OF_NAN, math.nan
        program.map(y, lambda y, n, most, nan: where(1 - n > most * n, nan, y / n), *terms)


@register_layer("Accum")
class Accum(ResamplingLayer):
    """Resizes every bottom as Interp does, and joins their channels."""

    blocks = ("accum_param",)
    bottoms = at_least(1)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < self.joined

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.accum_param
        self.joined = len(bottom) - param.have_reference
        sizes = np.array(list(map(image_size, bottom)))
        require(self.joined and sizes.all(), "it needs a bottom to resize, and none may be empty")
        require_same([shape[:1] for shape in bottom[: self.joined]])
        size = sizes[-1] if param.have_reference else sizes.max(axis=0)
        multiple = param.size_divisible_by
        asked = -(-size // multiple) * multiple if multiple else [param.top_height, param.top_width]
        if not param.have_reference and (asked > size).all():
            size = np.array(asked)
        channels = sum(shape[1] for shape in bottom[: self.joined])
        form = forms.Resize(aligned_bilinear, fixed_sides(size.tolist()))
        return self.resized([(bottom[0][0], channels, 1, 1)], form)

    def _parts(self, bottom: Tensors, y: Tensor) -> Iterator[tuple[Resampler, Tensor, Tensor]]:
        """Each bottom's channels of the top, and a dense stand-in for them."""
        start = 0
        for index, x in enumerate(bottom[: self.joined]):
            part = y[:, start : start + x.shape[1]]
            resampler = Resampler(self, self.resize, str(index))
            yield resampler, part, self.scratch(f"part {index}", part.shape)
            start += x.shape[1]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        for x, (resampler, part, dense) in zip(bottom, self._parts(bottom, top[0]), strict=False):
            resampler.describe_forward(program, x, dense)
            program.copy(part, dense)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        parts = self._parts([x.diff for x in bottom], top[0].diff)
        for x, (resampler, part, dense) in zip(bottom, parts, strict=False):
            if x.wanted:
                program.copy(dense, part)
                resampler.describe_backward(program, x.diff, dense)
