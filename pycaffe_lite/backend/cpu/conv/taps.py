"""Rewrites a convolution, or its transpose, as correlations over a grid.

Grid point q of an axis reads the input at q * step + offset, with one offset for each tap. A
convolution has one *phase*. A transposed convolution of stride s has s of them: phase r holds the
taps that reach output q * s + r, so nothing is scattered.

To be read with plain vector loads, the input is staged in *lanes*: copies that start at an origin
and take every step-th sample. Either each offset has its own lane, or offsets a whole number of
steps apart share one that is longer by a *halo*.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from pycaffe_lite.ir.windows import Windows


class Lanes(NamedTuple):
    origins: list[int]
    place: dict[int, tuple[int, int]]  # offset: (lane, shift within it)
    halo: int


class Axis(NamedTuple):
    input: int
    output: int
    grid: int
    step: int
    kernel: int
    phases: list[list[tuple[int, int]]]  # the (tap, offset) pairs of each phase

    def lanes(self, shared: bool) -> Lanes:
        origins: dict[int, tuple[int, int]] = {}
        place = {}
        for offset in sorted({offset for taps in self.phases for _, offset in taps}):
            key = offset % self.step if shared else offset
            lane, origin = origins.setdefault(key, (len(origins), offset))
            place[offset] = lane, (offset - origin) // self.step
        halo = max(shift for _, shift in place.values())
        return Lanes([origin for _, origin in origins.values()], place, halo)


def _axis(
    transposed: bool, grid: int, image: int, kernel: int, pad: int, stride: int, dilation: int
) -> Axis:
    if not transposed:
        taps = [(tap, tap * dilation - pad) for tap in range(kernel)]
        return Axis(image, grid, grid, stride, kernel, [taps])
    phases: list[list[tuple[int, int]]] = [[] for _ in range(stride)]
    for tap in range(kernel):
        shift, phase = divmod(tap * dilation - pad, stride)
        phases[phase].append((tap, -shift))
    return Axis(grid, image, -(-image // stride), 1, kernel, phases)


def three_axes(windows: Windows, transposed: bool) -> list[Axis]:
    """Depth, height and width. Missing axes come first and have length 1."""
    if windows.is_pointwise:
        sizes = [(prod(windows.image), prod(windows.image), 1, 0, 1, 1)]
    else:
        sizes = list(zip(windows.grid, *windows, strict=True))
    return [_axis(transposed, *axis) for axis in [(1, 1, 1, 0, 1, 1)] * (3 - len(sizes)) + sizes]
