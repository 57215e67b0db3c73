"""Launches the kernels that take their places from a tensor: rows and boxes."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import declared, divisor
from pycaffe_lite.ir import ops

THREADS_FOR_RETURNING_ROWS = 2**15


def bind_rows(gpu: Gpu, op: ops.Gather) -> list[Call]:
    if not op.rows.size:
        return []
    (batch, height, width), given, dtype = op.table.shape, op.rows.shape[1], op.table.dtype
    arrays = map(gpu.address_of, (op.table, op.indices, op.rows))
    sizes = height, given * (len(op.indices.shape) - 1), *divisor(width), *divisor(given)
    if op.action == "take":
        return [kernels.over(gpu, declared("take_rows", dtype), op.rows.size, *arrays, sizes)]
    buckets = kernels.power_of_two_above(min(height, THREADS_FOR_RETURNING_ROWS // (batch * width)))
    kernel, count = declared("return_rows", dtype), batch * buckets * width
    return [kernels.over(gpu, kernel, count, *arrays, sizes, divisor(buckets), op.action == "add")]


def bind_box_pool(gpu: Gpu, op: ops.BoxPool) -> Call:
    kernel = declared("unpool_boxes" if op.to_image else "pool_boxes", op.image.dtype)
    arrays = map(gpu.address_of, (op.image, op.samples, op.rows, op.columns, op.pooled, op.winners))
    count = (op.image if op.to_image else op.pooled).size
    return kernels.over(gpu, kernel, count, *arrays, op.image.shape + op.pooled.shape)
