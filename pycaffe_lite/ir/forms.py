"""What a resolved layer is, in the backend's words.

The passes, the backends and the export match these records, and never a layer's class. A form
holds views of its layer's weights, and nothing that depends on the size of the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Literal

import numpy as np

from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula, evaluate
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows, convolution_windows, pooling_grid

Constant = Tensor | float
"""One number, or a tensor with one for each channel."""


def values_of(constant: Constant) -> Array:
    """As a flat array of doubles."""
    if isinstance(constant, Tensor):
        return constant.to_numpy().astype(float).ravel()
    return np.array([constant], float)


def require_same(shapes: Sequence[Shape]) -> None:
    for shape in shapes:
        if shape != shapes[0]:
            raise InvalidInputError(f"the bottoms' shapes differ: {shapes[0]} and {shape}")


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidInputError(f"the shapes {list(shapes)} do not broadcast") from None


def _misfit(shape: Shape, wanted: str) -> InvalidInputError:
    return InvalidInputError(f"the shape {shape} no longer fits the weights, which take {wanted}")


@dataclass(frozen=True, eq=False)
class Form:
    def result_shape(self, given: Sequence[Shape]) -> Shape | None:
        """For inputs of these shapes, which are checked; None if only the layer can tell."""
        return None


@dataclass(frozen=True, eq=False)
class Identity(Form):
    """Each result is the input itself."""


@dataclass(frozen=True, eq=False)
class View(Form):
    """The input's values in their order, in another shape."""


@dataclass(frozen=True, eq=False)
class ShapedLike(View):
    """The first input, in the shape of the second."""

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        return given[1]


@dataclass(frozen=True, eq=False)
class Concat(Form):
    """The inputs, side by side along an axis."""

    axis: int


@dataclass(frozen=True, eq=False)
class Part(Form):
    """Some of the input's channels. Only a pass makes this."""

    first: int
    count: int

    def of(self, whole: Tensor) -> Tensor:
        return whole[:, self.first : self.first + self.count]

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        images, _, *size = given[0]
        return images, self.count, *size


@dataclass(frozen=True, eq=False)
class Sum(Form):
    """The sum of two inputs of one shape."""


@dataclass(frozen=True, eq=False)
class ChannelAffine(Form):
    """x * scale + shift"""

    scale: Constant = 1.0
    shift: Constant = 0.0


@dataclass(frozen=True, eq=False)
class Activation(Form):
    """x if x > 0 else x * slopes, and then clamped between `low` and `high`."""

    slopes: Constant | None = None
    low: float = -inf
    high: float = inf

    @property
    def is_relu(self) -> bool:
        return self.slopes is None and self.low == 0 and self.high == inf


@dataclass(frozen=True, eq=False)
class BatchNorm(Form):
    """(x - mean) * gain * scale + shift, for each channel. The tensors are (channels, 1).

    `stored` writes the mean and the gain from the weights. Without it they come from the batch,
    with gain = 1 / sqrt(variance + eps), and `updates` then adds them to the weights.
    """

    mean: Tensor
    variance: Tensor
    gain: Tensor
    eps: float
    stored: ops.Map | None
    updates: Sequence[ops.Op] = ()
    scale: Constant = 1.0
    shift: Constant = 0.0

    def stored_mean_and_gain(self) -> tuple[Array, Array]:
        assert self.stored
        mean, gain = evaluate(self.stored.formula, *map(values_of, self.stored.inputs))
        return np.resize(mean, self.mean.size), np.resize(gain, self.gain.size)


@dataclass(frozen=True, eq=False)
class Elementwise(Form):
    """A formula of the inputs, and then of `constants`, which line up with the last axes.

    Unless it `broadcasts`, the inputs have one shape, and a constant varies only by channel.
    """

    formula: Formula
    constants: tuple[Tensor | float, ...] = ()
    broadcasts: bool = False

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        constants = [each.shape for each in self.constants if isinstance(each, Tensor)]
        if self.broadcasts:
            return broadcast_shape([*given, *constants])
        require_same(given)
        for constant in constants:
            if constant and constant[0] != given[0][1]:
                raise _misfit(given[0], f"{constant[0]} channels")
        return given[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Form):
    """Sums of products with weights, plus a bias. The channels lie on `axis`.

    Fusing may add more: the result is then activation(sums + bias + residual), where the
    residual is the second input.
    """

    weights: Tensor
    bias: Tensor | None
    axis: int = 1
    is_transposed: bool = False
    groups: int = 1
    has_residual: bool = False
    activation: Activation | None = None

    def _require_fitting(self, given: Sequence[Shape], result: Shape) -> None:
        """Further inputs are the residual, or else have results of their own."""
        require_same([result, given[1]] if self.has_residual else given)

    @property
    def channels(self) -> int:
        """That it reads."""
        rows, columns = self.weights.shape[:2]
        return rows if self.is_transposed else columns * self.groups

    @property
    def filters(self) -> int:
        """The channels that it writes."""
        rows, columns = self.weights.shape[:2]
        return columns * self.groups if self.is_transposed else rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Linear):
    """The weights are (filters, channels), or the reverse. All axes from `axis` on are channels."""

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        shape = given[0]
        if prod(shape[self.axis :]) != self.channels:
            raise _misfit(shape, f"{self.channels} values")
        result = (*shape[: self.axis], self.filters)
        self._require_fitting(given, result)
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Linear):
    """The weights are (filters, channels / groups, *kernel), with the first two swapped if it
    `is_transposed`. One that `is_exact` must be computed as plain sums of products."""

    pad: Shape
    stride: Shape
    dilation: Shape
    is_exact: bool = False
    force_nd: bool = False

    @property
    def kernel(self) -> Shape:
        return self.weights.shape[2:]

    def windows(self, size: Shape) -> Windows:
        """For an input of this spatial size."""
        settings = self.kernel, self.pad, self.stride, self.dilation
        return convolution_windows(Windows(size, *settings), self.is_transposed)

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        shape = given[0]
        if shape[self.axis] != self.channels:
            raise _misfit(shape, f"{self.channels} channels")
        windows = self.windows(shape[self.axis + 1 :])
        size = windows.image if self.is_transposed else windows.grid
        result = (*shape[: self.axis], self.filters, *size)
        self._require_fitting(given, result)
        return result

    def op(
        self,
        direction: ops.Direction,
        x: Tensor,
        weights: Tensor,
        y: Tensor,
        bias: Tensor | None = None,
    ) -> ops.Convolve:
        """Between the layer's input `x` and its result `y`, or their gradients."""
        x, y = (t.reshape(prod(t.shape[: self.axis]), *t.shape[self.axis :]) for t in (x, y))
        image, output = (y, x) if self.is_transposed else (x, y)
        windows = self.windows(x.shape[2:])
        options = self.groups, bias, self.force_nd, self.is_exact
        return ops.Convolve(direction, image, weights, output, windows, *options)

    @property
    def forwards(self) -> ops.Direction:
        return ops.Direction.BACKWARD_DATA if self.is_transposed else ops.Direction.FORWARD


@dataclass(frozen=True, eq=False)
class Pool(Form):
    """Pools (N, C, H, W) as ops.Pool does. With no kernel, the window is the whole image."""

    method: Literal["max", "average"]
    kernel: Shape | None
    stride: Shape
    pad: Shape
    rounds_up: bool

    def windows(self, size: Shape) -> Windows:
        return Windows(size, self.kernel or size, self.pad, self.stride, (1,) * len(size))

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        shape = given[0]
        return shape[:2] + pooling_grid(self.windows(shape[2:]), self.rounds_up)


@dataclass(frozen=True, eq=False)
class LocalResponse(Form):
    """x / (k + alpha * the mean of x * x over `size` neighbouring channels) ** beta"""

    size: int
    k: float
    alpha: float
    beta: float

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        return given[0]


@dataclass(frozen=True, eq=False)
class Softmax(Form):
    """exp(x) over its sum along an axis."""

    axis: int

    def result_shape(self, given: Sequence[Shape]) -> Shape:
        return given[0]
