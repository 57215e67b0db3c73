"""Chooses between the direct kernels and the general path, and tiles the latter."""

from __future__ import annotations

from math import prod

import numpy as np

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Step
from pycaffe_lite.backend.cpu import gemm, matmul, planar_winograd
from pycaffe_lite.backend.cpu._tuned import CorrelationStep
from pycaffe_lite.backend.cpu.blas_threads import single_threaded
from pycaffe_lite.backend.cpu.correlation import Problem, lay_out
from pycaffe_lite.backend.cpu.machine import (
    Choices,
    address_of,
    ceil_div,
    even_block,
    get_num_threads,
)
from pycaffe_lite.backend.ops import Direction

# Beyond these the direct kernels' tables and scratch would outgrow their use.
MOST_TAPS = 16384
MOST_PHASES = 4096
COLUMN_BYTES = 256_000
MULTIPLICATIONS_PER_TASK = 100_000


def bind(op: ops.Convolve, choices: Choices) -> list[Step]:
    if not op.output.size:  # an empty batch adds nothing to the weights
        return []
    if choices.algorithm == "general" or not _has_direct_kernel(op):
        return [_general(op)]
    windows = op.windows
    is_one_window = windows.kernel == windows.image and not any(windows.pad) and op.groups == 1
    if is_one_window and op.direction is Direction.TO_OUTPUT and choices.algorithm == "best":
        rows = op.output.grouped(1), op.image.grouped(1), op.weights.grouped(1).T
        return matmul.bind(ops.MatMul(*rows, op.bias), choices)
    if windows.is_pointwise and op.groups == 1 and choices.algorithm == "best":
        return [gemm.bind_pointwise(op, choices.variant)]
    return [planar_winograd.bind(op, choices) or _direct(op, choices)]


def _has_direct_kernel(op: ops.Convolve) -> bool:
    return (
        op.image.dtype == np.float32
        and len(op.windows.image) <= 3
        and op.windows.taps <= MOST_TAPS
        and prod(op.windows.stride) <= MOST_PHASES
    )


def _direct(op: ops.Convolve, choices: Choices) -> Step:
    source = op.source
    target = op.image if op.direction is Direction.TO_IMAGE else op.output
    problem = Problem(
        op.direction,
        op.windows,
        source.shape[0],
        op.groups,
        source.shape[1] // op.groups,
        target.shape[1] // op.groups,
        choices.variant.lanes,
        get_num_threads(),
    )
    return CorrelationStep(
        choices.variant,
        lay_out(problem),
        address_of(source),
        address_of(op.weights),
        address_of(op.bias),
        address_of(target),
        op.direction is Direction.TO_WEIGHTS,
    )


def _general(op: ops.Convolve) -> Step:
    from pycaffe_lite.backend.cpu._general import ConvolutionStep  # importing BLAS is slow

    images, windows = op.image.shape[0], op.windows
    channels, filters = op.image.shape[1] // op.groups, op.output.shape[1] // op.groups
    positions, column_items = prod(windows.grid), COLUMN_BYTES // op.image.dtype.itemsize
    channel_block = even_block(channels, 384 // windows.taps)
    position_block = even_block(positions, max(column_items // (channel_block * windows.taps), 32))
    work = op.output.size * channels * windows.taps
    wanted = max(min(2 * get_num_threads(), work // MULTIPLICATIONS_PER_TASK), 1)
    filter_block, parts = filters, 1
    if op.direction is Direction.TO_OUTPUT:
        tasks = images * op.groups * ceil_div(positions, position_block)
        filter_block = max(ceil_div(filters, ceil_div(wanted, tasks)), 16)
    elif op.direction is Direction.TO_IMAGE:
        channel_block = min(channel_block, ceil_div(channels, ceil_div(wanted, images * op.groups)))
    else:
        parts = ceil_div(wanted, op.groups * ceil_div(channels, channel_block))
    tiling = {
        "images": images,
        "groups": op.groups,
        "channels": channels,
        "filters": filters,
        "channel_block": channel_block,
        "filter_block": filter_block,
        "position_block": position_block,
        "parts": parts,
        "direction": int(op.direction),
        "pointwise": windows.is_pointwise,
    }
    arrays = address_of(op.image), address_of(op.weights), address_of(op.bias)
    step = ConvolutionStep(tiling, windows, op.force_nd, *arrays, address_of(op.output))
    return single_threaded(step)
