"""Cuts a channels-last convolution into tasks, each of some rows and some panels."""

from __future__ import annotations

from math import gcd, prod

from pycaffe_lite.backend.cpu.channels_last.algorithms import depth_of, packed_floats, panels_of
from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.channels_last.plan import Kind, WindowPlan
from pycaffe_lite.backend.cpu.channels_last.tiling import Tiling
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, even_block, round_up

PRODUCTS_PER_TASK = 24_000  # of vectors: a shorter task is not worth handing to a thread
DEEPEST_BLOCK = 1152  # floats of one row
MOST_ROWS = 200  # that share one pass over large weights
RESIDENT_ROW_TILES = 4  # register tiles down a block, where the weights stay in the cache
TASKS_PER_THREAD = 4
SPARE_ROWS = 2  # a partly empty register tile wastes about this many
STARTING_ROWS = 4  # and fetching a task's weights takes about as long as this many
# Shares of the second cache.
RESIDENT_WEIGHTS = 0.75
ROWS_SHARE = 0.45
# Each block of Winograd's tiles reads all the weights, so the further off those are, the longer.
TILES_IN_L2 = 12
TILES_IN_L3 = 24
TILES_IN_MEMORY = 48
TILES_PER_PANEL = 66
# A task of a weight gradient.
GRADIENT_ROWS = 96
GRADIENT_FILTERS = 64
GRADIENT_TILES = 32


def _balanced(rows: int, most: int, threads: int, machine: Machine) -> int:
    """A block of about `most` rows, in whole register tiles if that leaves no thread idle."""
    blocks = ceil_div(rows, max(most, machine.tile_rows))
    if blocks > 1:
        blocks = round_up(blocks, threads)
    even = ceil_div(rows, blocks)
    whole = min(rows, round_up(even, machine.tile_rows))
    is_scarce = blocks < TASKS_PER_THREAD * threads and even > machine.tile_rows
    return even if is_scarce and whole > even + SPARE_ROWS and threads > 1 else whole


def block(
    plan: WindowPlan, ordinary: Ordinary, tiling: Tiling, machine: Machine, threads: int
) -> None:
    if plan.kind is Kind.WINOGRAD:
        _block_winograd(plan, ordinary, tiling, machine, threads)
    else:
        _block_direct(plan, ordinary, tiling, machine, threads)


def _weight_floats(plan: WindowPlan, ordinary: Ordinary, tiling: Tiling, machine: Machine) -> int:
    return packed_floats(ordinary, tiling, machine) // (2 if plan.scheme else 1)


def _block_direct(
    plan: WindowPlan, ordinary: Ordinary, tiling: Tiling, machine: Machine, threads: int
) -> None:
    rows = ordinary.positions
    depth = depth_of(ordinary, tiling)
    panels = panels_of(ordinary, machine)
    unit = 1 if plan.is_pointwise else ordinary.channels * plan.kernel[-1]
    plan.depth_block = unit * even_block(depth // unit, DEEPEST_BLOCK // unit)
    plan.panel_block = panels
    weights = max(_weight_floats(plan, ordinary, tiling, machine) // ordinary.groups, 1)
    least_rows = PRODUCTS_PER_TASK * machine.lanes // weights
    are_resident = 2 * weights <= RESIDENT_WEIGHTS * machine.caches.l2
    if are_resident:  # short blocks then write the output nearly in order
        fitting = machine.caches.l1 // (plan.depth_block + machine.lanes)
        most = max(
            least_rows if plan.is_pointwise else min(least_rows, fitting),
            RESIDENT_ROW_TILES * machine.tile_rows,
        )
        plan.row_block = _balanced(rows, most, threads, machine)
    else:
        fitting = int(ROWS_SHARE * machine.caches.l2) // plan.depth_block
        plan.row_block = _balanced(rows, min(fitting, MOST_ROWS), 1, machine)
    row_blocks = ordinary.groups * ceil_div(rows, plan.row_block)
    wanted = threads if are_resident else TASKS_PER_THREAD * threads
    if threads > 1 and rows > least_rows and row_blocks < wanted:
        # Each block of panels gathers and narrows its rows anew.
        are_rows_ready = plan.is_pointwise and not (plan.scheme and rows > machine.tile_rows)
        plan.panel_block = ceil_div(panels, threads * (TASKS_PER_THREAD if are_rows_ready else 1))
        _cut_rows_for(
            plan, rows, ordinary.groups * ceil_div(panels, plan.panel_block), threads, machine
        )


def block_lines(plan: WindowPlan, ordinary: Ordinary, machine: Machine, threads: int) -> None:
    """Whole lines, unless they are longer than the first cache has room for."""
    width = ordinary.grid[-1]
    per_window = prod(plan.kernel[:2]) * plan.stride[-1] * ordinary.channels
    fitting = max(machine.caches.l1 // 2 // per_window, RESIDENT_ROW_TILES * machine.tile_rows)
    plan.panel_block = panels_of(ordinary, machine)
    if fitting < width:
        plan.row_block = even_block(width, fitting)
        return
    products = (
        width * ordinary.windows.taps * ordinary.channels * ceil_div(plan.filters, machine.lanes)
    )
    lines = min(
        ceil_div(PRODUCTS_PER_TASK, products), ceil_div(ordinary.positions // width, threads)
    )
    plan.row_block = lines * width


def _cut_rows_for(
    plan: WindowPlan, rows: int, columns: int, threads: int, machine: Machine
) -> None:
    """Shortens the blocks of rows, if the busiest thread is then done sooner."""
    fewest = ceil_div(rows, plan.row_block)
    if columns * fewest >= TASKS_PER_THREAD * threads:
        return

    def longest_turn(block: int) -> int:
        return ceil_div(columns * ceil_div(rows, block), threads) * (block + STARTING_ROWS)

    shorter = (ceil_div(rows, count) for count in range(fewest + 1, fewest + threads))
    choices = [plan.row_block, *(block for block in shorter if block >= machine.tile_rows - 1)]
    plan.row_block = min(choices, key=longest_turn)


def _block_winograd(
    plan: WindowPlan, ordinary: Ordinary, tiling: Tiling, machine: Machine, threads: int
) -> None:
    tiles = ordinary.images * tiling.tiles
    panels = panels_of(ordinary, machine)
    weights = _weight_floats(plan, ordinary, tiling, machine)
    are_resident = weights <= RESIDENT_WEIGHTS * machine.caches.l2
    if are_resident:
        least = TILES_IN_L2
    else:
        least = TILES_IN_L3 if weights <= machine.caches.l3 // 8 else TILES_IN_MEMORY
    sums = min(round_up(ordinary.filters, machine.lanes), machine.panel)
    per_tile = prod(tiling.points) * (depth_of(ordinary, tiling) + sums)
    fitting = int(ROWS_SHARE * machine.caches.l2) // per_tile
    most = max(min(fitting, TILES_IN_MEMORY), least)
    if tiles * ordinary.groups >= 2 * threads * most or panels == 1 or are_resident:
        plan.row_block = _balanced(tiles, min(most, ceil_div(tiles, threads)), threads, machine)
        plan.panel_block = panels
    else:
        plan.row_block = _balanced(tiles, TILES_PER_PANEL, 1, machine)
        plan.shares_transform = True
        _cut_rows_for(plan, tiles, ordinary.groups * panels, threads, machine)


def block_gradient(
    plan: WindowPlan, ordinary: Ordinary, tiling: Tiling, machine: Machine, threads: int
) -> None:
    tiles = ordinary.images * tiling.tiles
    panels = panels_of(ordinary, machine)
    most_channels = max(GRADIENT_ROWS // prod(tiling.slices), 1)
    plan.depth_block = even_block(ordinary.channels, most_channels, machine.lanes)
    plan.panel_block = even_block(panels, GRADIENT_FILTERS // machine.panel)
    tasks = ordinary.groups * ceil_div(ordinary.channels, plan.depth_block)
    tasks *= ceil_div(panels, plan.panel_block)
    parts = 1 if tasks >= TASKS_PER_THREAD * threads else threads // gcd(tasks, threads)
    plan.parts = min(parts, ceil_div(tiles, GRADIENT_TILES))
    plan.row_block = even_block(ceil_div(tiles, plan.parts), GRADIENT_TILES)
