"""Layers that read bottom 0 where bottom 1 says. A flow is (N, 2, H, W), in pixels, x first."""

from __future__ import annotations

import math
from typing import ClassVar

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Symbol, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.parts.sampler import Sampler
from pycaffe_lite.layer.registry import register_layer


def _moved(
    dx: Symbol, dy: Symbol, x: Symbol, y: Symbol, width: Symbol, height: Symbol, to_edge: Symbol
) -> tuple[Symbol, ...]:
    """With `to_edge` a point may lie up to the last pixel's far side, and else up to its centre."""
    x = x + dx
    y = y + dy
    is_before_end = where(to_edge, (x < width) * (y < height), (x <= width - 1) * (y <= height - 1))
    is_inside = (x >= 0) * (y >= 0) * is_before_end
    return where(is_inside, x, 0), where(is_inside, y, 0), is_inside


@register_layer("Warp")
class Warp(ComputeLayer):
    """PWC-Net's. A point outside the pixels' centres gives 0."""

    bottoms = exactly(2)
    reaches_edge: ClassVar[bool] = False
    pads: ClassVar[bool] = False
    has_centred_slope: ClassVar[bool] = True

    def resolve(self, bottom: Shapes) -> Shapes:
        image, flow = bottom
        require(all(image_size(image)), f"the image, of shape {image}, is empty")
        require(flow == (image[0], 2, *image[2:]), f"the flow {flow} does not suit {image}")
        return [image]

    def sampler(self, image: Shape) -> Sampler:
        return Sampler(self, image, (image[0], *image[2:]), self.pads)

    def describe_points(self, program: Program, points: Sampler, flow: Tensors) -> None:
        _, height, width, _ = points.x.shape
        pixel = self.counting(width)[:, None], self.counting(height)[:, None, None]
        limits = width, height, float(self.reaches_edge)
        program.map((points.x, points.y, points.gain), _moved, *flow, *pixel, *limits)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        image, flow = bottom
        points = self.sampler(image.shape)
        program.copy(points.picture, self.counting(image.shape[0])[:, None, None, None])
        self.describe_points(program, points, [flow[:, axis, :, :, None] for axis in (0, 1)])
        points.describe_forward(program, image, top[0])

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        image, flow = bottom
        points = self.sampler(image.data.shape)
        if image.wanted:
            points.describe_backward(program, image.diff, top[0].diff)
        if flow.wanted:
            points.describe_points_backward(program, flow.diff, top[0].diff, self.has_centred_slope)


@register_layer("FlowWarp")
class FlowWarp(Warp):
    """FlowNet 2's. A point outside the image gives 0, or NaN."""

    blocks = ("flow_warp_param",)
    reaches_edge = True
    has_centred_slope = False

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        super().describe_forward(program, bottom, top)
        param = self.layer_param.flow_warp_param
        if param.fill_value == param.NOT_A_NUMBER:
            is_inside = self.sampler(bottom[0].shape).gain.transpose(0, 3, 1, 2)
            program.map(top[0], where, is_inside, top[0], math.nan)


class AbsoluteWarp(Warp):
    """LiteFlowNet's. Bottom 1 holds the points themselves, and a neighbour outside is 0."""

    pads = True
    has_centred_slope = False

    def describe_points(self, program: Program, points: Sampler, flow: Tensors) -> None:
        program.copy(points.x, flow[0])
        program.copy(points.y, flow[1])
        program.copy(points.gain, 1.0)


@register_layer("Grid")
class Grid(ComputeLayer):
    """Each pixel's column and row, in its bottom's size."""

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        size = image_size(bottom[0])
        return [(bottom[0][0], 2, *size)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        height, width = top[0].shape[2:]
        program.copy(top[0][:, 0], self.counting(width))
        program.copy(top[0][:, 1], self.counting(height)[:, None])
