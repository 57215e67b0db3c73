"""Faster R-CNN's ROIPooling and R-FCN's PSROIPooling. A region is (image, x1, y1, x2, y2)."""

from __future__ import annotations

from math import prod
from operator import truediv
from typing import Any, ClassVar

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, floor, maximum, sign
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.labels import describe_range_check, whole
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer


def rounded(x: Symbol) -> Symbol:
    """Halves go away from zero."""
    return sign(x) * floor(abs(x) + 0.5)


def maximum_bins(
    low: Symbol, high: Symbol, index: Symbol, bins: Any, scale: Symbol, divide: Any = truediv
) -> tuple[Symbol, Symbol]:
    start = rounded(low * scale)
    step = divide(maximum(rounded(high * scale) - start + 1, 1), bins)
    return floor(index * step) + start, start - floor(-(index + 1) * step)


def mean_bins(
    low: Symbol, high: Symbol, index: Symbol, bins: Any, scale: Symbol, divide: Any = truediv
) -> tuple[Symbol, Symbol]:
    start = rounded(low) * scale
    step = divide(maximum((rounded(high) + 1) * scale - start, 0.1), bins)
    return floor(index * step + start), -floor(-((index + 1) * step + start))


def padded(low: Symbol, high: Symbol, ratio: Symbol) -> tuple[Symbol, Symbol]:
    margin = ratio * (high - low + 1)
    return low - margin, high + margin


def require_regions(shape: Shape) -> None:
    require(shape and prod(shape) == 5 * shape[0], f"the regions must be (R, 5), not {shape}")


class RegionLayer(ComputeLayer):
    """Gives each region of bottom 1 a `grid` of values from bottom 0."""

    bottoms = exactly(2)
    grid: Shape
    scale: float
    pad_ratio = 0.0

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def count_regions(self, bottom: Shapes) -> int:
        image, regions = bottom
        require(all(image[:1] + image_size(image)), f"the image, of shape {image}, is empty")
        require(regions, "the regions need an axis")
        require(min(self.grid) > 0, f"the pooled size {self.grid} must be positive")
        return regions[0]

    def checked_regions(self, program: Program, bottom: Tensors) -> Tensor:
        """Only now, since some files declare other than five columns until the first pass."""
        require_regions(bottom[1].shape)
        regions = bottom[1].grouped(1)
        describe_range_check(self, program, "a region's image", regions[:, 0], bottom[0].shape[0])
        if not self.pad_ratio:
            return regions
        wider = self.scratch("padded", regions.shape)
        program.copy(wider, regions)
        ends = regions[:, 1:3], regions[:, 3:]
        program.map((wider[:, 1:3], wider[:, 3:]), padded, *ends, self.pad_ratio)
        return wider


class RegionPooling(RegionLayer):
    takes_maximum: ClassVar[bool]

    def _pool(self, x: Tensor, y: Tensor, to_image: bool) -> ops.BoxPool:
        regions = y.shape[0]
        rows, columns = (
            self.scratch(f"edges {axis}", (2, regions, self.grid[axis])) for axis in (0, 1)
        )
        winners = self.positions("winners", y.shape) if self.takes_maximum else None
        return ops.BoxPool(
            x, self.scratch("samples", (regions,)), rows, columns, y, winners, to_image
        )

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        op = self._pool(bottom[0], top[0], to_image=False)
        regions = self.checked_regions(program, bottom)
        program.map(op.samples, whole, regions[:, 0])
        for edges, low in (op.rows, 2), (op.columns, 1):
            bins = edges.shape[2]
            terms = (
                regions[:, low, None],
                regions[:, low + 2, None],
                self.counting(bins),
                bins,
                self.scale,
            )
            program.map(
                (edges[0], edges[1]), maximum_bins if self.takes_maximum else mean_bins, *terms
            )
        program.add(op)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.add(self._pool(bottom[0].diff, top[0].diff, to_image=True))


@register_layer("ROIPooling")
class ROIPooling(RegionPooling):
    blocks = ("roi_pooling_param",)
    takes_maximum = True

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.roi_pooling_param
        self.grid, self.scale = (param.pooled_h, param.pooled_w), param.spatial_scale
        self.pad_ratio = param.pad_ratio
        return [(self.count_regions(bottom), bottom[0][1], *self.grid)]


@register_layer("PSROIPooling")
class PSROIPooling(RegionPooling):
    """Each bin is the mean over a channel of its own."""

    blocks = ("psroi_pooling_param",)
    takes_maximum = False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.psroi_pooling_param
        self.grid, self.scale = (param.group_size,) * 2, param.spatial_scale
        regions, channels = self.count_regions(bottom), param.output_dim * prod(self.grid)
        require(self.scale > 0, "spatial_scale is missing or not positive")
        require(
            bottom[0][1] == channels, f"these settings need {channels} channels, not {bottom[0][1]}"
        )
        return [(regions, param.output_dim, *self.grid)]
