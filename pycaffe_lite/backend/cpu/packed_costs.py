"""Chooses the algorithm and the blocks of a channels-last convolution. Costs are rough cycles."""

from __future__ import annotations

import functools
from math import gcd, prod
from typing import NamedTuple

from pycaffe_lite.backend.cpu.machine import ceil_div, even_block, round_up
from pycaffe_lite.backend.ops import Windows

TILE_ROWS = 6
L2_FLOATS = 100_000  # what a task may count on finding there
L3_FLOATS = 4_000_000
CYCLES_PER_STREAMED_FLOAT = 0.9  # for one thread, from main memory
CYCLES_PER_TASK = 12_000
GRADIENT_ROWS, GRADIENT_FILTERS, GRADIENT_TILES = 96, 64, 32  # of a task of a weight gradient
DEEPEST_BLOCK = 1152
WINOGRAD_SIDES = {4: (2, 3), 6: (2, 3, 4, 5)}  # points: the kernels that they serve


class Problem(NamedTuple):
    windows: Windows
    images: int
    groups: int
    channels: int  # per group
    filters: int
    lanes: int
    panel: int
    threads: int

    def rows(self, points: int) -> int:
        """Pixels, or Winograd tiles."""
        *depth, height, width = 1, *self.windows.grid
        size = points - self.windows.kernel[-1] + 1 if points else 1
        return self.images * prod(depth) * ceil_div(height, size) * ceil_div(width, size)

    def depth(self, points: int) -> int:
        return self.channels * (prod(self.windows.kernel[:-2]) if points else self.windows.taps)

    def packed_floats(self, points: int) -> int:
        return (
            self.groups * round_up(self.filters, self.panel) * self.depth(points) * (points**2 or 1)
        )


def winograd_options(windows: Windows) -> list[int]:
    kernel = windows.kernel
    if len(kernel) < 2 or kernel[-1] != kernel[-2] or set(windows.stride + windows.dilation) != {1}:
        return []
    return [points for points, sides in WINOGRAD_SIDES.items() if kernel[-1] in sides]


@functools.lru_cache(maxsize=1024)
def cycles(problem: Problem, points: int) -> float:
    rows, depth = problem.rows(points), problem.depth(points)
    vectors = ceil_div(problem.filters, problem.lanes)
    per_row = vectors * (0.54 * depth + 2) * (1.25 if vectors == 1 else 1)
    if points:
        inputs = depth // problem.channels * ceil_div(problem.channels, problem.lanes)
        per_row = points**2 * (per_row + 6 * inputs + 2.5 * vectors + 2)
    elif not problem.windows.is_pointwise:
        per_row += 1.2 * depth / problem.lanes + 2 * prod(problem.windows.kernel[:-1])
    computing = problem.groups * max(rows, 4) * per_row
    streaming = problem.packed_floats(points) * CYCLES_PER_STREAMED_FLOAT
    return max(computing, streaming) + min(computing, streaming) / 3


@functools.lru_cache(maxsize=1024)
def gradient_cycles(problem: Problem, points: int) -> float:
    """Of a weight gradient by Winograd's algorithm."""
    blocks, tiles = gradient_blocks(problem, points), problem.rows(points)
    channels, filters = blocks["depth_block"], blocks["panel_block"] * problem.panel
    slices = problem.depth(points) // problem.channels
    sums = round_up(channels * slices, TILE_ROWS) * filters / problem.lanes
    transforms = 4 * (slices * ceil_div(channels, problem.lanes) + filters / problem.lanes) + 4
    tasks = (
        problem.groups * ceil_div(problem.channels, channels) * ceil_div(problem.filters, filters)
    )
    return tasks * points**2 * (tiles * (0.6 * sums + transforms) + 6 * sums * blocks["parts"])


def gradient_blocks(problem: Problem, points: int) -> dict[str, int]:
    tiles, panels = problem.rows(points), ceil_div(problem.filters, problem.panel)
    slices = problem.depth(points) // problem.channels
    channels = even_block(problem.channels, max(GRADIENT_ROWS // slices, 1), problem.lanes)
    panel_block = even_block(panels, GRADIENT_FILTERS // problem.panel)
    tasks = problem.groups * ceil_div(problem.channels, channels) * ceil_div(panels, panel_block)
    parts = 1 if tasks >= 4 * problem.threads else problem.threads // gcd(tasks, problem.threads)
    parts = min(parts, ceil_div(tiles, GRADIENT_TILES))
    rows = even_block(ceil_div(tiles, parts), GRADIENT_TILES)
    return {"row_block": rows, "panel_block": panel_block, "depth_block": channels, "parts": parts}


def _balanced(rows: int, most: int, threads: int) -> int:
    """A block of whole register tiles, of about `most` rows, that gives each thread as many."""
    blocks = ceil_div(rows, max(most, TILE_ROWS))
    blocks = round_up(blocks, threads) if blocks > 1 else 1
    return min(rows, round_up(ceil_div(rows, blocks), TILE_ROWS))


def direct_blocks(problem: Problem) -> dict[str, int]:
    windows, rows, depth = problem.windows, problem.rows(0), problem.depth(0)
    panels, threads = ceil_div(problem.filters, problem.panel), problem.threads
    unit = 1 if windows.is_pointwise else problem.channels * prod(windows.kernel[-1:])
    depth_block = unit * even_block(depth // unit, DEEPEST_BLOCK // unit)
    weights = depth * panels * problem.panel
    if weights <= L2_FLOATS // 2:  # short blocks then write the output nearly in order
        least = CYCLES_PER_TASK * 2 * problem.lanes // weights
        row_block, panel_block = _balanced(rows, max(least, 4 * TILE_ROWS), threads), panels
    else:
        row_block, panel_block = (
            _balanced(rows, min(L2_FLOATS * 6 // 10 // depth_block, 200), 1),
            panels,
        )
    row_blocks = problem.groups * ceil_div(rows, row_block)
    is_worth_sharing = threads > 1 and rows * weights > CYCLES_PER_TASK * 2 * problem.lanes
    if is_worth_sharing and row_blocks < threads * (4 if weights > L2_FLOATS // 2 else 1):
        panel_block = ceil_div(panels, threads * (4 if windows.is_pointwise else 1))
    return {"row_block": row_block, "panel_block": panel_block, "depth_block": depth_block}


def winograd_blocks(problem: Problem, points: int) -> dict[str, int]:
    tiles, threads = problem.rows(points), problem.threads
    panels, weights = ceil_div(problem.filters, problem.panel), problem.packed_floats(points)
    per_tile = points**2 * (problem.depth(points) + problem.panel)
    # Each block of tiles reads all the weights, so the further away those are, the longer it is.
    least = 12 if weights <= L2_FLOATS else 24 if weights <= L3_FLOATS // 4 else 48
    most = max(min(L2_FLOATS * 6 // 10 // per_tile, 48), least)
    if tiles * problem.groups >= 2 * threads * most or panels < threads or weights <= L2_FLOATS:
        return {
            "row_block": _balanced(tiles, min(most, ceil_div(tiles, threads)), threads),
            "panel_block": panels,
            "shares_transform": False,
        }
    return {"row_block": _balanced(tiles, 66, 1), "panel_block": 1, "shares_transform": True}
