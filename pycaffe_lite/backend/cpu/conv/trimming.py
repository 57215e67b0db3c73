"""Drops the taps at a kernel's edges that only ever meet the padding."""

from __future__ import annotations

from pycaffe_lite.backend.cpu.machine import ceil_div
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.ir.windows import Windows


def idle_taps(windows: Windows) -> Shape:
    """For each axis, how many can go at both ends."""
    cuts = []
    for grid, size, kernel, pad, stride, dilation in zip(windows.grid, *windows, strict=True):
        leading = ceil_div(pad - (grid - 1) * stride, dilation)
        trailing = kernel - 1 - (size - 1 + pad) // dilation
        cuts.append(max(min(leading, trailing, pad // dilation, (kernel - 1) // 2), 0))
    return tuple(cuts)


def trimmed_windows(windows: Windows, cuts: Shape) -> Windows:
    kernel = tuple(size - 2 * cut for size, cut in zip(windows.kernel, cuts, strict=True))
    steps = zip(windows.pad, cuts, windows.dilation, strict=True)
    return windows._replace(kernel=kernel, pad=tuple(pad - cut * step for pad, cut, step in steps))


def trimmed_weights(weights: Tensor, cuts: Shape) -> Tensor:
    """A view, which is not dense."""
    return weights[(slice(None), slice(None), *(slice(cut, -cut or None) for cut in cuts))]
