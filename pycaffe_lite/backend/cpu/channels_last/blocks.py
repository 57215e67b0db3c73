"""Cuts a channels-last convolution into tasks, each of some rows and some panels."""

from __future__ import annotations

from math import gcd, prod

from pycaffe_lite.backend.cpu.channels_last.algorithms import depth_of, packed_floats, rows_of
from pycaffe_lite.backend.cpu.channels_last.plan import WindowPlan
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    ceil_div,
    even_block,
    get_num_threads,
    round_up,
)
from pycaffe_lite.backend.cpu.problem import Problem

PRODUCTS_PER_TASK = 24_000  # of vectors: a shorter task is not worth handing to a thread
DEEPEST_BLOCK = 1152  # floats of one row
MOST_ROWS = 200  # that share one pass over large weights
# Shares of the second cache.
RESIDENT_WEIGHTS = 0.75
ROWS_SHARE = 0.45
# Each block of Winograd's tiles reads all the weights, so the further off those are, the longer.
TILES_BY_CACHE = 12, 24, 48
TILES_PER_PANEL = 66
GRADIENT_ROWS, GRADIENT_FILTERS, GRADIENT_TILES = 96, 64, 32  # of a task of a weight gradient


def _balanced(rows: int, most: int, threads: int, machine: Machine) -> int:
    """A block of whole register tiles, of about `most` rows, that gives each thread as many."""
    blocks = ceil_div(rows, max(most, machine.tile_rows))
    if blocks > 1:
        blocks = round_up(blocks, threads)
    return min(rows, round_up(ceil_div(rows, blocks), machine.tile_rows))


def block_direct(plan: WindowPlan, problem: Problem, machine: Machine) -> None:
    threads = get_num_threads()
    rows = problem.positions
    depth = depth_of(problem, 0)
    panels = ceil_div(problem.filters, machine.panel)
    unit = 1 if plan.is_pointwise else problem.channels * plan.kernel[-1]
    plan.depth_block = unit * even_block(depth // unit, DEEPEST_BLOCK // unit)
    plan.panel_block = panels
    weights = depth * round_up(problem.filters, machine.lanes)
    least_rows = PRODUCTS_PER_TASK * machine.lanes // weights
    are_resident = 2 * weights <= RESIDENT_WEIGHTS * machine.caches.l2
    if are_resident:  # short blocks then write the output nearly in order
        most = max(least_rows, 4 * machine.tile_rows)
        plan.row_block = _balanced(rows, most, threads, machine)
    else:
        fitting = int(ROWS_SHARE * machine.caches.l2) // plan.depth_block
        plan.row_block = _balanced(rows, min(fitting, MOST_ROWS), 1, machine)
    row_blocks = problem.groups * ceil_div(rows, plan.row_block)
    if threads > 1 and rows > least_rows and row_blocks < threads * (1 if are_resident else 4):
        plan.panel_block = ceil_div(panels, threads * (4 if plan.is_pointwise else 1))


def block_winograd(plan: WindowPlan, problem: Problem, machine: Machine) -> None:
    threads = get_num_threads()
    tiles = rows_of(problem, plan.points)
    panels = ceil_div(problem.filters, machine.panel)
    weights = packed_floats(problem, plan.points, machine)
    are_resident = weights <= RESIDENT_WEIGHTS * machine.caches.l2
    are_far = weights > machine.caches.l3 // 8
    per_tile = plan.points**2 * (depth_of(problem, plan.points) + machine.panel)
    fitting = int(ROWS_SHARE * machine.caches.l2) // per_tile
    least = TILES_BY_CACHE[0 if are_resident else 1 + are_far]
    most = max(min(fitting, TILES_BY_CACHE[-1]), least)
    if tiles * problem.groups >= 2 * threads * most or panels < threads or are_resident:
        plan.row_block = _balanced(tiles, min(most, ceil_div(tiles, threads)), threads, machine)
        plan.panel_block = panels
    else:
        plan.row_block = _balanced(tiles, TILES_PER_PANEL, 1, machine)
        plan.shares_transform = True


def block_winograd_gradient(plan: WindowPlan, problem: Problem, machine: Machine) -> None:
    threads = get_num_threads()
    tiles = rows_of(problem, plan.points)
    panels = ceil_div(problem.filters, machine.panel)
    slices = prod(problem.windows.kernel[:-2])
    plan.depth_block = even_block(problem.channels, max(GRADIENT_ROWS // slices, 1), machine.lanes)
    plan.panel_block = even_block(panels, GRADIENT_FILTERS // machine.panel)
    tasks = problem.groups * ceil_div(problem.channels, plan.depth_block)
    tasks *= ceil_div(panels, plan.panel_block)
    parts = 1 if tasks >= 4 * threads else threads // gcd(tasks, threads)
    plan.parts = min(parts, ceil_div(tiles, GRADIENT_TILES))
    plan.row_block = even_block(ceil_div(tiles, plan.parts), GRADIENT_TILES)
