"""Chooses and plans a pooling kernel."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.cpu import _pooling, elementwise
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, even_block
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.memory import Array, host_zeros

BAND_SHARE = 0.75  # of L1, in which a staged band stays
PIXELS_PER_TASK = 4096


def bind(op: ops.Pool, machine: Machine) -> Call:
    planes, height, width = op.image.shape
    tuned = machine.is_tuned
    if tuned and op.method == "average" and op.kernel == (height, width) and not any(op.pad):
        return elementwise.bind(_whole_plane_average(op), machine)
    plan: dict[str, object] = {
        "planes": planes,
        "plane_block": ceil_div(PIXELS_PER_TASK, height * width),
        "input": (height, width),
        "output": op.pooled.shape[1:],
        "kernel": op.kernel,
        "stride": op.stride,
        "pad": op.pad,
        "is_max": op.method == "max",
    }
    mostly_padding = max(op.kernel[1], op.stride[1]) > 2 * width + 16
    if not tuned or op.to_image or op.image.dtype != np.float32 or mostly_padding:
        return _pooling.bind(plan, op)
    rows = max(int(BAND_SHARE * machine.caches.l1) // width, 4 * op.kernel[0]) // op.stride[0]
    plan["band_rows"] = even_block(op.pooled.shape[1], rows)
    sizes = _window_sizes(op, 0), _window_sizes(op, 1)
    return machine.isa.pool(plan, op.image, op.pooled, op.winners, *sizes)


def _whole_plane_average(op: ops.Pool) -> ops.Map | ops.Reduce:
    share, formula = 1 / (op.kernel[0] * op.kernel[1]), trace(lambda x, share: x * share, 2)
    if op.to_image:
        return ops.Map((op.image,), formula, (op.pooled, share))
    return ops.Reduce(op.pooled, "sum", formula, (op.image, share))


def _window_sizes(op: ops.Pool, axis: int) -> Array:
    """Each window's length, padding included; 0 for one that holds no pixel."""
    size, count, pad = op.image.shape[axis + 1], op.pooled.shape[axis + 1], op.pad[axis]
    starts = np.arange(count) * op.stride[axis] - pad
    stops = np.minimum(starts + op.kernel[axis], size + pad)
    sizes = host_zeros(count, op.image.dtype)
    sizes[:] = np.where((starts < size) & (stops > 0), stops - starts, 0)
    return sizes
