"""Joins operations into bands, where the images between them would leave the second cache.

pyx/simd/channels_last/bands.h runs them. The results are the same, bit for bit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from pycaffe_lite.backend.cpu.channels_last import algorithms, ops
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, get_num_threads, round_up
from pycaffe_lite.ir.ops import Op
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import Tensor

MOST_STAGES = 8  # as in kernels.h
# Shares of one core's second cache.
SMALLEST_IMAGE = 0.5  # for each thread: a smaller one stays in the cache anyway
WEIGHTS_SHARE = 0.4
HELD_SHARE = 0.15
MOST_HELD = 0.5  # at the shortest step
FEWEST_PIXELS = 24  # of a step, below which register tiles are left partly empty
STEPS_PER_THREAD = 4
MOST_WASTE = 0.08  # of the time, on lines that are computed twice and on threads that wait
POOLING_PRODUCTS = 2  # that reading one value is worth


class Stage(NamedTuple):
    """An operation's geometry along the height, and its size."""

    op: ops.WindowOp
    stride: int
    reach: int
    unit: int
    weight_floats: int
    products: int


def joined(
    operations: Sequence[Op], outputs: Sequence[Tensor], machine: Machine
) -> Iterator[tuple[int, Op]]:
    """Each resulting operation, with the position of the first that went into it."""
    touches = Counter(memories(outputs))
    for op in operations:
        touches.update(memories((*op.reads(), *op.writes())))
    smallest = SMALLEST_IMAGE * machine.caches.l2 * get_num_threads()

    def may_vanish(position: int) -> bool:
        """Whether this operation's image is made by the one before, and for it alone."""
        maker, reader = operations[position - 1], operations[position]
        if not (isinstance(maker, ops.WindowOp) and isinstance(reader, ops.WindowOp)):
            return False
        image = reader.image
        is_private = touches[image.memory] == 2 and image.size == image.memory.capacity
        return is_private and image == maker.output and image.size >= smallest

    position = 0
    while position < len(operations):
        best = operations[position]
        end = position + 1
        while end < min(len(operations), position + MOST_STAGES) and may_vanish(end):
            bands = _bands(operations[position : end + 1], machine)
            if bands is None:
                break
            best = bands
            end += 1
        end, best = _ended_well(operations, position, end, best, machine)
        yield position, best
        position = end


def _ended_well(
    operations: Sequence[Op], start: int, end: int, whole: Op, machine: Machine
) -> tuple[int, Op]:
    """A run that had to stop is cut back to its smallest image, which is the one to be stored."""
    if not isinstance(whole, ops.Bands):
        return end, whole
    sizes = [stage.output.size for stage in whole.stages]
    count = min(range(len(sizes), 1, -1), key=lambda count: sizes[count - 1])
    if count == len(sizes):
        return end, whole
    shorter = _bands(operations[start : start + count], machine)
    return (start + count, shorter) if shorter else (end, whole)


def _stage(op: Op, machine: Machine) -> Stage | None:
    if isinstance(op, ops.Softmax):  # bands flush denormal numbers, and it keeps them
        return None
    if not isinstance(op, ops.WindowOp) or len(op.image.shape) != 4:
        return None
    if isinstance(op, ops.Pool):
        windows = op.form.windows(op.image.shape[2:])
        products = POOLING_PRODUCTS * op.output.size * windows.taps
        return Stage(op, windows.stride[0], windows.kernel[0], 1, 0, products)
    if not isinstance(op, ops.Convolve):
        return Stage(op, 1, 1, 1, 0, POOLING_PRODUCTS * op.output.size)
    ordinary = op.ordinary
    _, kernel, _, stride, dilation = (sizes[0] for sizes in ordinary.windows)
    reach = (kernel - 1) * dilation + 1
    if op.algorithm == algorithms.DEPTHWISE:
        products = POOLING_PRODUCTS * op.output.size * ordinary.windows.taps
        return Stage(op, stride, reach, 1, op.filters.weights.size, products)
    tiling = algorithms.tiling_of(ordinary, op.algorithm)
    is_tall = tiling.points[0] > 1
    if prod(ordinary.phases) > 1 or (is_tall and dilation > 1):
        return None
    unit = 1
    if is_tall:  # the zeros that fill up the last slice read lines too
        reach = round_up(kernel, tiling.slice_taps * stride)
        unit = tiling.points[0] - tiling.slice_taps + 1
    weights = algorithms.packed_floats(ordinary, tiling, machine)
    return Stage(op, stride, reach, unit, weights, weights * ordinary.images * tiling.tiles)


def _held_lines(stages: list[Stage], step: int) -> list[int]:
    """Of each stage's output, at most, while the last makes `step` lines."""
    held = [step]
    for maker, reader in zip(stages[-2::-1], stages[:0:-1], strict=True):
        needed = (round_up(held[0], reader.unit) - 1) * reader.stride + reader.reach
        held.insert(0, needed + 2 * (maker.unit - 1))
    return held


def _held_floats(stages: list[Stage], step: int) -> int:
    """About: in the long run, a stage makes only the lines that the next has not yet seen."""
    floats = 0
    for maker, reader in zip(stages[-2::-1], stages[:0:-1], strict=True):
        _, channels, _, width = maker.op.output.shape
        step = round_up(step * reader.stride, maker.unit)
        floats += (step + max(reader.reach - reader.stride, 0)) * width * channels
    return floats


def _repetition(stages: list[Stage]) -> float:
    """The share of all the work that one more cut between bands causes to be done twice."""
    halo = 0
    repeated = 0.0
    for maker, reader in zip(stages[-2::-1], stages[:0:-1], strict=True):
        halo = max((halo - 1) * reader.stride + reader.reach, 0) + maker.unit - 1
        repeated += maker.products * halo / maker.op.output.shape[2]
    return repeated / sum(stage.products for stage in stages)


def _bands(operations: Sequence[Op], machine: Machine) -> ops.Bands | None:
    """None if they cannot run together, or would be no faster."""
    stages = [stage for op in operations if (stage := _stage(op, machine))]
    cache = machine.caches.l2
    if (
        len(stages) < len(operations)
        or sum(s.weight_floats for s in stages) > WEIGHTS_SHARE * cache
    ):
        return None
    images, _, height, width = stages[-1].op.output.shape
    unit = stages[-1].unit
    step = round_up(ceil_div(FEWEST_PIXELS, width), unit)
    if _held_floats(stages, step) > MOST_HELD * cache:
        return None
    threads = get_num_threads()
    longest = min(height, images * height // (STEPS_PER_THREAD * threads))
    while step + unit <= longest and _held_floats(stages, step + unit) <= HELD_SHARE * cache:
        step += unit
    tasks = images * ceil_div(height, step)
    idleness = round_up(tasks, threads) / tasks - 1
    if (threads - 1) / images * _repetition(stages) + idleness / 2 > MOST_WASTE:
        return None
    reaches = [stage.reach for stage in stages]
    all_units = [stage.unit for stage in stages]
    return ops.Bands([s.op for s in stages], step, _held_lines(stages, step), reaches, all_units)
