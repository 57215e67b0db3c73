"""The layers with which flow nets take a mean off their pictures. They have no gradient."""

from __future__ import annotations

from math import prod

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.formula import Symbol, product, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.resampling import Taps, fixed_sides
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import Stored, at_least
from pycaffe_lite.layer.bases.compute import ComputeLayer, Shapes, Tensors
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.resampler import ResamplingLayer
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.reading import read_blob

CROP_MARGIN = 1.05  # the fork keeps its positions this far before the end


@register_layer("Mean")
class Mean(ComputeLayer):
    """output_scale * (input_scale * x +- mean_scale * mean), with a top for each bottom."""

    blocks = ("mean_param",)
    bottoms = tops = at_least(1)
    fixed_map = coordinates.KEPT

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        param = self.layer_param.mean_param
        require(param.HasField("operation"), "operation is missing")
        require(bool(param.file) != bool(param.value), "give either a file or values")
        self.mean = read_blob(param.file).values() if param.file else np.c_[param.value][:, None]
        require(self.mean.ndim >= 2 and self.mean.size, "the file holds no planes")

    def resolve(self, bottom: Shapes) -> Shapes:
        require(len(bottom) == self.top_count, "each bottom needs a top of its own")
        plane = self.mean.shape[-2:]
        for size in map(image_size, bottom):
            require(plane in (size, (1, 1)), f"the mean is {plane}, and the picture {size}")
        return bottom

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param = self.layer_param.mean_param
        factor = param.mean_scale * (1 if param.operation == param.ADD else -1)
        for x, y in zip(bottom, top, strict=True):
            planes = np.resize(self.mean, (x.shape[1], *self.mean.shape[-2:])) * factor
            terms = x, Tensor.holding(planes, x.dtype), param.input_scale, param.output_scale
            program.map(y, lambda x, mean, before, after: (x * before + mean) * after, *terms)


@register_layer("DataAugmentation")
class DataAugmentation(ResamplingLayer):
    """As deployed: a centre crop, less a mean.

    The blobs are a count of passes and, with recompute_mean, a mean picture and its channels'
    means. Those go on averaging the input until the count has passed that number.
    """

    blocks = ("augmentation_param",)
    statistics = (0, 1, 2)

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def wanted_from_file(self) -> range:
        return range(1, len(self.blobs))

    def adapt(self, stored: Stored) -> Stored:
        """A mean picture of another size gives way to its channels' means."""
        if len(self.blobs) == 1:
            return self.reshaped({index: stored[index] for index in stored.keys() & {0}})
        shape = self.blobs[1].shape
        if (
            {1, 2} <= stored.keys()
            and not stored[1].fits(shape)
            and stored[2].data.size == shape[1]
        ):
            picture = np.repeat(stored[2].data, prod(shape[2:]))
            stored = stored | {1: StoredBlob(shape, picture)}
        return self.reshaped(stored)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, size = self.layer_param.augmentation_param, image_size(bottom[0])
        self.crops = param.HasField("crop_height") and param.HasField("crop_width")
        crop = (param.crop_height, param.crop_width) if self.crops else size
        require(all(map(int.__le__, crop, size)), f"a crop of {crop} does not fit in {size}")
        channels = bottom[0][1]
        require(len(param.mean) in (0, channels), f"give a mean for each of {channels} channels")
        self.has_memory = bool(param.recompute_mean)
        shapes = [(1, 1, 1, 1), (1, channels, *crop), (1, channels, 1, 1)]
        self.expect_weights(*((shape, 0) for shape in shapes[: 1 + 2 * self.has_memory]))
        return self.resized(bottom, forms.Resize(self._taps, fixed_sides(crop)))

    @staticmethod
    def _taps(axis: int, old: Shape, new: Shape) -> Taps:
        positions = np.arange(new[axis]) + (old[axis] - new[axis]) / 2
        return Taps.linear(np.minimum(positions, old[axis] - CROP_MARGIN).clip(0), old[axis])

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, y = self.layer_param.augmentation_param, top[0]
        if self.crops:
            super().describe_forward(program, bottom, top)
        else:
            program.copy(y, bottom[0])
        mean: Tensor | float = 0.0
        if self.has_memory:
            self._describe_averaging(program, y)
            mean = self.weights[1 if param.mean_per_pixel else 2].data
        elif param.mean and not param.mean_per_pixel:
            mean = Tensor.holding(param.mean, y.dtype)[:, None, None]
        program.map(y, lambda y, mean: y - mean, y, mean)

    def _describe_averaging(self, program: Program, y: Tensor) -> None:
        def averaged(old: Symbol, new: Symbol, count: Symbol, last: Symbol) -> Symbol:
            return where(count <= last, old + (new - old) / count, old)

        count, *means = (pair.data for pair in self.weights)
        last = self.layer_param.augmentation_param.recompute_mean
        program.map(count, lambda count: count + 1, count)
        for index, mean in enumerate(means):
            new = self.scratch(f"mean {index}", mean.shape)
            program.sum(new, product, y, mean.size / max(y.size, 1))
            program.map(mean, averaged, mean, new, count, last)
