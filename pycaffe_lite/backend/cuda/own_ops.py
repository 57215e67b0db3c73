"""Operations that only this backend has. Its passes make them out of the common ones."""

from __future__ import annotations

from pycaffe_lite.ir.ops import Convolve, Map, Op, Operand
from pycaffe_lite.ir.tensor import Tensor


class Finished(Op):
    """A convolution with no bias, and a map whose first input and only output are its result."""

    convolve: Convolve
    finish: Map

    def reads(self) -> tuple[Operand, ...]:
        return *self.convolve.reads(), *self.finish.inputs[1:]

    def writes(self) -> tuple[Operand, ...]:
        return self.convolve.writes()


class Many(Op):
    """Flat maps of one formula, of which none touches what another writes."""

    maps: list[Map]

    def reads(self) -> tuple[Operand, ...]:
        return tuple(operand for each in self.maps for operand in each.inputs)

    def writes(self) -> tuple[Operand, ...]:
        return tuple(operand for each in self.maps for operand in each.outputs)


class Moments(Op):
    """Of each channel of dense (N, C, pixels). The gain is 1 / sqrt(variance + eps)."""

    x: Tensor
    mean: Tensor
    variance: Tensor
    gain: Tensor
    eps: float

    def reads(self) -> tuple[Operand, ...]:
        return (self.x,)

    def writes(self) -> tuple[Operand, ...]:
        return self.mean, self.variance, self.gain


class GradientSums(Op):
    """For each channel, with g = dy * (y > 0) or else dy: the sums of g and of g * standardized.
    They are also added to the diffs of the shift and of the scale."""

    dy: Tensor
    y: Tensor | None
    standardized: Tensor
    total: Tensor
    along: Tensor
    dshift: Tensor | None
    dscale: Tensor | None

    def reads(self) -> tuple[Operand, ...]:
        return self.dy, self.y, self.standardized, self.dshift, self.dscale

    def writes(self) -> tuple[Operand, ...]:
        return self.total, self.along, self.dshift, self.dscale
