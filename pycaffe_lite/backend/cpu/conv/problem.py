"""The sizes of a convolution, by which algorithms are chosen and planned."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows


class Problem(NamedTuple):
    """`channels` are the image's and `filters` the output's, for one group, as in ops.Convolve."""

    windows: Windows
    images: int
    groups: int
    channels: int
    filters: int
    direction: Direction = Direction.FORWARD

    @classmethod
    def of(cls, op: ops.Convolve) -> Problem:
        images, channels = op.image.shape[:2]
        sizes = channels // op.groups, op.output.shape[1] // op.groups
        return cls(op.windows, images, op.groups, *sizes, op.direction)

    @property
    def read_and_written(self) -> tuple[int, int]:
        """The channels of one group."""
        if self.direction is Direction.BACKWARD_DATA:
            return self.filters, self.channels
        return self.channels, self.filters

    @property
    def positions(self) -> int:
        """The windows in the whole batch."""
        return self.images * prod(self.windows.grid)

    @property
    def image_floats(self) -> int:
        return self.images * self.groups * self.channels * prod(self.windows.image)

    @property
    def output_floats(self) -> int:
        return self.positions * self.groups * self.filters

    @property
    def weight_floats(self) -> int:
        return self.groups * self.filters * self.channels * self.windows.taps


def operands_of(op: ops.Convolve) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """As the kernels take them: the image that is read, the other one, the weights and the bias."""
    other = op.image if op.direction is Direction.BACKWARD_DATA else op.output
    return op.source, other, op.weights, op.epilogue.bias
