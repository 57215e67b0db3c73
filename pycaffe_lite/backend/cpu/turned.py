"""The channels-last algorithms for planar images and changing weights.

Each pass turns the one and packs the other: see pyx/simd/channels_last/planar.h.
"""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import WindowCall
from pycaffe_lite.backend.cpu.channels_last import algorithms, blocks
from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary, ordinary_of
from pycaffe_lite.backend.cpu.channels_last.plan import Kind, WindowPlan
from pycaffe_lite.backend.cpu.channels_last.tiling import (
    TileShape,
    Tiling,
    direct_tiling,
    winograd_tiling,
)
from pycaffe_lite.backend.cpu.costs import COSTED_THREADS, Work
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    address_of,
    beyond_l2,
    ceil_div,
    even_block,
    get_num_threads,
    round_up,
)
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.cpu.rectified import lowest_result
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction

TURNED_L2S = 3  # the images that change layout together fill about this many second caches
LATE_SHARE = 0.3  # of the second cache, for weights that a task packs itself


def _tiling(ordinary: Ordinary, shape: TileShape | None) -> Tiling | None:
    return winograd_tiling(ordinary, shape) if shape else direct_tiling(ordinary)


def work(problem: Problem, machine: Machine, shape: TileShape | None) -> Work | None:
    """Of Winograd's algorithm with tiles of this shape, or else of the direct one."""
    to_weights = problem.direction is Direction.BACKWARD_WEIGHTS
    ordinary = ordinary_of(problem)
    if ordinary is None or (to_weights and not shape):
        return None
    tiling = _tiling(ordinary, shape)
    if tiling is None:
        return None
    packed = algorithms.packed_floats(ordinary, tiling, machine)
    turning = Work(turned=ordinary.pixel_floats, calls=0)
    if to_weights:
        return _gradient_work(ordinary, tiling, machine).plus(turning)
    if shape:
        convolving = algorithms.winograd_work(ordinary, tiling, machine)
    else:
        convolving = algorithms.direct_work(ordinary, machine)
    # Each phase turns all the stored taps, to find its own.
    packing = Work(weights=packed, turned=problem.weight_floats * prod(ordinary.phases), calls=0)
    return convolving.plus(packing).plus(turning)


def _gradient_work(ordinary: Ordinary, tiling: Tiling, machine: Machine) -> Work:
    plan = _plan(ordinary, tiling, True, machine, COSTED_THREADS)
    tiles = ordinary.groups * ordinary.images * tiling.tiles
    points = tiles * prod(tiling.points)
    slices = prod(tiling.slices)
    channel_blocks = ceil_div(ordinary.channels, plan.depth_block)
    filter_blocks = ceil_div(ordinary.filters, plan.panel_block * machine.panel)
    rows = channel_blocks * round_up(slices * plan.depth_block, machine.tile_rows)
    columns = ceil_div(ordinary.filters, machine.lanes)
    inputs = filter_blocks * slices * ceil_div(ordinary.channels, machine.lanes)
    passes = plan.parts * ceil_div(ordinary.images, plan.image_block)
    return Work(
        products=points * rows * max(columns, algorithms.FEWEST_BUSY_VECTORS),
        vectors=points * (inputs + channel_blocks * columns),
        scalars=points * channel_blocks * filter_blocks * (slices + 1),
        weights=algorithms.packed_floats(ordinary, tiling, machine) * passes,
        streamed=beyond_l2(ordinary.pixel_floats, machine),
    )


def _plan(
    ordinary: Ordinary, tiling: Tiling, to_weights: bool, machine: Machine, threads: int
) -> WindowPlan:
    plan = WindowPlan.dense(ordinary, tiling)
    # Each block of images reads the weights once, so it should outweigh them.
    weights = algorithms.packed_floats(ordinary, tiling, machine) * (1 + to_weights)
    fitting = max(TURNED_L2S * machine.caches.l2, weights)
    images = ordinary.images
    plan.image_block = even_block(images, fitting * images // ordinary.pixel_floats)
    cut = blocks.block_gradient if to_weights else blocks.block
    cut(plan, ordinary._replace(images=plan.image_block), tiling, machine, threads)
    if plan.kind is Kind.WINOGRAD and not to_weights:
        plan.packs_late = plan.row_block >= images * tiling.tiles and plan.image_block == images
        per_channel = prod(tiling.points) * prod(tiling.slices) * machine.panel
        most = max(int(LATE_SHARE * machine.caches.l2) // per_channel, machine.lanes)
        plan.depth_block = even_block(ordinary.channels, most, 4)
    return plan


def bind(op: ops.Convolve, machine: Machine, shape: TileShape | None) -> list[Call]:
    ordinary = ordinary_of(Problem.of(op))
    assert ordinary
    tiling = _tiling(ordinary, shape)
    assert tiling
    to_weights = op.direction is Direction.BACKWARD_WEIGHTS
    plan = _plan(ordinary, tiling, to_weights, machine, get_num_threads())
    plan.low = lowest_result(op)
    other = op.image if op.direction is Direction.BACKWARD_DATA else op.output
    arrays = map(address_of, (op.source, op.weights, op.bias, None, None, other))
    return [
        WindowCall(machine.variant, "gradient" if to_weights else "planar", vars(plan), *arrays)
    ]
