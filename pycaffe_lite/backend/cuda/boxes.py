"""Launches the kernels that pool boxes, and spread their gradients."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import elementwise, kernels, scatter, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import Argument, Kernel, declared, divisor, enum
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import identity, trace

CHANNELS = 8  # that one thread pools
NEIGHBOURS = 8  # threads that share a bin
ROWS_PER_THREAD = 8  # of a bin, if it were as large as can be


def _kernel(name: str, op: ops.BoxPool) -> Kernel:
    constants = enum(IS_MAX=bool(op.winners), CHANNELS=CHANNELS, NEIGHBOURS=NEIGHBOURS)
    return declared(name, op.image.dtype, constants)


def _geometry(gpu: Gpu, op: ops.BoxPool, groups: int) -> list[Argument]:
    """The fields of Edges and of Boxes in boxes.cu."""
    images, _, height, width = op.image.shape
    regions, outputs, bin_rows, bin_columns = op.pooled.shape
    divisors = *divisor(bin_rows), *divisor(bin_columns), *divisor(groups)
    edges = list(map(gpu.address_of, (op.samples, op.rows, op.columns)))
    return [edges, (images, height, width, regions, outputs, *divisors)]


def bind(gpu: Gpu, op: ops.BoxPool) -> list[Call]:
    regions, outputs, bin_rows, bin_columns = op.pooled.shape
    images, channels, height, width = op.image.shape
    rows = -(-height // bin_rows)
    if op.to_image and op.winners:
        return scatter.to_winners(gpu, op.image, op.pooled, op.winners, op.samples)
    if op.to_image:
        return scatter.bind(
            gpu,
            _kernel("scatter_over_boxes", op),
            _geometry(gpu, op, groups=outputs),
            values=op.pooled,
            sums=op.image,
            max_terms=regions,
            rows=min(-(-rows // ROWS_PER_THREAD), kernels.MAX_THREADS),
        )

    groups = -(-outputs // (NEIGHBOURS * CHANNELS))
    planes = op.image.reshape(images, outputs, channels // outputs * height * width)
    nhwc = gpu.scratch((images, planes.shape[2], groups * NEIGHBOURS * CHANNELS), planes.dtype)
    reorder = ops.Map((nhwc[:, :, :outputs],), trace(identity, 1), (planes.transpose(0, 2, 1),))
    pool = teams.launch(
        gpu,
        _kernel("pool_boxes", op),
        [*map(gpu.address_of, (nhwc, op.pooled, op.winners)), *_geometry(gpu, op, groups)],
        results=regions * groups * bin_rows * bin_columns * NEIGHBOURS,
        terms=rows,
        value_bytes=CHANNELS * teams.POOLED_BYTES,
        min_terms=ROWS_PER_THREAD,
        holding=nhwc,
    )
    return [elementwise.bind_map(gpu, reorder), pool]
