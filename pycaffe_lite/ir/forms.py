"""What a resolved layer is, in the backend's words.

The passes, the backends and the export match these records, and never a layer's class. A form
holds views of its layer's weights, and nothing that depends on the size of the input.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf, prod
from typing import Literal, NamedTuple, NoReturn

import numpy as np

from pycaffe_lite.errors import InvalidInputError, WeightsMisfitError, require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE, Epilogue
from pycaffe_lite.ir.formula import Formula, evaluate
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.resampling import Sampling, Side, Taps
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows, convolution_windows, pooling_grid
from pycaffe_lite.records import Record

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


def prior_count(priors: Shape, planes: Sequence[int] = (2,)) -> int:
    is_table = len(priors) >= 3 and priors[0] and priors[1] in planes and prod(priors[2:]) % 4 == 0
    require(is_table, f"the priors must be (1, 2, 4 * boxes), not {priors}")
    return prod(priors[2:]) // 4


def _misfit(shape: Shape, wanted: str) -> WeightsMisfitError:
    return WeightsMisfitError(f"the shape {shape} no longer fits the weights, which take {wanted}")


class Size(NamedTuple):
    """The product of the input's sizes on `axes`, times `times`, over `over`, which must divide."""

    axes: tuple[int, ...]
    times: int = 1
    over: int = 1


ShapeRule = tuple[Size, ...]
"""One for each axis of a shape. It holds for inputs of the rank that it was made for."""


def copied(axes: Iterable[int]) -> ShapeRule:
    """The input's own sizes on these axes."""
    return tuple(Size((axis,)) for axis in axes)


def _shape_by(rule: ShapeRule, given: Shape, complaint: str) -> Shape:
    """A shape with as many values as `given` has."""
    products = [size.times * prod(given[axis] for axis in size.axes) for size in rule]
    parts = [divmod(product, size.over) for product, size in zip(products, rule, strict=True)]
    shape = tuple(quotient for quotient, _ in parts)
    if prod(shape) != prod(given) or any(remainder for _, remainder in parts):
        raise InvalidInputError(complaint.format(given))
    return shape


class Form(Record):
    def __setattr__(self, name: str, value: NoReturn) -> None:
        raise AttributeError("steps may share a form, so use dataclasses.replace")

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape] | None:
        """For inputs of these shapes, which are checked; None if only the layer can tell."""
        return None


class Identity(Form):
    """Each result is the input itself."""


class View(Form):
    """The input's values in their order, in the shape of the rule `sizes`, if one can tell it."""

    sizes: ShapeRule | None = None
    complaint: str = "the shape {} does not fit"
    """About an input for which the rule fails. Its shape goes in the braces."""

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape] | None:
        return None if self.sizes is None else [_shape_by(self.sizes, given[0], self.complaint)]


class ShapedLike(View):
    """The first input, in the shape of the second."""

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        return [given[1]]


class Permute(Form):
    """The input is seen in the shape of the rule `seen`, and those axes are put in `order`. The
    result is that, in the shape of the rule `sizes`. Both rules are of the input's shape."""

    seen: ShapeRule
    order: tuple[int, ...]
    sizes: ShapeRule
    complaint: str = View.complaint

    def seen_shape(self, given: Shape) -> Shape:
        return _shape_by(self.seen, given, self.complaint)

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        self.seen_shape(given[0])
        return [_shape_by(self.sizes, given[0], self.complaint)]


class Concat(Form):
    """The inputs, side by side along an axis."""

    axis: int

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        first, axis = given[0], self.axis
        before, after = first[:axis], first[axis + 1 :]
        for shape in given:
            if (len(shape), shape[:axis], shape[axis + 1 :]) != (len(first), before, after):
                raise InvalidInputError(f"the shapes {first} and {shape} differ off axis {axis}")
        return [(*before, sum(shape[axis] for shape in given), *after)]


class Slice(Form):
    """The input, cut along an axis at each of the `points`. With none, into equal `parts`."""

    axis: int
    points: tuple[int, ...]
    parts: int = 1

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        shape, axis = given[0], self.axis
        length = shape[axis]
        if self.points:
            sizes = [stop - start for start, stop in pairwise([0, *self.points, length])]
            rises = all(sizes[:-1]) and min(sizes) >= 0
            require(rises, f"{list(self.points)} must rise from 1 to {length}")
        else:
            divides = length % self.parts == 0
            require(divides, f"{length} cannot be cut into {self.parts} equal parts")
            sizes = [length // self.parts] * self.parts
        return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


class Crop(Form):
    """The first input from `offsets` on, of which there is one for every axis. The second input
    gives only its sizes, from `axis` on. Without one, the offsets are cut off the ends too."""

    axis: int
    offsets: tuple[int, ...]

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        shape = given[0]
        if len(given) == 1:
            cuts = self.offsets
            result = tuple(size - 2 * cut for size, cut in zip(shape, cuts, strict=True))
            is_left = all(size > 0 for size, cut in zip(result, cuts, strict=True) if cut)
            require(is_left, f"{list(cuts)} leaves nothing of {shape}")
            return [result]
        result = shape[: self.axis] + given[1][self.axis :]
        ends = zip(self.offsets, result, shape, strict=True)
        if any(offset + size > length for offset, size, length in ends):
            raise InvalidInputError(f"a crop of {result} at {self.offsets} does not fit in {shape}")
        return [result]


class Resize(Form):
    """Resamples the last two axes, one after the other, to the height and width `sides`. Without
    those, it takes the second input's. First the `margins` are cut off each axis's start and end.
    """

    sampling: Sampling
    sides: tuple[Side, ...] | None
    margins: tuple[int, int] = 0, 0

    def _inner_size(self, shape: Shape) -> Shape:
        return tuple(side - sum(self.margins) for side in shape[-2:])

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        old = self._inner_size(given[0])
        new = tuple(map(Side.of, self.sides, old)) if self.sides else given[1][-2:]
        require(min(*old, *new) > 0, f"the size {old} cannot be resized to {new}")
        return [given[0][:-2] + new]

    def taps(self, given: Shape, result: Shape) -> list[Taps]:
        """For the height, and for the width."""
        both = (self.sampling(axis, self._inner_size(given), result[-2:]) for axis in (0, 1))
        return [Taps(indices + self.margins[0], weights) for indices, weights in both]


class Priors(Form):
    """SSD's default boxes for the cells of the first input, and their variances. The second input
    is the image. Both give only their shapes. Each pair is (x, y).

    A row of `boxes` has the offsets of a box's corners (x, y, x, y) within its cell, in cells, and
    then their reaches in pixels: corner = ((cell + offset) * step + reach) / image.
    """

    boxes: Array
    variances: tuple[float, ...]
    clips: bool
    image: tuple[int, int] | None
    """Without it, the second input's size."""
    step: tuple[float, float] | None
    """Without it, image / cells."""

    def _cells_and_image(self, given: Sequence[Shape]) -> tuple[Shape, Shape]:
        return given[0][:1:-1], self.image or given[1][:1:-1]

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        cells, image = self._cells_and_image(given)
        require(all(image + cells), "the feature map or the image is empty")
        return [(1, 2, prod(cells) * 4 * len(self.boxes))]

    def values(self, given: Sequence[Shape]) -> Array:
        cells, image = self._cells_and_image(given)
        step = self.step or np.divide(image, cells)
        grid = np.tile(np.dstack(np.meshgrid(*map(np.arange, cells))), 2)[:, :, None]
        offsets, reaches = np.hsplit(self.boxes, 2)
        corners = ((grid + offsets) * np.tile(step, 2) + reaches) / np.tile(image, 2)
        corners = corners.clip(0, 1) if self.clips else corners
        return np.stack([corners, np.broadcast_to(self.variances, corners.shape)]).reshape(1, 2, -1)


class Sum(Form):
    """The sum of two inputs of one shape."""


class ChannelAffine(Form):
    """x * scale + shift"""

    scale: Constant = 1.0
    shift: Constant = 0.0


class Activation(Form):
    """x if x > 0 else x * slopes, and then clamped between `low` and `high`."""

    slopes: Constant | None = None
    low: float = -inf
    high: float = inf

    @property
    def is_relu(self) -> bool:
        return self.slopes is None and self.low == 0 and self.high == inf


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


class Elementwise(Form):
    """A formula of the inputs, and then of `constants`, which line up with the last axes.

    Unless it `broadcasts`, the inputs have one shape, and a constant varies only by channel. But
    the inputs at the positions `per_channel` have one value for each sample and channel.
    """

    formula: Formula
    constants: tuple[Tensor | float, ...] = ()
    broadcasts: bool = False
    per_channel: tuple[int, ...] = ()

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        constants = [each.shape for each in self.constants if isinstance(each, Tensor)]
        if self.broadcasts:
            return [broadcast_shape([*given, *constants])] * len(self.formula.results)
        whole, *others = (each for i, each in enumerate(given) if i not in self.per_channel)
        require_same([whole, *others])
        for shape in (given[position] for position in self.per_channel):
            fits = len(whole) >= 2 and shape[:2] == whole[:2] and prod(shape[2:]) == 1
            require(fits, f"the shape {shape} must have one value for each channel of {whole}")
        for constant in constants:
            if constant and constant[0] != whole[1]:
                raise _misfit(whole, f"{constant[0]} channels")
        return [whole] * len(self.formula.results)


class Linear(Form, kw_only=True):
    """Sums of products with weights, and then an epilogue. The channels lie on `axis`.

    A layer's epilogue has only a bias; folding and fusing add the rest. The residual is not in
    it yet, but is the second input.
    """

    weights: Tensor
    epilogue: Epilogue
    axis: int = 1
    is_transposed: bool = False
    groups: int = 1
    has_residual: bool = False

    def _results(self, given: Sequence[Shape], result: Shape) -> list[Shape]:
        """Further inputs are the residual, or else have results of their own."""
        if self.has_residual:
            require_same([result, given[1]])
            return [result]
        require_same(given)
        return [result] * len(given)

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


class Dense(Linear, kw_only=True):
    """The weights are (filters, channels), or the reverse. All axes from `axis` on are channels."""

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        shape = given[0]
        if prod(shape[self.axis :]) != self.channels:
            raise _misfit(shape, f"{self.channels} values")
        return self._results(given, (*shape[: self.axis], self.filters))


class Convolution(Linear, kw_only=True):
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

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        shape = given[0]
        if shape[self.axis] != self.channels:
            raise _misfit(shape, f"{self.channels} channels")
        windows = self.windows(shape[self.axis + 1 :])
        size = windows.image if self.is_transposed else windows.grid
        return self._results(given, (*shape[: self.axis], self.filters, *size))

    def op(
        self,
        direction: ops.Direction,
        x: Tensor,
        weights: Tensor,
        y: Tensor,
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> ops.Convolve:
        """Between the layer's input `x` and its result `y`, or their gradients."""
        x, y = (t.reshape(prod(t.shape[: self.axis]), *t.shape[self.axis :]) for t in (x, y))
        image, output = (y, x) if self.is_transposed else (x, y)
        windows = self.windows(x.shape[2:])
        options = self.groups, epilogue, self.force_nd, self.is_exact
        return ops.Convolve(direction, image, weights, output, windows, *options)

    @property
    def forwards(self) -> ops.Direction:
        return ops.Direction.BACKWARD_DATA if self.is_transposed else ops.Direction.FORWARD


class Pool(Form):
    """Pools (N, C, H, W) as ops.Pool does. With no kernel, the window is the whole image."""

    method: Literal["max", "average"]
    kernel: Shape | None
    stride: Shape
    pad: Shape
    rounds_up: bool

    def windows(self, size: Shape) -> Windows:
        return Windows(size, self.kernel or size, self.pad, self.stride, (1,) * len(size))

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        shape = given[0]
        return [shape[:2] + pooling_grid(self.windows(shape[2:]), self.rounds_up)]


class LocalResponse(Form):
    """x / (k + alpha * the mean of x * x over `size` neighbouring channels) ** beta"""

    size: int
    k: float
    alpha: float
    beta: float

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        return [given[0]]


class Normalize(Form):
    """scale * x / sqrt(sum(x * x) + eps), over the channels, or else over whole samples."""

    scale: Tensor
    eps: float
    is_over_samples: bool


class Softmax(Form):
    """exp(x) over its sum along an axis."""

    axis: int

    def result_shapes(self, given: Sequence[Shape]) -> list[Shape]:
        return [given[0]]


class Detect(Form, kw_only=True):
    """SSD's detections, from each prior's offsets, its classes' scores, and the priors themselves.

    Only the data can tell how many rows the result has, so no step of its segment may read it. A
    negative top_k is no limit.
    """

    classes: int
    background: int
    sets: int
    """Of offsets: one that all classes share, or one for each."""
    offset_count: int
    """In a set. The first four are the box's."""
    code: int
    """A CodeType of PriorBoxParameter."""
    has_variances: bool
    counts_pixels: bool
    """If so, a side is x2 - x1 + 1 long."""
    clips: bool
    threshold: float
    top_k: int
    """Of a class's boxes, before suppression."""
    nms_threshold: float
    eta: float
    keep_top_k: int
    """Of an image's boxes, after suppression."""
    objectness_threshold: float | None
    """With it, a fourth input has each prior's chances of background and object."""
    moves_priors: bool
    """If so, a fifth input has offsets that are applied first."""

    @property
    def input_count(self) -> int:
        """That it reads."""
        return 3 + (self.objectness_threshold is not None) + self.moves_priors

    def prior_count(self, given: Sequence[Shape]) -> int:
        """For inputs of these shapes, which are checked."""
        offsets, scores, priors, *first_stage = given[: self.input_count]
        count = prior_count(priors, (2,) if self.has_variances else (1, 2))
        wanted = count * self.sets * self.offset_count, count * self.classes
        has_same_images = offsets and offsets[:1] == scores[:1]
        if not has_same_images or (prod(offsets[1:]), prod(scores[1:])) != wanted:
            raise InvalidInputError(
                f"{count} priors and {self.classes} classes do not suit offsets of {offsets} and "
                f"scores of {scores}; where a fork has other priors, name it with `fork`"
            )
        for shape, width in zip(first_stage, (2, 4), strict=False):
            require(
                shape[:1] == offsets[:1] and prod(shape[1:]) == width * count,
                f"RefineDet's first stage must give {(offsets[0], width * count)}, not {shape}",
            )
        return count
