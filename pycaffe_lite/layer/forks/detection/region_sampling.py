"""Region layers that read single points bilinearly, where the others pool."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from pycaffe_lite.ir.formula import Symbol, maximum, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.forks.detection.region_pooling import RegionLayer, rounded
from pycaffe_lite.layer.parts.labels import whole
from pycaffe_lite.layer.parts.sampler import Sampler, clamped
from pycaffe_lite.layer.registry import register_layer


def _rounded_points(low: Symbol, high: Symbol, share: Symbol, scale: Symbol) -> tuple[Symbol, ...]:
    start = rounded(low * scale)
    return start + share * maximum(rounded(high * scale) - start, 0), 0 * share + 1


def _aligned_points(low: Symbol, high: Symbol, share: Symbol, scale: Symbol) -> tuple[Symbol, ...]:
    return (low + share * (high - low)) * scale - 0.5, high > low


def _kept_inside(x: Symbol, y: Symbol, *settings: Symbol) -> tuple[Symbol, ...]:
    has_width, has_height, width, height = settings
    is_near = (x >= -0.5) * (x <= width - 0.5) * (y >= -0.5) * (y <= height - 0.5)
    gain = is_near * has_width * has_height
    return where(gain, clamped(x, width), 0), where(gain, clamped(y, height), 0), gain


class RegionSampling(RegionLayer):
    """A point over half a pixel outside gives 0. Only the features get a gradient."""

    has_far_points: ClassVar[bool]

    def resolve(self, bottom: Shapes) -> Shapes:
        param = getattr(self.layer_param, self.blocks[0])
        self.grid, self.scale = (param.pooled_h, param.pooled_w), param.spatial_scale
        self.pad_ratio = param.pad_ratio
        self.points = self.count_regions(bottom), *(n + self.has_far_points for n in self.grid)
        return [(self.points[0], bottom[0][1], *self.points[1:])]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        sampler = Sampler(self, bottom[0].shape, self.points, pads=False)
        regions = self.checked_regions(program, bottom)[:, :, None, None, None]
        rule = _aligned_points if self.has_far_points else _rounded_points
        has_extent = [self.scratch(name, sampler.x.shape) for name in ("has width", "has height")]
        for axis, place in enumerate([sampler.x, sampler.y]):
            shares = np.arange(self.points[2 - axis]) / self.grid[1 - axis]
            along = Tensor.holding(shares.reshape(-1, *[1] * (1 + axis)), top[0].dtype)
            ends = regions[:, 1 + axis], regions[:, 3 + axis]
            program.map((place, has_extent[axis]), rule, *ends, along, self.scale)
        places, sizes = (sampler.x, sampler.y), bottom[0].shape[:1:-1]
        program.map((*places, sampler.gain), _kept_inside, *places, *has_extent, *sizes)
        program.map(sampler.picture, whole, regions[:, 0])
        sampler.describe_forward(program, bottom[0], top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        sampler = Sampler(self, bottom[0].data.shape, self.points, pads=False)
        sampler.describe_backward(program, bottom[0].diff, top[0].diff)


@register_layer("ROIAlign")
class ROIAlign(RegionSampling):
    """Cascade R-CNN's. It reads the bins' corners, so a side has one more than it has bins."""

    blocks = ("roi_pooling_param",)
    has_far_points = True


@register_layer("ROIWarping")
class ROIWarping(RegionSampling):
    """MNC's. It reads each bin's first corner."""

    blocks = ("roi_warping_param",)
    has_far_points = False
