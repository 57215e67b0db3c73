"""Launches a kernel that adds values at places of its own choice: see cuda_src/scatter.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import INT_BYTES, Argument, Kernel, declared, divisor
from pycaffe_lite.ir.tensor import Tensor


def bind(
    gpu: Gpu,
    kernel: Kernel,
    arguments: Sequence[Argument],
    *,
    values: Tensor,
    sums: Tensor,
    max_terms: int,
    rows: int = 1,
) -> list[Call]:
    """A thread for each of the values. No sum has more than `max_terms`."""
    digit_bytes = sums.size * 2 * sums.dtype.itemsize
    nbytes = digit_bytes + sums.size * INT_BYTES
    workspace = gpu.workspace(nbytes)
    bits = 62 - max_terms.bit_length()  # so that a sum fits in 63
    fields = workspace.address + digit_bytes, workspace.address, bits
    calls = [kernels.clearing(gpu, workspace, nbytes)]
    for is_measuring in (True, False) if values.size else ():
        start = (*fields, is_measuring), gpu.address_of(values)
        calls.append(kernels.over(gpu, kernel, values.size, *start, *arguments, rows=rows))
    rounding = declared("round_sums", sums.dtype)
    return [*calls, kernels.over(gpu, rounding, sums.size, (*fields, 0), gpu.address_of(sums))]


def to_winners(
    gpu: Gpu, image: Tensor, pooled: Tensor, winners: Tensor, samples: Tensor | None = None
) -> list[Call]:
    """The gradient of maxima, from (regions, C, h, w) to (N, C, H, W)."""
    images, channels = image.shape[:2]
    windows = prod(pooled.shape[2:])
    sizes = images, divisor(channels), divisor(windows), prod(image.shape[2:])
    return bind(
        gpu,
        declared("scatter_to_winners", image.dtype),
        [gpu.address_of(winners), gpu.address_of(samples), *sizes],
        values=pooled,
        sums=image,
        max_terms=pooled.shape[0] * windows,
    )
