"""What a channels-last kernel is told."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from math import inf, prod

from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.channels_last.tiling import Tiling
from pycaffe_lite.ir.tensor import Shape


class Kind(IntEnum):
    """The kernels, numbered as in kernels.h."""

    DIRECT = 0
    DOTS = 1
    LINES = 2
    WINOGRAD = 3
    STRIPS = 4
    WEIGHTED = 5
    MAXIMUM = 6
    AVERAGE = 7
    LOCAL_RESPONSE = 8
    SOFTMAX = 9


@dataclass
class WindowPlan:
    """The structure of this name in pyx/simd/kernels.h, which explains the fields."""

    kind: Kind
    images: int
    groups: int
    channels: int
    filters: int
    input: Shape
    grid: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    transposed: bool
    phases: Shape
    crop: Shape
    output: Shape
    stored_kernel: Shape
    points: Shape
    slices: Shape
    slice_taps: int
    input_pitch: int
    output_pitch: int
    image_block: int
    is_pointwise: bool
    residual_pitch: int = 0
    row_block: int = 1
    panel_block: int = 1
    depth_block: int = 1
    parts: int = 1
    shares_transform: bool = False
    packs_late: bool = False
    scheme: int = 0
    low: float = -inf
    high: float = inf
    lrn: tuple[float, float, float] = (0, 0, 0)

    @classmethod
    def dense(cls, ordinary: Ordinary, tiling: Tiling) -> WindowPlan:
        """Missing axes come first, and have length 1."""
        windows = ordinary.windows
        ones = (1,) * (3 - len(ordinary.grid))
        zeros = (0,) * len(ones)
        return cls(
            Kind.WINOGRAD if prod(tiling.points) > 1 else Kind.DIRECT,
            ordinary.images,
            ordinary.groups,
            ordinary.channels,
            ordinary.filters,
            input=ones + windows.image,
            grid=ones + ordinary.grid,
            kernel=ones + windows.kernel,
            stride=ones + windows.stride,
            pad=zeros + windows.pad,
            dilation=ones + windows.dilation,
            transposed=ordinary.is_transposed,
            phases=ones + ordinary.phases,
            crop=zeros + ordinary.crop,
            output=ones + ordinary.output,
            stored_kernel=ones + ordinary.stored_kernel,
            points=ones + tiling.points,
            slices=ones + tiling.slices,
            slice_taps=tiling.slice_taps,
            input_pitch=ordinary.groups * ordinary.channels,
            output_pitch=ordinary.groups * ordinary.filters,
            image_block=ordinary.images,
            is_pointwise=ordinary.is_pointwise,
        )
