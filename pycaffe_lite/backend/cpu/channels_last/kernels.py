"""Binds channels-last operations to their kernels."""

from __future__ import annotations

from math import prod

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import BandsCall, PackingCall, TranspositionCall, WindowCall
from pycaffe_lite.backend.cpu.channels_last import algorithms, blocks, narrow, ops
from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.channels_last.plan import Kind, WindowPlan
from pycaffe_lite.backend.cpu.channels_last.tiling import direct_tiling
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    address_of,
    ceil_div,
    even_block,
    get_num_threads,
    round_up,
)
from pycaffe_lite.backend.cpu.sweep import WIDEST_VECTOR
from pycaffe_lite.ir.memory import Array, host_empty
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows

VALUES_PER_TASK = 40_000  # that a task of neighbours.h reads
STORE_VALUES = 4  # finishing a window takes about as long as reading this many values
POWER_VALUES = 20  # and a power and a division this many


def pitch_of(tensor: Tensor | None) -> int:
    """From one pixel to the next."""
    if tensor is None:
        return 0
    for axis in (*range(len(tensor.shape) - 1, 1, -1), 0):
        if tensor.shape[axis] > 1:
            return tensor.strides[axis]
    return tensor.shape[1]


def bind(op: ops.WindowOp, machine: Machine) -> Call:
    return _bind(op, address_of(op.image), address_of(op.output), machine, get_num_threads())


def bind_turn(op: ops.Turn, machine: Machine) -> Call:
    images, channels, *size = op.image.shape
    pixels = prod(size)
    if op.is_from_planar:
        matrix = {"rows": channels, "columns": pixels}
        pitches = {"input_pitch": pixels, "output_pitch": pitch_of(op.output)}
    else:
        matrix = {"rows": pixels, "columns": channels}
        pitches = {"input_pitch": pitch_of(op.image), "output_pitch": pixels}
    strides = {"input_stride": op.image.strides[0], "output_stride": op.output.strides[0]}
    plan = {"batch": images} | matrix | pitches | strides
    arrays = address_of(op.image), address_of(op.output)
    return TranspositionCall(machine.variant, plan, *arrays, op.is_from_planar)


def bind_bands(op: ops.Bands, machine: Machine) -> Call:
    """The images between the stages have no memory."""
    stages = []
    for stage in op.stages:
        image = address_of(stage.image) if stage is op.stages[0] else None
        output = address_of(stage.output) if stage is op.stages[-1] else None
        stages.append(_bind(stage, image, output, machine, threads=1))
    return BandsCall(machine.variant, stages, op.step, op.held_lines, op.reaches, op.units)


def _bind(
    op: ops.WindowOp, image: Array | None, output: Array | None, machine: Machine, threads: int
) -> WindowCall:
    arrays: list[Array | None] = [None] * 4
    stored = None
    if isinstance(op, ops.Convolve):
        filters = op.filters
        if op.algorithm == algorithms.DEPTHWISE:
            plan = _depthwise(op, threads)
        else:
            plan = _convolution(op, machine, threads)
        if plan.kind is Kind.WINOGRAD:
            filters.weights.memory.read(None)
            stored = address_of(filters.weights)
        plan.low = filters.low
        plan.high = filters.high
        plan.residual_pitch = pitch_of(op.residual)
        arrays = [
            _weights(op, plan, machine),
            filters.bias,
            filters.slopes,
            address_of(op.residual),
        ]
    elif isinstance(op, ops.Pool):
        plan = _neighbours(op, op.form.windows(op.image.shape[2:]), threads)
        plan.kind = Kind.MAXIMUM if op.form.method == "max" else Kind.AVERAGE
    elif isinstance(op, ops.LocalResponse):
        plan = _across_channels(op, Kind.LOCAL_RESPONSE, op.form.size)
        plan.lrn = op.form.k, op.form.alpha, op.form.beta
    else:
        plan = _across_channels(op, Kind.SOFTMAX, 1)
    plan.input_pitch = pitch_of(op.image)
    plan.output_pitch = pitch_of(op.output)
    call = WindowCall(
        machine.variant, "channels last", vars(plan), image, *arrays, output, stored_weights=stored
    )
    call.keeps_denormals = plan.kind is Kind.SOFTMAX  # a logarithm may read them
    return call


def _channel_by_channel(op: ops.WindowOp, windows: Windows, grid: Shape) -> WindowPlan:
    images, channels = op.image.shape[:2]
    geometry = grid, grid, (1,) * len(grid), (0,) * len(grid), windows.kernel
    ordinary = Ordinary(windows, images, 1, channels, channels, *geometry, False)
    plan = WindowPlan.dense(ordinary, direct_tiling(ordinary))
    plan.depth_block = channels
    return plan


def _neighbours(op: ops.WindowOp, windows: Windows, threads: int) -> WindowPlan:
    grid = op.output.shape[2:]
    plan = _channel_by_channel(op, windows, grid)
    plan.kind = Kind.WEIGHTED
    per_channel = min(windows.taps, prod(windows.image)) + STORE_VALUES
    if plan.images * prod(grid) < blocks.TASKS_PER_THREAD * threads:
        plan.depth_block = even_block(plan.channels, VALUES_PER_TASK // per_channel, 64)
    plan.row_block = ceil_div(VALUES_PER_TASK, per_channel * plan.depth_block)
    return plan


def _across_channels(op: ops.WindowOp, kind: Kind, width: int) -> WindowPlan:
    """The kernel's width is a number of channels."""
    size = op.image.shape[2:]
    ones = (1,) * len(size)
    windows = Windows(size, (*ones[1:], width), (0,) * len(size), ones, ones)
    plan = _channel_by_channel(op, windows, size)
    plan.kind = kind
    pixels = ceil_div(VALUES_PER_TASK, (width + POWER_VALUES) * plan.channels)
    plan.row_block = round_up(pixels, WIDEST_VECTOR) if kind is Kind.SOFTMAX else pixels
    return plan


def _depthwise(op: ops.Convolve, threads: int) -> WindowPlan:
    windows = op.ordinary.windows
    plan = _neighbours(op, windows, threads)
    if algorithms.has_strips(windows):
        plan.kind = Kind.STRIPS
        plan.depth_block = plan.channels
        plan.row_block = ceil_div(VALUES_PER_TASK, plan.grid[-1] * windows.taps * plan.channels)
    return plan


def _convolution(op: ops.Convolve, machine: Machine, threads: int) -> WindowPlan:
    tiling = algorithms.tiling_of(op.ordinary, op.algorithm)
    plan = WindowPlan.dense(op.ordinary, tiling)
    if scheme := narrow.scheme_of(op.algorithm, machine):
        plan.scheme = scheme.address
        machine = narrow.for_blocking(scheme, machine)
    blocks.block(plan, op.ordinary, tiling, machine, threads)
    if op.algorithm == algorithms.DOTS:
        plan.kind = Kind.DOTS
    elif op.algorithm == algorithms.LINES and pitch_of(op.image) == plan.channels:
        plan.kind = Kind.LINES  # a part of a join is not dense, and is gathered instead
        blocks.block_lines(plan, op.ordinary, machine, threads)
    return plan


def _weights(op: ops.Convolve, plan: WindowPlan, machine: Machine) -> Array:
    """As the algorithm reads them."""
    stored = op.filters.weights
    scheme = narrow.scheme_of(op.algorithm, machine)
    scaled_depth = plan.depth_block if scheme and plan.kind is Kind.DIRECT else None
    key = op.algorithm, plan.points, plan.slice_taps, scaled_depth, machine.variant.name
    if key in op.filters.packed:
        return op.filters.packed[key]
    if op.algorithm == algorithms.DEPTHWISE:
        packed = address_of(Tensor.holding(stored.grouped(1).T.to_numpy(), stored.dtype))
    elif op.algorithm == algorithms.DOTS:
        packed = address_of(Tensor.holding(np.moveaxis(stored.to_numpy(), 1, -1), stored.dtype))
    else:
        tiling = algorithms.tiling_of(op.ordinary, op.algorithm)
        floats = algorithms.packed_floats(op.ordinary, tiling, machine)
        if scheme:
            depth = algorithms.depth_of(op.ordinary, tiling)
            block = scaled_depth or depth
            floats = floats // depth * ceil_div(depth, block) * scheme.floats(block)
        packed = host_empty(floats, stored.dtype)
        stored.memory.read(None)
        PackingCall(machine.variant, vars(plan), address_of(stored), packed)()
    op.filters.packed[key] = packed
    return packed
