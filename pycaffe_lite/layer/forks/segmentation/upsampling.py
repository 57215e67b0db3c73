"""DeconvNet's Unpooling, and the crop that lines an enlarged map up with its picture."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.resampling import Taps, fixed_sides
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import Windows
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.forks.resizing import Upsample
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.resampler import Resampler
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.routing import Crop
from pycaffe_lite.proto.caffe_pb2 import UnpoolingParameter


def _spread(method: int, kernels: Shape, strides: Shape, axis: int, old: Shape, new: Shape) -> Taps:
    length, stride = new[axis], strides[axis]
    kernel = 1 if method == UnpoolingParameter.MAX else min(kernels[axis], length)
    places = np.arange(length)
    windows = places // stride - np.arange(-(-kernel // stride))[:, None]
    weights = 1.0 * (places - windows * stride < kernel)
    if method == UnpoolingParameter.AVE:
        weights /= np.minimum(kernel, length - windows * stride)
    return Taps.within(windows, weights, old[axis])


@register_layer("Unpooling")
class Unpooling(Upsample):
    """With a mask it is Upsample. Without, MAX puts a value in its window's first cell, TILE adds
    it to the whole window, and AVE shares it out."""

    blocks = ("unpooling_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        windows = Windows((), self._pair("kernel_size"), (0, 0), self._pair("stride"), (1, 1))
        return coordinates.of_windows(1, windows, is_transposed=True)

    def _pair(self, name: str) -> tuple[int, int]:
        param, prefix = self.layer_param.unpooling_param, name.removesuffix("_size")
        height, width = (
            getattr(param, f"{prefix}_{side}") or getattr(param, name) for side in "hw"
        )
        return height, width

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.unpooling_param
        require_same(bottom)
        require(all(image_size(bottom[0])), f"the bottom, of shape {bottom[0]}, is empty")
        self.unpools = len(bottom) == 2
        self.fixed_size, self.scales = self._pair("unpool_size"), self._pair("stride")
        self.trims = False, False
        require(all(self.fixed_size), "unpool_size is missing or 0")
        require(all(self._pair("kernel_size") + self.scales), "kernel and stride must be positive")
        require(not any(self._pair("pad")), "it takes no pad")
        require(not self.unpools or param.unpool == param.MAX, "only MAX takes a mask")
        sampling = functools.partial(_spread, param.unpool, self._pair("kernel_size"), self.scales)
        self.resize = forms.Resize(sampling, fixed_sides(self.fixed_size))
        return self.resize.result_shapes(bottom)

    def form(self) -> forms.Form | None:
        return None if self.unpools else self.resize

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if self.unpools:
            super().describe_forward(program, bottom, top)
        else:
            Resampler(self, self.resize).describe_forward(program, bottom[0], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        if self.unpools:
            super().describe_backward(program, top, bottom)
        else:
            Resampler(self, self.resize).describe_backward(program, bottom[0].diff, top[0].diff)


@register_layer("AutoCrop")
class AutoCrop(Crop):
    """HED's Crop. Its net works the offsets out: see graph/alignment.py."""

    def resolve(self, bottom: Shapes) -> Shapes:
        require(self.layer_param.crop_param.offset, "outside a net it needs an offset")
        return super().resolve(bottom)
