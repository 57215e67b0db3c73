"""Plans the one-pass normalization of pyx/simd/nchw/normalize.h."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div
from pycaffe_lite.ir import ops

VALUES_PER_TASK = 8192
MIN_PIXELS = 16  # the kernel's vectors run along them


def has_kernel(op: ops.Normalize) -> bool:
    return op.x.dtype == np.float32 and op.x.shape[2] >= MIN_PIXELS and op.x.size > 0


def bind(op: ops.Normalize, machine: Machine) -> Call:
    images, channels, pixels = op.y.shape
    plan = {
        "images": images,
        "channels": channels,
        "pixels": pixels,
        "channel_block": ceil_div(VALUES_PER_TASK, images * pixels),
        "uses_batch": op.variance is not None,
        "rectifies": op.rectifies,
        "eps": op.eps,
    }
    tensors = op.x, op.y, op.standardized, op.mean, op.variance, op.gain, op.scale, op.shift
    return machine.isa.normalize(plan, *tensors, *(op.diffs or [None] * 4))
