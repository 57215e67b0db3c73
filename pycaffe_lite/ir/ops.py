"""The operations that every backend runs. They are plain descriptions, already validated."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Literal

from pycaffe_lite.ir.epilogue import NO_EPILOGUE, Epilogue
from pycaffe_lite.ir.formula import Formula
from pycaffe_lite.ir.resampling import Taps
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows
from pycaffe_lite.records import Record

Operand = Tensor | float | None


class Op(Record):
    def reads(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    def writes(self) -> tuple[Operand, ...]:
        raise NotImplementedError


class Map(Op):
    """outputs = formula(inputs), with the inputs broadcast. An output may also be an input."""

    outputs: tuple[Tensor, ...]
    formula: Formula
    inputs: tuple[Tensor | float, ...]

    def reads(self) -> tuple[Operand, ...]:
        return self.inputs

    def writes(self) -> tuple[Operand, ...]:
        return self.outputs


class Reduce(Op):
    """Folds formula(inputs) over the axes along which `output` would be broadcast."""

    output: Tensor
    fold: Literal["sum", "max"]
    formula: Formula
    inputs: tuple[Tensor | float, ...]
    accumulate: bool = False

    def reads(self) -> tuple[Operand, ...]:
        return (*self.inputs, self.output if self.accumulate else None)

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


class MatMul(Op):
    """output = a @ b + bias. a and b are dense along one axis, and output along its last."""

    output: Tensor
    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    accumulate: bool = False

    def reads(self) -> tuple[Operand, ...]:
        return self.a, self.b, self.bias, self.output if self.accumulate else None

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


class Direction(IntEnum):
    """Which of a convolution's three arrays is computed from the other two."""

    FORWARD = 0
    BACKWARD_DATA = 1
    BACKWARD_WEIGHTS = 2


class Convolve(Op):
    """image (N, C, *image), weights (M, C / groups, *kernel) and output (N, M, *grid), all dense.

    BACKWARD_WEIGHTS adds to the weights. The others overwrite their result, through the epilogue.
    If it `is_exact`, each result is a plain sum over its own window: no Winograd, and no FFT.
    """

    direction: Direction
    image: Tensor
    weights: Tensor
    output: Tensor
    windows: Windows
    groups: int
    epilogue: Epilogue = NO_EPILOGUE
    force_nd: bool = False
    is_exact: bool = False

    @property
    def result(self) -> Tensor:
        return (self.output, self.image, self.weights)[self.direction]

    @property
    def source(self) -> Tensor:
        return self.output if self.direction is Direction.BACKWARD_DATA else self.image

    def reads(self) -> tuple[Operand, ...]:
        gradient = self.output if self.direction is Direction.BACKWARD_WEIGHTS else None
        scale, bias, residual, slopes, _, _ = self.epilogue
        return self.source, self.weights, scale, bias, residual, slopes, gradient

    def writes(self) -> tuple[Operand, ...]:
        return (self.result,)


class TopK(Op):
    """The largest of dense scores (outer, choices, inner), best first, as (outer, ranks, inner).

    A tie goes to the highest index, and a NaN is passed over. `passes` computes the same, for a
    backend that has no kernel for it.
    """

    scores: Tensor
    values: Tensor
    indices: Tensor
    passes: list[Op]

    def reads(self) -> tuple[Operand, ...]:
        return self.passes[0].reads()

    def writes(self) -> tuple[Operand, ...]:
        return self.values, self.indices


class Resample(Op):
    """Resizes (N, C, H, W) across and then down. Both may have any strides.

    For dense ones, `passes` gives operations that compute the same, as TopK's do.
    """

    image: Tensor
    result: Tensor
    rows: Taps
    columns: Taps
    passes: Callable[[], list[Op]]

    def reads(self) -> tuple[Operand, ...]:
        return (self.image,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.result,)


class Normalize(Op):
    """y = relu(standardized * scale + shift), where standardized = (x - mean) * gain.

    x and y are dense (N, C, pixels), and may be the same. With `variance`, it and the mean and gain
    are first taken from x. With `diffs` (of x, y, the scale and the shift) the op runs backwards:
    it adds to the last two, and leaves in y's the gradient of `standardized`. This is optional: see
    Backend.offers.
    """

    x: Tensor
    y: Tensor
    standardized: Tensor | None
    mean: Tensor
    variance: Tensor | None
    gain: Tensor
    eps: float
    scale: Tensor
    shift: Tensor | None
    rectifies: bool
    diffs: tuple[Tensor | None, ...] = ()

    def reads(self) -> tuple[Operand, ...]:
        if self.diffs:
            return self.y, self.standardized, self.gain, self.scale, *self.diffs[1:]
        return self.x, self.scale, self.shift, *(() if self.variance else (self.mean, self.gain))

    def writes(self) -> tuple[Operand, ...]:
        statistics = (self.mean, self.variance, self.gain) if self.variance else ()
        return self.diffs or (self.y, self.standardized, *statistics)


class Columns(Op):
    """im2col of (planes, *image) into (planes, taps, *grid), or with `to_image` col2im."""

    image: Tensor
    columns: Tensor
    windows: Windows
    to_image: bool = False
    force_nd: bool = False

    def reads(self) -> tuple[Operand, ...]:
        return (self.columns if self.to_image else self.image,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.image if self.to_image else self.columns,)


class Pool(Op):
    """Pools dense (planes, H, W) into (planes, h, w), or with `to_image` spreads a gradient back.

    `winners` is int32: where in its plane each maximum lies, or -1. An average counts the padding
    but not what overhangs it. A window with no pixel in it gives 0.
    """

    method: Literal["max", "average"]
    image: Tensor
    pooled: Tensor
    kernel: Shape
    stride: Shape
    pad: Shape
    winners: Tensor | None = None
    to_image: bool = False

    def reads(self) -> tuple[Operand, ...]:
        return (self.pooled, self.winners) if self.to_image else (self.image,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.image,) if self.to_image else (self.pooled, self.winners)


class Convert(Op):
    """Copies dense int32 values into a dense floating-point tensor."""

    output: Tensor
    integers: Tensor

    def reads(self) -> tuple[Operand, ...]:
        return (self.integers,)

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


class Gather(Op):
    """Moves rows[b, i] from or to table[b, indices[b, i]], in the order of i.

    All three are dense. Indices with one axis serve every b. One that is outside the table is
    clamped; a Check reports it.
    """

    table: Tensor
    indices: Tensor
    rows: Tensor
    action: Literal["take", "add", "put"] = "take"

    def reads(self) -> tuple[Operand, ...]:
        return self.table, self.indices, None if self.action == "take" else self.rows

    def writes(self) -> tuple[Operand, ...]:
        return (self.rows if self.action == "take" else self.table,)


class BoxPool(Op):
    """Pools boxes of image (N, C, H, W) into pooled (R, c, h, w), or spreads a gradient back.

    Region r lies in image `samples[r]`. Its bin (i, j) spans rows[0, r, i] up to rows[1, r, i] and
    likewise `columns`, clamped to the image; an empty bin gives 0. With `winners` a bin gives its
    maximum. Without, it gives its mean, and has a channel of its own: C = c * h * w.
    """

    image: Tensor
    samples: Tensor
    rows: Tensor
    columns: Tensor
    pooled: Tensor
    winners: Tensor | None = None
    to_image: bool = False

    def reads(self) -> tuple[Operand, ...]:
        sources = (self.pooled, self.winners) if self.to_image else (self.image,)
        return *sources, self.samples, self.rows, self.columns

    def writes(self) -> tuple[Operand, ...]:
        return (self.image,) if self.to_image else (self.pooled, self.winners)


class Noise(Op):
    """Fills a dense tensor with new uniform numbers from [0, 1) at every run."""

    output: Tensor

    def reads(self) -> tuple[Operand, ...]:
        return ()

    def writes(self) -> tuple[Operand, ...]:
        return (self.output,)


class Check(Op):
    """Raises InvalidInputError(complaint % offender) unless the one offender is -inf.

    A device may put the error off until the host next waits for it.
    """

    offender: Tensor
    complaint: str
    layer: str

    def reads(self) -> tuple[Operand, ...]:
        return (self.offender,)

    def writes(self) -> tuple[Operand, ...]:
        return ()
