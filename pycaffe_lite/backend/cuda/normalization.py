"""ops.Normalize as one launch for the channels' sums, and one map."""

from __future__ import annotations

import functools

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.own_ops import GradientSums, Moments
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula, Symbol, maximum, trace_afresh
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor

TERMS_PER_THREAD = 32
MOST_PARTS = 256
PART_BYTES, TICKET_BYTES = 16, 4


@functools.cache
def _forwards(rectifies: bool, keeps_standardized: bool) -> Formula:
    def function(
        x: Symbol, mean: Symbol, gain: Symbol, scale: Symbol, shift: Symbol
    ) -> list[Symbol]:
        standardized = (x - mean) * gain
        y = standardized * scale + shift
        return [maximum(y, 0) if rectifies else y] + [standardized] * keeps_standardized

    return trace_afresh(function, 5)


@functools.cache
def _backwards(rectifies: bool, uses_batch: bool, is_in_place: bool) -> Formula:
    def function(dy: Symbol, y: Symbol, standardized: Symbol, *by_channel: Symbol) -> list[Symbol]:
        scale, gain, total, along, share = by_channel
        gradient = dy * (y > 0) if rectifies else dy
        centred = gradient - (total + standardized * along) * share if uses_batch else gradient
        return [centred * (scale * gain)] + [gradient * scale] * (not is_in_place)

    return trace_afresh(function, 8)


def expanded(op: ops.Normalize) -> list[ops.Op]:
    program = Program()
    channels = op.x.shape[1]
    scale = op.scale.reshape(channels, 1)
    kept = op.standardized and op.standardized.reshape(*op.x.shape)
    if not op.diffs:
        if op.variance:
            program.add(Moments(op.x, op.mean, op.variance, op.gain, op.eps))
        shift = op.shift.reshape(channels, 1) if op.shift else 0.0
        formula = _forwards(op.rectifies, bool(kept))
        program.apply(
            (op.y, kept) if kept else (op.y,), formula, op.x, op.mean, op.gain, scale, shift
        )
        return program.ops
    dx, dy, dscale, dshift = op.diffs
    assert dx and dy and kept
    total, along = (Tensor.empty((channels, 1), dy.dtype) for _ in range(2))
    if op.variance or dscale or dshift:
        y = op.y if op.rectifies else None
        program.add(GradientSums(dy, y, kept, total, along, dshift, dscale))
    formula = _backwards(op.rectifies, bool(op.variance), dx == dy)
    by_channel = scale, op.gain, total, along, channels / dy.size
    program.apply((dx,) if dx == dy else (dx, dy), formula, dy, op.y, kept, *by_channel)
    return program.ops


def bind_sums(gpu: Gpu, op: Moments | GradientSums) -> Call:
    rest: list[kernels.Argument]
    if isinstance(op, Moments):
        name, whole = "moments", op.x
        rest = [*map(gpu.address_of, (op.x, op.mean, op.variance, op.gain)), op.eps]
    else:
        name, whole = "gradient_sums", op.dy
        arrays = op.dy, op.y, op.standardized, op.total, op.along, op.dshift, op.dscale
        rest = list(map(gpu.address_of, arrays))
    images, channels, pixels = whole.shape
    terms = images * pixels
    threads = kernels.threads_for(terms // TERMS_PER_THREAD)
    parts = min(-(-terms // (threads * TERMS_PER_THREAD)), MOST_PARTS)
    sums = gpu.allocate(channels * parts * PART_BYTES)
    tickets = gpu.allocate(channels * TICKET_BYTES)
    tickets.clear()
    arguments: list[kernels.Argument] = [(channels, terms, *kernels.divisor(pixels))]
    arguments += [sums.address, tickets.address, *rest]
    kernel = kernels.declared(name, whole.dtype)
    return kernels.Launch(gpu, kernel, arguments, channels, threads, parts, (sums, tickets))
