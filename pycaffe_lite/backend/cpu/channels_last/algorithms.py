"""The ways to convolve a channels-last image, and the work that each does."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, round_up
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.windows import Windows

MOST_TAPS = 4096  # beyond this, a window's row outgrows the scratch
DIRECT = "last direct"
DEPTHWISE = "last depthwise"
POINTS = {"last winograd4": 4, "last winograd6": 6}
WINOGRAD_SIDES = {4: (2, 3), 6: (2, 3, 4, 5)}  # points: the kernels that they serve


def serves_winograd(windows: Windows, points: int) -> bool:
    kernel = windows.kernel
    is_square = len(kernel) >= 2 and kernel[-1] == kernel[-2]
    is_plain = prod(windows.stride) == prod(windows.dilation) == 1
    return is_square and is_plain and kernel[-1] in WINOGRAD_SIDES[points]


def rows_of(problem: Problem, points: int) -> int:
    """Of the matrix product: pixels, or with `points` Winograd's tiles."""
    if not points:
        return problem.positions
    *depth, height, width = problem.windows.grid
    side = points - problem.windows.kernel[-1] + 1
    return problem.images * prod(depth) * ceil_div(height, side) * ceil_div(width, side)


def depth_of(problem: Problem, points: int) -> int:
    """The products in each sum."""
    kernel = problem.windows.kernel
    return problem.channels * prod(kernel[:-2] if points else kernel)


def packed_floats(problem: Problem, points: int, machine: Machine) -> int:
    columns = problem.groups * round_up(problem.filters, machine.panel)
    return columns * depth_of(problem, points) * (points**2 or 1)


def beyond_l2(floats: float, machine: Machine) -> float:
    """Of an array this large, the part that a pass over it does not find in the second cache."""
    return max(floats - machine.caches.l2 / 2, 0)


def _products(problem: Problem, points: int, machine: Machine) -> Work:
    """The register tiles, and the weights and images that stream through them."""
    repeats = problem.groups * (points**2 or 1)
    rows = rows_of(problem, points)
    depth = depth_of(problem, points)
    vectors = ceil_div(problem.filters, machine.lanes)
    panels = ceil_div(problem.filters, machine.panel)
    # A tile of few rows waits for its weights, and one of a single vector for its pixels.
    steps = max(rows, 3) * max(vectors, 1.25)
    weights = repeats * depth * vectors * machine.lanes
    return Work(
        products=repeats * steps * depth,
        vectors=repeats * rows * vectors,
        loops=repeats * ceil_div(rows, machine.tile_rows) * panels,
        weights=beyond_l2(weights, machine),
        streamed=beyond_l2(problem.image_floats + problem.output_floats, machine),
    )


def direct_work(problem: Problem, machine: Machine) -> Work:
    work = _products(problem, 0, machine)
    windows = problem.windows
    if windows.is_pointwise:
        return work
    is_dense = problem.groups == 1 and windows.dilation[-1] == 1
    runs = windows.taps // windows.kernel[-1] if is_dense else windows.taps
    length = ceil_div(depth_of(problem, 0) // runs, machine.lanes)
    gathered = problem.groups * problem.positions * runs
    return work.plus(Work(vectors=gathered * length, scalars=gathered, calls=0))


def winograd_work(problem: Problem, points: int, machine: Machine) -> Work:
    tiles = problem.groups * rows_of(problem, points) * points**2
    slices = prod(problem.windows.kernel[:-2])
    inputs = slices * ceil_div(problem.channels, machine.lanes)
    transforms = Work(vectors=tiles * 2 * inputs, scalars=tiles * slices, calls=0)
    return _products(problem, points, machine).plus(transforms)


def has_strips(windows: Windows) -> bool:
    """Whether depthwise.h has a kernel for it, in which neighbouring windows share their loads."""
    is_usual = windows.kernel[-1] in (3, 5) and windows.stride[-1] <= 2
    return is_usual and len(windows.kernel) <= 2 and windows.dilation[-1] == 1


def depthwise_work(problem: Problem, machine: Machine) -> Work:
    windows = problem.windows
    results = problem.positions * ceil_div(problem.groups, machine.lanes)
    taps = prod(map(min, windows.kernel, windows.image))
    streamed = beyond_l2(problem.image_floats + problem.output_floats, machine)
    if has_strips(windows):
        return Work(results * taps, results, streamed=streamed)
    rows = results * taps / min(windows.kernel[-1], windows.image[-1])
    return Work(results * taps, results, results * taps, rows, streamed=streamed)


def options(problem: Problem, machine: Machine, is_exact: bool) -> dict[str, Work]:
    """The algorithms that can compute TO_OUTPUT."""
    windows = problem.windows
    if not 1 <= len(windows.kernel) <= 3 or windows.taps > MOST_TAPS:
        return {}
    if problem.is_depthwise:
        return {DEPTHWISE: depthwise_work(problem, machine)}
    found = {DIRECT: direct_work(problem, machine)}
    for name, points in POINTS.items():
        if not is_exact and serves_winograd(windows, points):
            found[name] = winograd_work(problem, points, machine)
    return found
