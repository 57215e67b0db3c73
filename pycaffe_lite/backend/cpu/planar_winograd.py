"""Winograd for planar images and changing weights: it turns the one, and packs the other."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import WindowCall
from pycaffe_lite.backend.cpu.channels_last import algorithms, blocks
from pycaffe_lite.backend.cpu.channels_last.plan import WindowPlan
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, address_of, ceil_div, even_block, round_up
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.ops import Direction

TURNED_L2S = 3  # the images that change layout together fill about this many second caches


def _ordinary(problem: Problem) -> Problem:
    return problem.reversed() if problem.direction is Direction.TO_IMAGE else problem


def work(problem: Problem, machine: Machine, points: int) -> Work | None:
    if not algorithms.serves_winograd(problem.windows, points):
        return None
    ordinary = _ordinary(problem)
    packed = algorithms.packed_floats(ordinary, points, machine)
    turning = Work(scalars=problem.image_floats + problem.output_floats, calls=0)
    if problem.direction is not Direction.TO_WEIGHTS:
        convolving = algorithms.winograd_work(ordinary, points, machine)
        loops = convolving.loops + convolving.scalars / points
        return convolving._replace(scalars=0, loops=loops, weights=packed).plus(turning)
    plan = _plan(problem, machine, points)
    tiles = algorithms.rows_of(problem, points) * points**2
    slices = prod(problem.windows.kernel[:-2])
    columns = plan.panel_block * machine.tile_vectors
    tasks = problem.groups * ceil_div(problem.channels, plan.depth_block)
    tasks *= ceil_div(problem.filters, plan.panel_block * machine.panel)
    rows = round_up(slices * plan.depth_block, machine.tile_rows)
    return Work(
        products=tasks * tiles * rows * columns,
        vectors=tasks * tiles * (slices * ceil_div(plan.depth_block, machine.lanes) + columns),
        loops=tasks * tiles * slices,
        weights=packed * plan.parts * ceil_div(problem.images, plan.image_block),
        streamed=algorithms.beyond_l2(turning.scalars, machine),
    ).plus(turning)


def _plan(problem: Problem, machine: Machine, points: int) -> WindowPlan:
    to_weights = problem.direction is Direction.TO_WEIGHTS
    ordinary = _ordinary(problem)
    plan = WindowPlan.dense(ordinary.windows, ordinary.windows.grid, *ordinary[1:5])
    plan.points = points
    plan.transposed = problem.direction is Direction.TO_IMAGE
    # Each block of images reads the weights once, so it should outweigh them.
    weights = algorithms.packed_floats(ordinary, points, machine) * (1 + to_weights)
    fitting = max(TURNED_L2S * machine.caches.l2, weights)
    turned = problem.image_floats + problem.output_floats
    plan.image_block = even_block(problem.images, fitting * problem.images // turned)
    block = blocks.block_winograd_gradient if to_weights else blocks.block_winograd
    block(plan, ordinary._replace(images=plan.image_block), machine)
    return plan


def bind(op: ops.Convolve, machine: Machine, points: int) -> list[Call]:
    plan = _plan(Problem.of(op), machine, points)
    other = op.image if op.direction is Direction.TO_IMAGE else op.output
    arrays = map(address_of, (op.source, op.weights, op.bias, None, None, other))
    kernel = "gradient" if op.direction is Direction.TO_WEIGHTS else "planar"
    return [WindowCall(machine.variant, kernel, vars(plan), *arrays)]
