"""ops.Normalize as one launch for the channels' sums, and one map."""

from __future__ import annotations

import dataclasses
import functools
from math import inf
from typing import Literal

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.elementwise import LoopNest, formula_kernel
from pycaffe_lite.backend.cuda.joining import in_shape, joined, place_of, spread
from pycaffe_lite.backend.cuda.kernels import Argument, Kernel
from pycaffe_lite.backend.cuda.own_ops import GradientSums, Moments
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.formula import Formula, Symbol, maximum, trace, trace_afresh
from pycaffe_lite.ir.program import Program, memories
from pycaffe_lite.ir.tensor import Shape, Tensor

SUMS_BYTES = 16

Mask = Literal["none", "stored", "recomputed"]
"""Where the gradient of the ReLU takes y from."""


@functools.cache
def _forwards(rectifies: bool, keeps_standardized: bool) -> Formula:
    def function(
        x: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol
    ) -> list[Symbol]:
        standardized = (x - mean) * gain
        y = standardized * scale + shift
        y = maximum(y, 0) if rectifies else y
        return [y, standardized] if keeps_standardized else [y]

    return trace_afresh(function, 5)


def _gradient(
    mask: Mask, dy: Symbol, y: Symbol, standardized: Symbol, scale: Symbol, shift: Symbol
) -> Symbol:
    """Behind the ReLU."""
    if mask == "none":
        return dy
    return dy * ((y if mask == "stored" else standardized * scale + shift) > 0)


@functools.cache
def _terms(mask: Mask) -> Formula:
    def function(dy: Symbol, y: Symbol, standardized: Symbol, *by_channel: Symbol) -> list[Symbol]:
        gradient = _gradient(mask, dy, y, standardized, *by_channel)
        return [gradient, gradient * standardized]

    return trace_afresh(function, 5)


@functools.cache
def _backwards(mask: Mask, uses_batch: bool, is_in_place: bool) -> Formula:
    def function(dy: Symbol, y: Symbol, standardized: Symbol, *by_channel: Symbol) -> list[Symbol]:
        scale, shift, gain, total, along, share = by_channel
        gradient = _gradient(mask, dy, y, standardized, scale, shift)
        centred = gradient - (total + standardized * along) * share if uses_batch else gradient
        dx = centred * (scale * gain)
        return [dx] if is_in_place else [dx, gradient * scale]

    return trace_afresh(function, 9)


def expanded(op: ops.Normalize, is_as_forward_left_it: bool) -> list[ops.Op]:
    """If nothing has changed since the forward pass, y follows from what else is read anyway."""
    program = Program()
    channels = op.x.shape[1]
    scale = op.scale.reshape(channels, 1)
    shift = op.shift.reshape(channels, 1) if op.shift else 0.0
    kept = op.standardized and op.standardized.reshape(*op.x.shape)
    if not op.diffs:
        if op.variance:
            program.add(Moments(op.x, op.mean, op.variance, op.gain, op.eps))
        formula = _forwards(op.rectifies, bool(kept))
        program.apply(
            (op.y, kept) if kept else (op.y,), formula, op.x, op.mean, op.gain, scale, shift
        )
        return program.ops
    dx, dy, dscale, dshift = op.diffs
    assert dx and dy and kept
    mask: Mask = "none" if not op.rectifies else "recomputed" if is_as_forward_left_it else "stored"
    shared = dy, op.y, kept, scale, shift
    total, along = (Tensor.empty((channels, 1), dy.dtype) for _ in range(2))
    if op.variance or dscale or dshift:
        program.apply(
            tuple(Tensor.empty(dy.shape, dy.dtype) for _ in range(2)), _terms(mask), *shared
        )
        terms = program.ops.pop()
        assert isinstance(terms, ops.Map)
        program.add(GradientSums(terms, total, along, dshift, dscale))
    formula = _backwards(mask, bool(op.variance), dx == dy)
    outputs = (dx,) if dx == dy else (dx, dy)
    program.apply(outputs, formula, *shared, op.gain, total, along, channels / dy.size)
    return program.ops


def _folded(bias: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol) -> list[Symbol]:
    return [gain * scale, (bias - mean) * gain * scale + shift]


def as_epilogue(convolve: ops.Convolve, op: ops.Normalize) -> tuple[ops.Map, ops.Convolve] | None:
    """With stored statistics and in place, it becomes a scale and a bias of the convolution."""
    if op.variance or op.standardized or op.diffs or not convolve.epilogue.is_only_bias:
        return None
    sums = convolve.result.grouped(1, 2)
    if not op.x == op.y == sums:
        return None
    scale, bias = (Tensor.empty(sums.shape[1:2], sums.dtype) for _ in range(2))
    given = convolve.epilogue.bias, op.mean, op.gain, op.scale, op.shift
    inputs = tuple(each.grouped() if each else 0.0 for each in given)
    epilogue = Epilogue(scale=scale, bias=bias, low=0 if op.rectifies else -inf)
    fold = ops.Map((scale, bias), trace(_folded, len(inputs)), inputs)
    return fold, dataclasses.replace(convolve, epilogue=epilogue)


def with_map(earlier: ops.Map, op: GradientSums) -> GradientSums | None:
    """The sums, with the map that writes their gradient in the same pass."""
    shape = op.terms.outputs[0].shape
    both = joined(earlier, op.terms)
    both = both and in_shape(both, shape)
    if not both or not set(memories(op.sums)).isdisjoint(memories((*both.inputs, *both.outputs))):
        return None
    by_channel = tuple(int(axis == 1) for axis, size in enumerate(shape) if size > 1)
    inputs = [each for each in both.inputs if isinstance(each, Tensor) and not each.is_dense]
    if all(x.is_dense for x in both.outputs) and all(place_of(x)[2:] == by_channel for x in inputs):
        return dataclasses.replace(op, terms=both)
    return None


def _launch(gpu: Gpu, kernel: Kernel, shape: Shape, arguments: list[Argument]) -> Call:
    images, channels, pixels = shape
    return teams.launch(
        gpu,
        kernel,
        [kernels.divisor(pixels), *arguments],
        results=channels,
        terms=images * pixels,
        value_bytes=SUMS_BYTES,
    )


def bind_moments(gpu: Gpu, op: Moments) -> Call:
    arrays = map(gpu.address_of, (op.x, op.mean, op.variance, op.gain))
    return _launch(gpu, kernels.declared("moments", op.x.dtype), op.x.shape, [*arrays, op.eps])


def bind_gradient_sums(gpu: Gpu, op: GradientSums) -> Call:
    shape = op.terms.outputs[0].shape
    nest = LoopNest(op.terms)
    varying = sum(spread(x, shape).is_dense << bit for bit, x in enumerate(nest.tensors))
    kernel = formula_kernel("gradient_sums", nest.kind._replace(rank=1, varying=varying))
    unstored = op.terms.outputs[:2]
    pointers = [0 if each in unstored else gpu.address_of(each) for each in nest.tensors]
    return _launch(gpu, kernel, shape, [pointers, nest.scalars, *map(gpu.address_of, op.sums)])
