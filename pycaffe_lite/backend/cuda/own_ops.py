"""Operations that only this backend has. Its passes make them out of the common ones."""

from __future__ import annotations

from pycaffe_lite.ir.ops import Map, Op, Operand
from pycaffe_lite.ir.tensor import Tensor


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
    """Runs a map over (N, C, pixels), whose tensors are dense or have a value for each channel.

    The map's first two outputs are not stored, but summed over each channel, into `total` and
    `along`. The sums are also added to the diffs of the shift and of the scale.
    """

    terms: Map
    total: Tensor
    along: Tensor
    dshift: Tensor | None
    dscale: Tensor | None

    @property
    def sums(self) -> tuple[Tensor | None, ...]:
        return self.total, self.along, self.dshift, self.dscale

    def reads(self) -> tuple[Operand, ...]:
        return *self.terms.inputs, self.dshift, self.dscale

    def writes(self) -> tuple[Operand, ...]:
        return *self.terms.outputs[2:], *self.sums
