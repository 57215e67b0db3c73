"""The direct and Winograd algorithms with products of 16-bit integers: see pyx/simd/narrow/.

Such an algorithm has its scheme's name in front of its own. It keeps the prices of the one with
floats, and counts its work in their units.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from math import prod
from typing import NamedTuple

from pycaffe_lite.backend.cpu._tuned import Scheme
from pycaffe_lite.backend.cpu.channels_last import algorithms
from pycaffe_lite.backend.cpu.channels_last.ordinary import Ordinary
from pycaffe_lite.backend.cpu.channels_last.tiling import Tiling
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import Machine, beyond_l2, ceil_div, round_up

MOST_DEPTH = 2**15  # MOST_NARROW_DEPTH in kernels.h
LEAST_GAIN = 1.1  # under which floats are kept, since they are more exact


class Pace(NamedTuple):
    """Of a scheme, beside floats."""

    product: float
    rows: int
    depth: int
    """It works on whole multiples of these two."""
    result: float
    """The extra work of a vector of results, in vectors stored."""


# By the scheme and the lanes. With AVX-512, multiplying and adding compete for the same two units.
PACES = {
    ("madd", 8): Pace(0.68, 1, 2, 0.3),
    ("madd", 16): Pace(1.15, 1, 2, 0.3),
    ("vnni", 8): Pace(0.52, 1, 2, 0.3),
    ("vnni", 16): Pace(0.52, 1, 2, 0.3),
    ("amx", 16): Pace(0.2, 16, 64, 1.0),
}
# Of narrowing, in vectors stored.
PER_VECTOR, PER_ROW = 0.5, 2.5


def scheme_of(algorithm: str, machine: Machine) -> Scheme | None:
    return next((each for each in machine.schemes if algorithm.startswith(each.name)), None)


@functools.cache
def for_blocking(scheme: Scheme, machine: Machine) -> Machine:
    """With the scheme's own tile."""
    rows = PACES[scheme.name, machine.lanes].rows
    return replace(machine, tile_rows=max(machine.tile_rows, rows))


def _work(work: Work, ordinary: Ordinary, tiling: Tiling, pace: Pace, machine: Machine) -> Work:
    depth = algorithms.depth_of(ordinary, tiling)
    rows = ordinary.images * tiling.tiles
    repeats = ordinary.groups * prod(tiling.points)
    busy_rows = max(rows, algorithms.FEWEST_BUSY_ROWS)
    padded_depth = round_up(depth, pace.depth) / depth
    padding = round_up(busy_rows, pace.rows) / busy_rows * padded_depth
    narrowing = PER_VECTOR * ceil_div(depth, machine.lanes) + PER_ROW
    results = pace.result * ceil_div(ordinary.filters, machine.lanes) * prod(ordinary.phases)
    return work._replace(
        products=work.products * pace.product * padding,
        vectors=work.vectors + repeats * rows * (narrowing + results),
        weights=algorithms.packed_floats(ordinary, tiling, machine) / 2 * padded_depth,
    )


def with_options(
    in_floats: dict[str, Work], ordinary: Ordinary, machine: Machine
) -> dict[str, Work]:
    """Narrow products are too quick to hide the fetching of weights, so here all of those count,
    but for a narrow direct convolution's that fit in the cache."""
    longest_run = ordinary.channels * (1 if ordinary.is_pointwise else ordinary.windows.taps)
    if longest_run > MOST_DEPTH or algorithms.DIRECT not in in_floats:
        return in_floats
    found = {}
    for name, work in in_floats.items():
        tiling = algorithms.tiling_of(ordinary, name)
        found[name] = work._replace(weights=algorithms.packed_floats(ordinary, tiling, machine))
        # The phases would share a row's scale, with pixels that only some of them see.
        is_direct = name == algorithms.DIRECT and not ordinary.has_zero_taps
        for scheme in machine.schemes if is_direct or "winograd" in name else ():
            own = _work(work, ordinary, tiling, PACES[scheme.name, machine.lanes], machine)
            found[f"{scheme.name} {name}"] = Work(*(LEAST_GAIN * amount for amount in own))
    fewest = found[algorithms.DIRECT].weights / 2
    free = fewest - beyond_l2(fewest, machine)
    return {name: work._replace(weights=work.weights - free) for name, work in found.items()}
