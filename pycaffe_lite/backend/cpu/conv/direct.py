"""Lays out the direct float32 convolution kernels: tiles by a cost model, then their tables.

taps.py explains phases, lanes and halos. Costs are rough cycle counts.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.conv.problem import Problem, operands_of
from pycaffe_lite.backend.cpu.conv.taps import Axis, Lanes, three_axes
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div, even_block, round_up
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.windows import Windows

# Beyond these the tables and the scratch would outgrow their use.
MAX_TAPS = 16384
MAX_PHASES = 4096

LINE = 16  # floats in a cache line
DEPTH = 256  # products summed between two visits to the sums
STAGED_SHARE = 0.3  # of L2
SUMS_SHARE = 0.37
# Rough cycles, which only rank one problem's tiles against each other.
TASK_CYCLES = 600
ROW_CYCLES = 8
CYCLES_PER_TASK = 30_000  # small groups are batched up to this


class Request(NamedTuple):
    direction: Direction
    windows: Windows
    images: int
    groups: int
    channels: int  # read, per group
    filters: int  # written, per group
    machine: Machine


class Tables(NamedTuple):
    """The fields of DirectPlan in pyx/simd/kernels.h, and the tables of nchw/stage.h."""

    plan: dict[str, object]
    origins: Array
    phase_taps: Array
    tap_order: Array
    offsets: Array


class Tile(NamedTuple):
    images: int
    rows: int
    columns: int
    lanes: tuple[Lanes, Lanes, Lanes]

    @property
    def line_stride(self) -> int:
        return self.columns + self.lanes[2].halo

    @property
    def run(self) -> int:
        return self.rows * self.images * self.line_stride - self.lanes[2].halo

    @property
    def plane(self) -> int:
        floats = (self.rows + self.lanes[1].halo) * self.images * self.line_stride
        floats += LINE - 1  # the last row's last vector spills
        return (ceil_div(floats, LINE) | 1) * LINE  # an odd number of lines spreads over the cache

    @property
    def planes(self) -> int:
        depth, height, width = self.lanes
        return len(depth.origins) * len(height.origins) * len(width.origins)


class Blocks(NamedTuple):
    cycles: float
    tile: Tile
    groups: int
    filters: int
    channels: int
    parts: int


def _tiles(problem: Request, axes: list[Axis]) -> Iterator[Tile]:
    depth, height, width = axes
    machine = problem.machine
    sums_floats = int(SUMS_SHARE * machine.caches.l2)
    phases = prod(len(axis.phases) for axis in axes)
    longest = 2048 if problem.channels * problem.filters < 16 else 400
    if problem.direction is Direction.BACKWARD_WEIGHTS:
        longest = max(longest, 1024)
    longest = max(min(longest, sums_floats // (phases * 4 * machine.tile_rows)), LINE)
    # Sums over the gaps that a shared column lane leaves would spoil a weight gradient.
    sharing = [False] if problem.direction is Direction.BACKWARD_WEIGHTS else [False, True]
    column_lanes = {lanes.halo: lanes for lanes in map(width.lanes, sharing)}.values()
    depth_lanes, own_rows, shared_rows = depth.lanes(False), height.lanes(False), height.lanes(True)
    shapes = set()
    for limit in longest, longest * 2 // 3, longest // 2, longest // 3, longest // 6:
        for widest in limit, limit // 4 if shared_rows.halo else limit:
            columns = even_block(width.grid, max(widest, 4 * LINE), LINE)
            rows = even_block(height.grid, limit // columns)
            whole = rows == height.grid and columns == width.grid
            images = even_block(problem.images, limit // (rows * columns)) if whole else 1
            shapes.add((images, rows, columns))
    for images, rows, columns in sorted(shapes):
        shared = len(shared_rows.origins) * (rows + shared_rows.halo) < len(own_rows.origins) * rows
        for lanes in column_lanes:
            if lanes.halo <= columns:
                all_lanes = depth_lanes, shared_rows if shared else own_rows, lanes
                yield Tile(images, rows, columns, all_lanes)


def _blockings(problem: Request, axes: list[Axis], tile: Tile) -> Iterator[Blocks]:
    direction, windows, images, groups, channels, filters, machine = problem
    threads = machine.options.threads
    vector = machine.lanes
    staged_floats = int(STAGED_SHARE * machine.caches.l2)
    sums_floats = int(SUMS_SHARE * machine.caches.l2)
    phases = prod(len(axis.phases) for axis in axes)
    tiles = ceil_div(images, tile.images) * axes[0].grid
    tiles *= ceil_div(axes[1].grid, tile.rows) * ceil_div(axes[2].grid, tile.columns)
    vectors, row_cycles = ceil_div(tile.run, vector), tile.line_stride / vector * 2 + ROW_CYCLES
    staging = tile.planes * (tile.rows + tile.lanes[1].halo) * tile.images * row_cycles
    staging *= 1 if axes[2].step <= 2 else 3
    fitting = min(DEPTH * phases // windows.taps, staged_floats // (tile.planes * tile.plane))
    channel_block = even_block(channels, fitting)
    channel_blocks = ceil_div(channels, channel_block)
    most_filters = max(sums_floats // (phases * vectors * vector), machine.tile_rows)
    if channel_blocks == 1 and direction is not Direction.BACKWARD_WEIGHTS:
        most_filters = filters
    for split in sorted({1, threads, 2 * threads}):
        filter_block = even_block(
            filters, min(most_filters, ceil_div(filters, split)), machine.tile_rows
        )
        tasks, parts = ceil_div(filters, filter_block), 1
        per_channel = staging + filter_block * windows.taps * (vectors / 2 + 0.5)
        writing = filter_block * tile.rows * tile.images * phases * row_cycles
        if direction is Direction.BACKWARD_WEIGHTS:
            tasks *= channel_blocks
            parts = min(tiles, ceil_div(4 * threads, tasks * groups)) if threads > 1 else 1
            cycles = channel_block * (per_channel + filter_block * windows.taps * 2) + writing
            cycles, tasks = cycles * ceil_div(tiles, parts), tasks * parts
        else:
            revisits = channel_blocks * filter_block * phases * vectors * 2
            cycles, tasks = channels * per_channel + writing + revisits, tasks * tiles
        group_block = even_block(groups, int(CYCLES_PER_TASK / cycles))
        rounds = ceil_div(tasks * ceil_div(groups, group_block), threads)
        total = rounds * (cycles * group_block + TASK_CYCLES)
        yield Blocks(total, tile, group_block, filter_block, channel_block, parts)


def _tap_tables(axes: list[Axis], tile: Tile, channel_block: int) -> tuple[Array, Array, Array]:
    _, row_lanes, column_lanes = (len(lanes.origins) for lanes in tile.lanes)
    lane_strides = row_lanes * column_lanes * tile.plane, column_lanes * tile.plane, tile.plane
    shift_strides = 0, tile.images * tile.line_stride, 1
    tap_strides = axes[1].kernel * axes[2].kernel, axes[2].kernel, 1
    steps = [
        [
            [
                (tap * per_tap, lanes.place[at][0] * per_lane + lanes.place[at][1] * per_shift)
                for tap, at in taps
            ]
            for taps in axis.phases
        ]
        for axis, lanes, per_tap, per_lane, per_shift in zip(
            axes, tile.lanes, tap_strides, lane_strides, shift_strides, strict=True
        )
    ]
    channel_starts = np.arange(channel_block)[:, None] * (tile.planes * tile.plane)
    phase_taps, order, offsets = [0], [], []
    for phase in itertools.product(*steps):
        taps = list(itertools.product(*phase))
        order += [z[0] + y[0] + x[0] for z, y, x in taps]
        starts = np.array([z[1] + y[1] + x[1] for z, y, x in taps], np.int64)
        offsets.append((channel_starts + starts).ravel())
        phase_taps.append(len(order))
    return (
        np.array(phase_taps, np.int64),
        np.array(order, np.int64),
        np.concatenate(offsets).astype(np.int32),
    )


@functools.lru_cache(maxsize=2048)
def lay_out(problem: Request) -> Tables:
    transposed = problem.direction is Direction.BACKWARD_DATA
    axes = three_axes(problem.windows, transposed)
    options = (b for tile in _tiles(problem, axes) for b in _blockings(problem, axes, tile))
    best = min(options, key=lambda blocks: blocks.cycles)
    tile = best.tile
    plan: dict[str, object] = {
        "images": problem.images,
        "groups": problem.groups,
        "channels": problem.channels,
        "filters": problem.filters,
        "input": [axis.input for axis in axes],
        "output": [axis.output for axis in axes],
        "grid": [axis.grid for axis in axes],
        "step": [axis.step for axis in axes],
        "phases": [len(axis.phases) for axis in axes],
        "lanes": [len(lanes.origins) for lanes in tile.lanes],
        "tile_images": tile.images,
        "tile_rows": tile.rows,
        "tile_columns": tile.columns,
        "halo_rows": tile.lanes[1].halo,
        "halo_columns": tile.lanes[2].halo,
        "plane": tile.plane,
        "sums_stride": round_up(tile.run, LINE) + LINE,
        "taps": problem.windows.taps,
        "group_block": best.groups,
        "filter_block": best.filters,
        "channel_block": best.channels,
        "parts": best.parts,
        "transposed": transposed,
    }
    origins = np.array([origin for lanes in tile.lanes for origin in lanes.origins], np.int64)
    return Tables(plan, origins, *_tap_tables(axes, tile, best.channels))


def work(problem: Problem, machine: Machine) -> Work | None:
    """Without laying out the tiles, which takes far longer."""
    windows = problem.windows
    if windows.taps > MAX_TAPS or prod(windows.stride) > MAX_PHASES:
        return None
    is_transposed = problem.direction is Direction.BACKWARD_DATA
    read, written = problem.read_and_written
    grid = tuple(map(ceil_div, windows.image, windows.stride)) if is_transposed else windows.grid
    if windows.is_pointwise:
        grid = (prod(grid),)
    phases = prod(windows.stride) if is_transposed else 1
    rows = problem.groups * problem.images * prod(grid[:-1])
    slices = prod(grid[:-2])
    # Each copy of the input serves some taps, at the cost of a halo that the products cross too.
    lanes = [
        ceil_div(k, s) if is_transposed else k
        for k, s in zip(windows.kernel, windows.stride, strict=True)
    ]
    steps = (1,) * len(lanes) if is_transposed else windows.stride
    halo = (lanes[-1] - 1) * windows.dilation[-1] // steps[-1]
    copies = prod(lanes[:-2]) * prod(map(min, lanes[-2:-1], steps[-2:-1]))
    width = grid[-1]
    if (
        problem.direction is not Direction.BACKWARD_WEIGHTS
        and halo * written <= 4 * width
        and halo <= width
    ):
        width += halo
        copies *= min(lanes[-1], steps[-1])
    else:
        copies *= lanes[-1]
    run = (
        problem.groups * slices * ceil_div(rows * width // (problem.groups * slices), machine.lanes)
    )
    staged_rows = rows * read * copies
    written_rows = rows * written * phases
    products = run * read * written * windows.taps
    loads = products / written * ceil_div(written, machine.tile_rows)
    return Work(
        products=max(products, 2 * loads),
        vectors=(staged_rows + written_rows) * ceil_div(width, machine.lanes),
        scalars=width
        * (staged_rows * (steps[-1] > 2) + written_rows * (phases > 1 and windows.stride[-1] > 2)),
        loops=staged_rows + written_rows,
        weights=problem.weight_floats * slices,
        streamed=beyond_l2(problem.image_floats + problem.output_floats, machine),
    )


def bind(op: ops.Convolve, machine: Machine) -> list[Call]:
    problem = Problem.of(op)
    sizes = problem.images, problem.groups, *problem.read_and_written
    tables = lay_out(Request(op.direction, op.windows, *sizes, machine))
    plan = tables.plan | {"low": op.epilogue.low}
    return [machine.isa.direct(op.direction, plan, *operands_of(op), *tables[1:])]
