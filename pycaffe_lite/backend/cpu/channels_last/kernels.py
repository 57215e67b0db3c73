"""Binds channels-last operations to their kernels."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import PackingCall, WindowCall
from pycaffe_lite.backend.cpu.channels_last import algorithms, blocks, ops
from pycaffe_lite.backend.cpu.channels_last.plan import Kind, WindowPlan
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    address_of,
    ceil_div,
    even_block,
    get_num_threads,
)
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.memory import Array, host_zeros
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.backend.windows import Windows

VALUES_PER_TASK = 40_000  # that a task of neighbours.h reads
STORE_VALUES = 4  # finishing a window takes about as long as reading this many values
POWER_VALUES = 20  # and LRN's roots and division this many


def _pitch(tensor: Tensor | None) -> int:
    """From one pixel to the next."""
    if tensor is None:
        return 0
    for axis in (*range(len(tensor.shape) - 1, 1, -1), 0):
        if tensor.shape[axis] > 1:
            return tensor.strides[axis]
    return tensor.shape[1]


def bind(op: ops.WindowOp, machine: Machine) -> Call:
    kernel = "neighbours"
    arrays: list[Array | None] = [None] * 4
    if isinstance(op, ops.Convolve):
        filters = op.filters
        if op.algorithm == algorithms.DEPTHWISE:
            plan, weights = _depthwise(op)
        else:
            plan, weights = _convolution(op, machine)
            kernel = "channels last"
        plan.low = filters.low
        plan.high = filters.high
        plan.residual_pitch = _pitch(op.residual)
        arrays = [weights, filters.bias, filters.slopes, address_of(op.residual)]
    elif isinstance(op, ops.Pool):
        windows = op.form.windows(op.image.shape[2:])
        plan = _neighbours(op, windows, op.output.shape[2:])
        plan.kind = Kind.MAXIMUM if op.form.method == "max" else Kind.AVERAGE
    else:
        assert isinstance(op, ops.LocalResponse)
        plan = _local_response(op)
    plan.input_pitch = _pitch(op.image)
    plan.output_pitch = _pitch(op.output)
    image, output = address_of(op.image), address_of(op.output)
    return WindowCall(machine.variant, kernel, vars(plan), image, *arrays, output)


def _neighbours(op: ops.WindowOp, windows: Windows, grid: Shape) -> WindowPlan:
    images, channels = op.image.shape[:2]
    plan = WindowPlan.dense(windows, grid, images, 1, channels, channels)
    per_channel = min(windows.taps, prod(windows.image)) + STORE_VALUES
    plan.depth_block = channels
    if images * prod(grid) < 4 * get_num_threads():
        plan.depth_block = even_block(channels, VALUES_PER_TASK // per_channel, 64)
    plan.row_block = ceil_div(VALUES_PER_TASK, per_channel * plan.depth_block)
    return plan


def _local_response(op: ops.LocalResponse) -> WindowPlan:
    """The kernel's width is the number of channels in a window."""
    form = op.form
    images, channels, *size = op.image.shape
    windows = Windows((prod(size),), (form.size,), (0,), (1,), (1,))
    plan = WindowPlan.dense(windows, windows.image, images, 1, channels, channels)
    plan.kind = Kind.LOCAL_RESPONSE
    plan.lrn = form.k, form.alpha, form.beta
    plan.depth_block = channels
    plan.row_block = ceil_div(VALUES_PER_TASK, (form.size + POWER_VALUES) * channels)
    return plan


def _depthwise(op: ops.Convolve) -> tuple[WindowPlan, Array]:
    filters, windows = op.filters, op.windows
    if op.algorithm not in filters.packed:
        by_tap = Tensor.holding(filters.weights.grouped(1).T.to_numpy(), op.image.dtype)
        filters.packed[op.algorithm] = address_of(by_tap)
    plan = _neighbours(op, windows, windows.grid)
    if algorithms.has_strips(windows):
        plan.kind = Kind.STRIPS
        plan.row_block = ceil_div(VALUES_PER_TASK, windows.grid[-1] * windows.taps * plan.channels)
    return plan, filters.packed[op.algorithm]


def _convolution(op: ops.Convolve, machine: Machine) -> tuple[WindowPlan, Array]:
    filters, windows = op.filters, op.windows
    groups = filters.groups
    sizes = op.image.shape[0], groups, op.image.shape[1] // groups, op.output.shape[1] // groups
    problem = Problem(windows, *sizes)
    plan = WindowPlan.dense(windows, windows.grid, *sizes)
    plan.points = algorithms.POINTS.get(op.algorithm, 0)
    (blocks.block_winograd if plan.points else blocks.block_direct)(plan, problem, machine)
    key = op.algorithm, machine.variant.name
    if key not in filters.packed:
        packed = host_zeros(algorithms.packed_floats(problem, plan.points, machine), op.image.dtype)
        filters.weights.memory.read(None)
        PackingCall(machine.variant, vars(plan), address_of(filters.weights), packed)()
        filters.packed[key] = packed
    return plan, filters.packed[key]
