"""The ways to convolve a channels-last image, and the work that each does."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.channels_last.tiling import (
    TILE_SHAPES,
    Tiling,
    direct_tiling,
    winograd_tiling,
)
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div, round_up
from pycaffe_lite.ir.windows import Windows

DIRECT = "last direct"
DOTS = "last dots"
LINES = "last lines"
DEPTHWISE = "last depthwise"
MOST_DOTTED_FILTERS = 8
MOST_GROWTH = 4  # of weights, by packing
SMALL_WEIGHTS = 2**22  # floats, up to which they may grow more
USUAL_TILES = 24  # that a task of Winograd's transforms before it multiplies them
DOTTED_TOGETHER = 4  # HELD in dots.h
STRIP_SHAPES = {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}  # widths and strides, as in depthwise.h
# A tile of few rows waits for its weights, and one of a single vector for its pixels.
FEWEST_BUSY_ROWS = 3
FEWEST_BUSY_VECTORS = 1.25


def tiling_of(ordinary: Ordinary, algorithm: str) -> Tiling:
    shape = TILE_SHAPES.get(algorithm.rpartition(" ")[2])
    tiling = winograd_tiling(ordinary, shape) if shape else direct_tiling(ordinary)
    assert tiling
    return tiling


def depth_of(ordinary: Ordinary, tiling: Tiling) -> int:
    """The products in each sum."""
    return ordinary.channels * prod(tiling.slices)


def panels_of(ordinary: Ordinary, machine: Machine) -> int:
    """In one group."""
    return ceil_div(ordinary.filters, machine.panel) * prod(ordinary.phases)


def packed_floats(ordinary: Ordinary, tiling: Tiling, machine: Machine) -> int:
    columns = ordinary.groups * round_up(ordinary.filters, machine.lanes) * prod(ordinary.phases)
    return columns * depth_of(ordinary, tiling) * prod(tiling.points)


def _products(ordinary: Ordinary, tiling: Tiling, machine: Machine) -> Work:
    """The register tiles, and the weights and images that stream through them."""
    repeats = ordinary.groups * prod(tiling.points)
    rows = ordinary.images * tiling.tiles
    vectors = ceil_div(ordinary.filters, machine.lanes)
    phases = prod(ordinary.phases)
    steps = max(rows, FEWEST_BUSY_ROWS) * max(vectors, FEWEST_BUSY_VECTORS) * phases
    return Work(
        products=repeats * steps * depth_of(ordinary, tiling),
        vectors=repeats * rows * vectors * phases,
        loops=repeats * ceil_div(rows, machine.tile_rows) * panels_of(ordinary, machine),
        weights=beyond_l2(packed_floats(ordinary, tiling, machine), machine),
        streamed=beyond_l2(ordinary.pixel_floats, machine),
    )


def _gathering(ordinary: Ordinary, machine: Machine) -> Work:
    windows = ordinary.windows
    if ordinary.is_pointwise:
        return Work(calls=0)
    is_dense = ordinary.groups == 1 and windows.dilation[-1] == 1
    runs = windows.taps // windows.kernel[-1] if is_dense else windows.taps
    length = ceil_div(ordinary.channels * windows.taps // runs, machine.lanes)
    gathered = ordinary.groups * ordinary.positions * runs
    return Work(vectors=gathered * length, scalars=gathered, calls=0)


def direct_work(ordinary: Ordinary, machine: Machine) -> Work:
    work = _products(ordinary, direct_tiling(ordinary), machine).plus(_gathering(ordinary, machine))
    if prod(ordinary.phases) == 1:
        return work
    spread = ordinary.groups * ordinary.positions * panels_of(ordinary, machine)
    return work.plus(Work(loops=spread, calls=0))


def has_lines(ordinary: Ordinary, machine: Machine) -> bool:
    """Every line reads all the weights, so they must be near."""
    windows = ordinary.windows
    is_dense = ordinary.groups == 1 and windows.dilation[-1] == 1 and not ordinary.is_transposed
    weights = ordinary.channels * ordinary.filters * windows.taps
    return is_dense and windows.kernel[-1] > 1 and not beyond_l2(weights, machine)


def lines_work(ordinary: Ordinary, machine: Machine) -> Work:
    windows = ordinary.windows
    work = _products(ordinary, direct_tiling(ordinary), machine)
    width = ordinary.grid[-1]
    runs = ordinary.positions // width * windows.taps // windows.kernel[-1]
    floats = (width * windows.stride[-1] + windows.kernel[-1]) * ordinary.channels
    tiles = ceil_div(width, machine.tile_rows) * panels_of(ordinary, machine)
    return work._replace(
        products=work.products * max(FEWEST_BUSY_ROWS / width, 1),
        vectors=work.vectors + runs * ceil_div(floats, machine.lanes),
        scalars=runs * tiles,
        loops=runs,
    )


def dots_work(ordinary: Ordinary, machine: Machine) -> Work:
    windows = ordinary.groups * ordinary.positions
    sums = windows * round_up(ordinary.filters, DOTTED_TOGETHER)
    depth = ceil_div(ordinary.channels * ordinary.windows.taps, machine.lanes)
    streamed = beyond_l2(ordinary.pixel_floats, machine)
    return Work(products=sums * depth, loops=sums, streamed=streamed).plus(
        _gathering(ordinary, machine)
    )


def winograd_work(ordinary: Ordinary, tiling: Tiling, machine: Machine) -> Work:
    tiles = ordinary.groups * ordinary.images * tiling.tiles
    slices = prod(tiling.slices)
    inputs = tiles * prod(tiling.points) * slices * ceil_div(ordinary.channels, machine.lanes)
    addresses = tiles * prod(tiling.points) * (slices + panels_of(ordinary, machine))
    block = min(tiles, USUAL_TILES) * prod(tiling.points) * depth_of(ordinary, tiling)
    spilled = inputs * machine.lanes * beyond_l2(block, machine) / block
    transforms = Work(vectors=inputs, scalars=addresses, turned=spilled, calls=0)
    return _products(ordinary, tiling, machine).plus(transforms)


def has_strips(windows: Windows) -> bool:
    """Whether depthwise.h has a kernel for it, in which neighbouring windows share their loads."""
    is_usual = (windows.kernel[-1], windows.stride[-1]) in STRIP_SHAPES
    return is_usual and len(windows.kernel) <= 2 and windows.dilation[-1] == 1


def depthwise_work(ordinary: Ordinary, machine: Machine) -> Work:
    windows = ordinary.windows
    results = ordinary.positions * ceil_div(ordinary.groups, machine.lanes)
    taps = prod(map(min, windows.kernel, windows.image))
    streamed = beyond_l2(ordinary.pixel_floats, machine)
    if has_strips(windows):
        return Work(results * taps, results, loops=ordinary.positions, streamed=streamed)
    lines = results * taps / min(windows.kernel[-1], windows.image[-1])
    return Work(results * taps, results, results * taps, lines, streamed=streamed)


def _is_bulky(ordinary: Ordinary, tiling: Tiling, machine: Machine) -> bool:
    """A frozen net keeps its packed weights, so a little speed is not worth several times more."""
    direct = packed_floats(ordinary, direct_tiling(ordinary), machine)
    return packed_floats(ordinary, tiling, machine) > max(MOST_GROWTH * direct, SMALL_WEIGHTS)


def options(ordinary: Ordinary | None, machine: Machine, is_exact: bool) -> dict[str, Work]:
    if ordinary is None:
        return {}
    if ordinary.is_depthwise:
        return {DEPTHWISE: depthwise_work(ordinary, machine)}
    found = {DIRECT: direct_work(ordinary, machine)}
    if has_lines(ordinary, machine):
        found[LINES] = lines_work(ordinary, machine)
    if ordinary.filters <= min(MOST_DOTTED_FILTERS, machine.panel) and not ordinary.is_transposed:
        found[DOTS] = dots_work(ordinary, machine)
    if not is_exact and ordinary.windows.taps > 1:
        for name, shape in TILE_SHAPES.items():
            tiling = winograd_tiling(ordinary, shape)
            if tiling and not _is_bulky(ordinary, tiling, machine):
                found[f"last {name}"] = winograd_work(ordinary, tiling, machine)
    return found
