"""Tiles the reference convolution: im2col and BLAS, for either dtype and any number of axes."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.machine import FLOAT_BYTES, Machine, ceil_div, even_block
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.records import Record

DEPTH = 384  # the rows of a tile of columns, which suits BLAS's own blocking
MIN_POSITIONS = 32
# BLAS sums the columns that do not fill a register tile in another order, so that equal windows
# get unequal results. The usual tiles' widths all divide this.
EXACT_POSITIONS = 96
MIN_FILTERS = 16
MULTIPLICATIONS_PER_TASK = 100_000


class Tiling(Record):
    """The structure of this name in pyx/reference.pyx."""

    images: int
    groups: int
    channels: int
    filters: int
    direction: int
    pointwise: bool
    channel_block: int
    filter_block: int
    position_block: int
    parts: int = 1
    pads: bool = False


def _tiling(problem: Problem, machine: Machine, itemsize: int, is_exact: bool) -> Tiling:
    windows, images, groups, channels, filters, direction = problem
    positions = prod(windows.grid)
    column_items = machine.caches.l2 // 2 * FLOAT_BYTES // itemsize
    channel_block = even_block(channels, DEPTH // windows.taps)
    fitting = column_items // (channel_block * windows.taps)
    position_block = even_block(positions, max(fitting, MIN_POSITIONS))
    blocks = channel_block, filters, position_block
    tiling = Tiling(*problem[1:5], direction, windows.is_pointwise, *blocks)
    if is_exact and direction is Direction.FORWARD:
        tiling.pads = True
        tiling.pointwise = False
        tiling.position_block = EXACT_POSITIONS
    worthwhile = problem.output_floats * channels * windows.taps // MULTIPLICATIONS_PER_TASK
    wanted = max(min(2 * machine.options.threads, worthwhile), 1)
    if direction is Direction.FORWARD:
        tasks = images * groups * ceil_div(positions, tiling.position_block)
        tiling.filter_block = max(ceil_div(filters, ceil_div(wanted, tasks)), MIN_FILTERS)
    elif direction is Direction.BACKWARD_DATA:
        shared_out = ceil_div(channels, ceil_div(wanted, images * groups))
        tiling.channel_block = min(channel_block, shared_out)
    else:
        tiling.parts = ceil_div(wanted, groups * ceil_div(channels, channel_block))
    return tiling


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    from pycaffe_lite.backend.cpu import _reference  # importing BLAS is slow

    is_exact = op.is_exact or machine.options.is_exact
    tiling = _tiling(Problem.of(op), machine, op.image.dtype.itemsize, is_exact)
    return [_reference.convolution(vars(tiling), op)]
