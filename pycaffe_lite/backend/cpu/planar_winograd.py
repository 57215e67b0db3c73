"""Winograd for planar images and changing weights, where it pays for turning and packing them."""

from __future__ import annotations

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Step
from pycaffe_lite.backend.cpu import packed_costs as costs
from pycaffe_lite.backend.cpu._tuned import PackedStep
from pycaffe_lite.backend.cpu.machine import Choices, address_of, even_block
from pycaffe_lite.backend.cpu.packed import best_points, plain_plan, problem_of
from pycaffe_lite.backend.cpu.packed_costs import Problem
from pycaffe_lite.backend.ops import Direction

TURNED_FLOATS = 400_000  # images that change layout together stay in cache
CYCLES_PER_TURNED_FLOAT = 0.8
START_CYCLES = 20_000


def bind(op: ops.Convolve, choices: Choices) -> Step | None:
    """None if the direct kernels are faster, or the only ones for the case."""
    windows, options = op.windows, costs.winograd_options(op.windows)
    if not options or choices.algorithm == "direct":
        return None
    to_weights, transposed = (op.direction is d for d in (Direction.TO_WEIGHTS, Direction.TO_IMAGE))
    source, other = (op.output, op.image) if transposed else (op.image, op.output)
    if transposed:  # a convolution with the taps reversed
        pad = tuple(k - 1 - p for k, p in zip(windows.kernel, windows.pad, strict=True))
        windows = windows._replace(image=windows.grid, pad=pad)
    whole, turned = problem_of(windows, source, other, op.groups, choices), source.size + other.size
    cycles = costs.gradient_cycles if to_weights else _cycles_with_packing
    points = best_points(whole, options, choices, cycles)
    spent = cycles(whole, points) + CYCLES_PER_TURNED_FLOAT * turned + START_CYCLES
    direct = 0.65 * other.size * windows.taps * whole.channels / whole.lanes
    if choices.algorithm == "best" and spent > direct:
        return None
    fitting = max(TURNED_FLOATS, whole.packed_floats(points) * (1 + to_weights))
    chunk = whole._replace(images=even_block(whole.images, fitting * whole.images // turned))
    plan = plain_plan(windows, windows.grid, *whole[1:5])
    plan |= (costs.gradient_blocks if to_weights else costs.winograd_blocks)(chunk, points)
    plan |= {"points": points, "image_block": chunk.images, "transposed": transposed}
    arrays = map(address_of, (source, op.weights, op.bias, None, None, other))
    return PackedStep(choices.variant, "gradient" if to_weights else "planar", plan, *arrays)


def _cycles_with_packing(problem: Problem, points: int) -> float:
    return costs.cycles(problem, points) + 0.8 * problem.packed_floats(points)
