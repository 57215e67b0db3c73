"""Plans the one-pass normalization of pyx/simd/normalize.h."""

from __future__ import annotations

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Step
from pycaffe_lite.backend.cpu._tuned import NormalizationStep, Variant
from pycaffe_lite.backend.cpu.machine import address_of, ceil_div

VALUES_PER_TASK = 8192


def bind(op: ops.Normalize, variant: Variant) -> Step:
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
    return NormalizationStep(variant, plan, *map(address_of, (*tensors, *(op.diffs or [None] * 4))))
