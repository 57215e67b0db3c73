"""DeconvNet's Unpooling, and the crop that lines an enlarged map up with its picture."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.forks.resizing import Upsample
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.resampler import Resampler, Taps
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.routing import Crop


@register_layer("Unpooling")
class Unpooling(Upsample):
    """With a mask it is Upsample. Without, MAX puts a value in its window's first cell, TILE adds
    it to the whole window, and AVE shares it out."""

    blocks = ("unpooling_param",)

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
        return [bottom[0][:2] + self.fixed_size]

    def _taps(self, axis: int, old: int) -> Taps:
        param = self.layer_param.unpooling_param
        new, stride = self.fixed_size[axis], self.scales[axis]
        kernel = 1 if param.unpool == param.MAX else min(self._pair("kernel_size")[axis], new)
        places = np.arange(new)
        windows = places // stride - np.arange(-(-kernel // stride))[:, None]
        weights = 1.0 * (places - windows * stride < kernel)
        if param.unpool == param.AVE:
            weights /= np.minimum(kernel, new - windows * stride)
        return Taps.within(windows, weights, old)

    def _resampler(self, x: Tensor) -> Resampler:
        return Resampler(self, "", *map(self._taps, (0, 1), x.shape[2:]))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        if self.unpools:
            super().describe_forward(program, bottom, top)
        else:
            self._resampler(bottom[0]).describe_forward(program, bottom[0], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        if self.unpools:
            super().describe_backward(program, top, bottom)
        else:
            self._resampler(bottom[0].diff).describe_backward(program, bottom[0].diff, top[0].diff)


@register_layer("AutoCrop")
class AutoCrop(Crop):
    """HED's Crop. Its net works the offsets out, from the layers before it: see alignment.py."""

    def resolve(self, bottom: Shapes) -> Shapes:
        require(self.layer_param.crop_param.offset, "outside a net it needs an offset")
        return super().resolve(bottom)
