"""Plans the convolutions of pyx/simd/nchw/im2col_gemm.h, which explains slabs, bands and rows."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div, even_block, round_up
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.records import Record

MAX_TAPS = 2**18
MAX_STAGED = 2**26  # floats of one padded image
# For each direction: the floats of a row, and the rows that are multiplied at once.
COLUMNS = {Direction.FORWARD: 1024, Direction.BACKWARD_DATA: 256, Direction.BACKWARD_WEIGHTS: 256}
ROWS = {Direction.FORWARD: 32, Direction.BACKWARD_DATA: 48, Direction.BACKWARD_WEIGHTS: 128}
MIN_ROWS = 12
MIN_COLUMNS = 64  # each block of channels reads the whole output
MIN_FILTERS = 12
STAGED_SHARE = 0.25  # of L2
ROWS_SHARE = 0.3
HALOS_PER_BAND = 4  # a band is no shorter than this many of its halos, if the image has room
TASKS_PER_THREAD = 2
QUAD = 4


class Im2colPlan(Record):
    """The structure of this name in pyx/simd/kernels.h."""

    direction: Direction
    images: int
    groups: int
    channels: int
    filters: int
    image: Shape
    grid: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    image_block: int = 1
    band: int = 1
    channel_block: int = 1
    filter_block: int = 1
    row_block: int = 1
    parts: int = 1
    output_stride: int = 0

    @property
    def halo(self) -> int:
        """The windows before a band that reach into it."""
        return (self.kernel[0] - 1) * self.dilation[0] // self.stride[0]

    @property
    def padded(self) -> Shape:
        return tuple(size + 2 * pad for size, pad in zip(self.image, self.pad, strict=True))

    @property
    def bands(self) -> int:
        return ceil_div(self.grid[0], self.band)

    @property
    def slabs(self) -> int:
        return ceil_div(self.images, self.image_block) * self.bands

    @property
    def blocks(self) -> int:
        """Of channels, in all groups."""
        return self.groups * ceil_div(self.channels, self.channel_block)


def _three_axes(sizes: Shape, missing: int) -> Shape:
    """The first is cut into bands, and the last is contiguous."""
    if len(sizes) == 1:
        return missing, missing, sizes[0]
    if len(sizes) == 2:
        return sizes[0], missing, sizes[1]
    return sizes


def _plan(problem: Problem, machine: Machine) -> Im2colPlan:
    windows, images, groups, channels, filters, direction = problem
    image, grid, kernel, stride = (
        _three_axes(s, 1) for s in (windows.image, windows.grid, windows.kernel, windows.stride)
    )
    geometry = (
        image,
        grid,
        kernel,
        stride,
        _three_axes(windows.pad, 0),
        _three_axes(windows.dilation, 1),
    )
    plan = Im2colPlan(direction, images, groups, channels, filters, *geometry)
    threads = machine.options.threads
    wanted = TASKS_PER_THREAD * threads if threads > 1 else 1

    channel_block = COLUMNS[direction] // windows.taps
    if direction is not Direction.FORWARD:
        shared_out = ceil_div(channels, ceil_div(wanted, groups))
        channel_block = min(channel_block, max(shared_out, ceil_div(MIN_COLUMNS, windows.taps)))
    plan.channel_block = even_block(channels, channel_block, 4 if channel_block >= 8 else 1)
    fitting = int(ROWS_SHARE * machine.caches.l2) // (plan.channel_block * windows.taps)
    plan.row_block = min(ROWS[direction], max(fitting // MIN_ROWS, 1) * MIN_ROWS)

    if direction is Direction.FORWARD:
        _cut_slabs(plan, ceil_div(wanted, groups), machine)
        splits = ceil_div(threads, groups * plan.slabs)
        plan.filter_block = even_block(filters, max(ceil_div(filters, splits), MIN_FILTERS), 6)
    else:
        parts = 1 if plan.blocks >= wanted else ceil_div(wanted, plan.blocks)
        _cut_slabs(plan, parts, machine)
        plan.parts = min(parts, plan.slabs)
    return plan


def _cut_slabs(plan: Im2colPlan, wanted: int, machine: Machine) -> None:
    """Into about `wanted`, unless they would outgrow the cache or have too few rows."""
    room = int(STAGED_SHARE * machine.caches.l2) // plan.channel_block
    windows = prod(plan.grid)
    share = max(ceil_div(plan.images * windows, wanted), 2 * MIN_ROWS)
    if prod(plan.padded) <= room and windows <= share:
        plan.band = plan.grid[0]
        plan.image_block = even_block(plan.images, min(room // prod(plan.padded), share // windows))
        return
    per_line = windows // plan.grid[0]
    fitting = room // (prod(plan.padded[1:]) * plan.stride[0]) - plan.halo
    band = min(max(fitting, HALOS_PER_BAND * plan.halo), ceil_div(share, per_line))
    plan.band = even_block(plan.grid[0], band)


def work(problem: Problem, machine: Machine) -> Work | None:
    taps = problem.windows.taps
    plan = _plan(problem, machine)
    if taps > MAX_TAPS or prod(plan.padded) > MAX_STAGED:
        return None
    lines = plan.grid[0] + (plan.bands - 1) * plan.halo
    overlap = min(lines / plan.grid[0], plan.bands)
    rows = problem.positions * (overlap if plan.direction is Direction.BACKWARD_DATA else 1)
    vectors = ceil_div(plan.channel_block * taps, machine.lanes)
    repeats = 1
    sums: float
    if plan.direction is Direction.FORWARD:
        repeats = ceil_div(plan.filters, plan.filter_block)
        rows = plan.slabs * round_up(ceil_div(problem.positions, plan.slabs), QUAD)
        sums = rows * plan.filters
    elif plan.direction is Direction.BACKWARD_DATA:
        sums = rows * vectors
    else:
        sums = plan.filters * vectors * max(rows / plan.row_block, plan.slabs) + rows * vectors
    width = plan.kernel[2]
    moves = width if plan.dilation[2] > 1 else ceil_div(width, machine.lanes)
    maps = repeats * plan.images * plan.groups * plan.channels
    return Work(
        products=plan.blocks * vectors * max(plan.filters, 2) * max(rows, 3),
        vectors=plan.blocks * sums,
        scalars=repeats * plan.groups * plan.channels * rows * taps // width * moves,
        loops=maps * prod(plan.image[:2]) * overlap + repeats * plan.blocks * rows,
        transposed=maps * prod(plan.padded) * overlap,
        weights=problem.weight_floats * plan.parts,
        streamed=beyond_l2(problem.image_floats + problem.output_floats, machine)
        + beyond_l2(problem.output_floats, machine)
        * plan.blocks
        / plan.groups
        * (plan.direction is not Direction.FORWARD),
    )


def bind(op: ops.Convolve, machine: Machine, output_stride: int = 0) -> list[Call]:
    """With a stride from pixel to pixel, BACKWARD_DATA reads NHWC."""
    plan = _plan(Problem.of(op), machine)
    plan.output_stride = output_stride
    return [machine.isa.im2col_gemm(vars(plan), op.image, op.output, op.weights, op.epilogue.bias)]
