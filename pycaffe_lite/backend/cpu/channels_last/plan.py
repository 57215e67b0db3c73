"""What a channels-last kernel is told."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from math import inf

from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.backend.windows import Windows


class Kind(IntEnum):
    """Of the kernels in neighbours.h, numbered as in kernels.h."""

    WEIGHTED = 0
    MAXIMUM = 1
    AVERAGE = 2
    LOCAL_RESPONSE = 3
    STRIPS = 4


@dataclass
class WindowPlan:
    """The structure of this name in pyx/simd/kernels.h, which explains the fields."""

    images: int
    groups: int
    channels: int
    filters: int
    input: Shape
    output: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    input_pitch: int
    output_pitch: int
    image_block: int
    is_pointwise: bool
    residual_pitch: int = 0
    points: int = 0
    row_block: int = 1
    panel_block: int = 1
    depth_block: int = 1
    parts: int = 1
    shares_transform: bool = False
    transposed: bool = False
    kind: Kind = Kind.WEIGHTED
    low: float = -inf
    high: float = inf
    lrn: tuple[float, float, float] = (0, 0, 0)

    @classmethod
    def dense(
        cls, windows: Windows, grid: Shape, images: int, groups: int, channels: int, filters: int
    ) -> WindowPlan:
        ones = (1,) * (3 - len(grid))
        zeros = (0,) * (3 - len(grid))
        return cls(
            images,
            groups,
            channels,
            filters,
            input=ones + windows.image,
            output=ones + grid,
            kernel=ones + windows.kernel,
            stride=ones + windows.stride,
            pad=zeros + windows.pad,
            dilation=ones + windows.dilation,
            input_pitch=groups * channels,
            output_pitch=groups * filters,
            image_block=images,
            is_pointwise=windows.is_pointwise,
        )
