"""Operations on (N, C, ...) tensors whose channels are adjacent, with evenly spaced pixels."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf

from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.ops import Convolve as PlanarConvolve
from pycaffe_lite.ir.ops import Op, Operand
from pycaffe_lite.ir.tensor import Shape, Tensor


def empty(shape: Shape, dtype: DType) -> Tensor:
    """Of the shape (N, C, ...), laid out as (N, ..., C)."""
    tensor = Tensor.empty((shape[0], *shape[2:], shape[1]), dtype)
    strides = tensor.strides
    tensor.shape = shape
    tensor.strides = (strides[0], 1, *strides[1:-1])
    return tensor


@dataclass(slots=True, eq=False)
class Filters:
    """A convolution's weights that will never change, and what follows its sums.

    A result is clamp(leaky(sum + bias + residual), low, high).
    """

    weights: Tensor
    bias: Array
    slopes: Array | None = None
    low: float = -inf
    high: float = inf
    packed: dict[object, Array] = field(default_factory=dict)
    """The weights as each algorithm reads them, made when a size first chooses it."""


@dataclass(slots=True)
class WindowOp(Op):
    image: Tensor
    output: Tensor

    def reads(self) -> tuple[Operand, ...]:
        return (self.image,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


@dataclass(slots=True)
class Convolve(WindowOp):
    ordinary: Ordinary
    filters: Filters
    algorithm: str
    residual: Tensor | None = None

    def reads(self) -> tuple[Operand, ...]:
        return self.image, self.residual


@dataclass(slots=True)
class Pool(WindowOp):
    """The output's shape says how many windows there are."""

    form: forms.Pool


@dataclass(slots=True)
class LocalResponse(WindowOp):
    form: forms.LocalResponse


@dataclass(slots=True)
class Softmax(WindowOp):
    """Across the channels."""


@dataclass(slots=True)
class Turn(Op):
    """Copies a dense planar image to a channels-last one, or the reverse."""

    image: Tensor
    output: Tensor
    is_from_planar: bool

    def reads(self) -> tuple[Operand, ...]:
        return (self.image,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


@dataclass(slots=True)
class Scatter(Op):
    """A transposed convolution from a channels-last image to a planar one."""

    convolve: PlanarConvolve

    def reads(self) -> tuple[Operand, ...]:
        return self.convolve.reads()

    def writes(self) -> tuple[Operand, ...]:
        return self.convolve.writes()


@dataclass(slots=True)
class Bands(Op):
    """Operations of which each reads the one before. The rest is BandsPlan in kernels.h."""

    stages: list[WindowOp]
    step: int
    held_lines: list[int]
    reaches: list[int]
    units: list[int]

    def reads(self) -> tuple[Operand, ...]:
        residuals = (operand for stage in self.stages for operand in stage.reads()[1:])
        return self.stages[0].image, *residuals

    def writes(self) -> tuple[Operand, ...]:
        return self.stages[-1].writes()
