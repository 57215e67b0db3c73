"""A transposed convolution as an ordinary one.

Output q * stride + r - pad is phase r of an ordinary convolution at q. All phases are computed as
its filters, and then interleaved, so nothing is scattered.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from math import prod

import numpy as np

from pycaffe_lite.backend import forms
from pycaffe_lite.backend.cpu.machine import ceil_div
from pycaffe_lite.backend.tensor import Shape, Tensor
from pycaffe_lite.backend.windows import Windows

MOST_PHASES = 64


def has_phases(form: forms.Convolution, is_exact: bool) -> bool:
    # Zeros fill up the shorter phases, and would carry a NaN to pixels that never see it.
    is_padded = any(
        kernel % stride for kernel, stride in zip(form.kernel, form.stride, strict=True)
    )
    is_plain = form.groups == 1 and prod(form.dilation) == 1
    return is_plain and prod(form.stride) <= MOST_PHASES and not (is_exact and is_padded)


def phase_windows(form: forms.Convolution, size: Shape) -> Windows:
    """Over an input of this size. The q that fall wholly in the padding are left out."""
    taps = tuple(map(ceil_div, form.kernel, form.stride))
    pad = tuple(t - 1 - p // s for t, p, s in zip(taps, form.pad, form.stride, strict=True))
    ones = (1,) * len(size)
    return Windows(size, taps, pad, ones, ones)


def phase_weights(form: forms.Convolution) -> Tensor:
    """From (channels, filters, *kernel) to (phases * filters, channels, *reversed taps)."""
    taps = tuple(map(ceil_div, form.kernel, form.stride))
    source = form.weights.to_numpy().swapaxes(0, 1)
    weights = Tensor.empty((prod(form.stride), form.filters, form.channels, *taps), source.dtype)
    target = np.flip(weights.to_numpy(), tuple(range(3, 3 + len(taps))))
    for number, phase in enumerate(itertools.product(*map(range, form.stride))):
        every = (slice(first, None, step) for first, step in zip(phase, form.stride, strict=True))
        part = source[(slice(None), slice(None), *every)]
        target[number][tuple(map(slice, part.shape))] = part
    return weights.reshape(prod(form.stride) * form.filters, form.channels, *taps)


def interleaving(
    form: forms.Convolution, phases: Tensor, y: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each phase's pixels of `y`, with the part of `phases` that holds them."""
    for number, phase in enumerate(itertools.product(*map(range, form.stride))):
        target = [slice(None), slice(None)]
        source = [slice(None), slice(number * form.filters, (number + 1) * form.filters)]
        for remainder, pad, stride, size in zip(
            phase, form.pad, form.stride, y.shape[2:], strict=True
        ):
            first = (remainder - pad) % stride
            start = (first + pad) // stride - pad // stride
            target.append(slice(first, None, stride))
            source.append(slice(start, start + len(range(first, size, stride))))
        yield y[tuple(target)], phases[tuple(source)]
