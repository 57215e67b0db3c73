"""Plans the one-pass normalization of pyx/simd/normalize.h."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import NormalizationCall, Variant
from pycaffe_lite.backend.cpu.machine import address_of, ceil_div
from pycaffe_lite.ir import ops

VALUES_PER_TASK = 8192
FEWEST_PIXELS = 16  # the kernel's vectors run along them


def has_kernel(op: ops.Normalize) -> bool:
    return op.x.dtype == np.float32 and op.x.shape[2] >= FEWEST_PIXELS and op.x.size > 0


def bind(op: ops.Normalize, variant: Variant) -> Call:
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
    return NormalizationCall(variant, plan, *map(address_of, (*tensors, *(op.diffs or [None] * 4))))
