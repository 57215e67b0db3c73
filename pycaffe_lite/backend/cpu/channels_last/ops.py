"""Operations on (N, C, ...) tensors whose channels are adjacent, with evenly spaced pixels."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf

from pycaffe_lite.backend import forms
from pycaffe_lite.backend.memory import Array, DType
from pycaffe_lite.backend.ops import Op, Operand
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.backend.windows import Windows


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
    groups: int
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
    windows: Windows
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
