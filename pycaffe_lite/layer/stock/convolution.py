"""Convolution, its transpose, and the im2col that defines both."""

from __future__ import annotations

import dataclasses
from math import prod
from typing import ClassVar

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir import coordinates, forms, ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import identity
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows, convolution_windows
from pycaffe_lite.layer.bases.builtin import at_least, canonical_axis
from pycaffe_lite.layer.bases.compute import ComputeLayer, Pairs, Shapes, Tensors
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2

PER_SIDE = {
    "kernel_size": ("kernel_h", "kernel_w"),
    "pad": ("pad_h", "pad_w"),
    "stride": ("stride_h", "stride_w"),
}


def _per_axis(
    param: caffe_pb2.ConvolutionParameter, name: str, axes: int, default: int | None
) -> Shape:
    values = tuple(getattr(param, name)[:])
    pair = PER_SIDE.get(name)
    if pair and any(map(param.HasField, pair)):  # type: ignore[arg-type]
        require(axes == 2, f"{' and '.join(pair)} need two spatial axes, and there are {axes}")
        require(not values, f"give {name} or {' and '.join(pair)}, not both")
        values = tuple(getattr(param, field) for field in pair)
    if not values and axes:
        require(default is not None, "kernel_size is missing")
        values = (default,)
    if len(values) not in (1, axes):
        raise InvalidInputError(f"{name} is given {len(values)} times for {axes} spatial axes")
    least = 0 if name == "pad" else 1
    if values and not least <= min(values) <= max(values) < 2**31:
        prefix = name.removesuffix("_size")
        complaint = f"{prefix} must be at least {least} and under 2**31 on every axis: {values}"
        raise InvalidInputError(complaint)
    return values * axes if len(values) == 1 else values


def windows_over(param: caffe_pb2.ConvolutionParameter, image: Shape) -> Windows:
    return Windows(
        image,
        _per_axis(param, "kernel_size", len(image), None),
        _per_axis(param, "pad", len(image), 0),
        _per_axis(param, "stride", len(image), 1),
        _per_axis(param, "dilation", len(image), 1),
    )


def _coordinate_map(
    param: caffe_pb2.ConvolutionParameter, is_transposed: bool
) -> coordinates.CoordinateMap:
    has_sides = any(field.name.endswith(("_h", "_w")) for field, _ in param.ListFields())
    counts = map(len, (param.kernel_size, param.pad, param.stride, param.dilation))
    axes = 2 if has_sides else max(1, *counts)
    moved = coordinates.of_windows(param.axis, windows_over(param, (0,) * axes), is_transposed)
    return moved._replace(bottoms=slice(None))


@register_layer("Convolution")
class Convolution(ComputeLayer):
    """The weights are (outputs, channels / group, *kernel). Each bottom has a top of its own."""

    blocks: ClassVar[tuple[str, ...]] = ("convolution_param",)
    bottoms = tops = at_least(1)
    is_transposed: ClassVar[bool] = False
    keeps_ties = False
    """Whether equal windows must give equal results. A net sets this: see graph/ties.py."""

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        return _coordinate_map(self.settings(), self.is_transposed)

    def settings(self) -> caffe_pb2.ConvolutionParameter:
        return self.layer_param.convolution_param

    def group_count(self, channels: int) -> int:
        return self.settings().group

    def output_count(self, channels: int) -> int:
        return self.settings().num_output

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.settings(), bottom[0]
        require(len(bottom) == self.top_count, "each bottom needs a top of its own")
        require_same(bottom)
        self.axis = axis = canonical_axis(param.axis, shape)
        channels = shape[axis]
        outputs = self.output_count(channels)
        self.groups = groups = self.group_count(channels)
        require(outputs, "num_output is missing or 0")
        if not channels:
            raise InvalidInputError(f"the bottom, of shape {shape}, has no channels")
        if not groups or channels % groups or outputs % groups:
            raise InvalidInputError(
                f"group {groups} must divide the {channels} channels and the {outputs} outputs"
            )
        self.windows = convolution_windows(
            windows_over(param, shape[axis + 1 :]), self.is_transposed
        )
        if self.is_transposed:
            size = self.windows.image
            filters = channels, outputs // groups
        else:
            size = self.windows.grid
            filters = outputs, channels // groups
        bias = [((outputs,), param.bias_filler)] * param.bias_term
        self.expect_weights((filters + self.windows.kernel, param.weight_filler), *bias)
        return [(*shape[:axis], outputs, *size)] * len(bottom)

    def form(self) -> forms.Convolution | None:
        return self.convolution()

    def convolution(self) -> forms.Convolution:
        param = self.settings()
        weights, *biases = (pair.data for pair in self.weights)
        return forms.Convolution(
            weights=weights,
            epilogue=Epilogue(bias=biases[0] if biases else None),
            axis=self.axis,
            is_transposed=self.is_transposed,
            groups=self.groups,
            pad=self.windows.pad,
            stride=self.windows.stride,
            dilation=self.windows.dilation,
            is_exact=self.keeps_ties or param.engine == param.CAFFE,
            force_nd=param.force_nd_im2col,
        )

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        form = self.convolution()
        for x, y in zip(bottom, top, strict=True):
            program.add(form.op(form.forwards, x, form.weights, y, form.epilogue))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        param = self.settings()
        form = dataclasses.replace(self.convolution(), is_exact=param.engine == param.CAFFE)
        weights, *biases = self.weights
        direction = Direction.FORWARD if self.is_transposed else Direction.BACKWARD_DATA
        for x, y in zip(bottom, top, strict=True):
            if biases and biases[0].wanted:
                dy = y.diff.grouped(self.axis, self.axis + 1)
                program.sum(biases[0].diff[:, None], identity, dy, accumulate=True)
            if weights.wanted and x.data.size:
                program.add(form.op(Direction.BACKWARD_WEIGHTS, x.data, weights.diff, y.diff))
            if x.wanted:
                program.add(form.op(direction, x.diff, weights.data, y.diff))


@register_layer("Deconvolution")
class Deconvolution(Convolution):
    """A convolution run backwards. The weights are (channels, outputs / group, *kernel)."""

    is_transposed = True


@register_layer("Im2col")
class Im2col(ComputeLayer):
    """Turns each window of a convolution into channels."""

    blocks = ("convolution_param",)

    def coordinate_map(self) -> coordinates.CoordinateMap | None:
        return _coordinate_map(self.layer_param.convolution_param, is_transposed=False)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.convolution_param, bottom[0]
        axis = canonical_axis(param.axis, shape)
        self.planes = prod(shape[: axis + 1])
        self.windows = convolution_windows(windows_over(param, shape[axis + 1 :]), False)
        return [(*shape[:axis], shape[axis] * self.windows.taps, *self.windows.grid)]

    def _columns(self, image: Tensor, columns: Tensor, to_image: bool) -> ops.Columns:
        image = image.reshape(self.planes, *self.windows.image)
        force_nd = self.layer_param.convolution_param.force_nd_im2col
        return ops.Columns(image, columns, self.windows, to_image, force_nd)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.add(self._columns(bottom[0], top[0], False))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        program.add(self._columns(bottom[0].diff, top[0].diff, True))
