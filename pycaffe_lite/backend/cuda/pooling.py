"""Launches the kernels for pooling, and for its gradient."""

from __future__ import annotations

import dataclasses

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, scatter, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import Argument, Launch, divisor
from pycaffe_lite.backend.cuda.windows import MAX_UNROLLED, Axis, Sliding, axes_of
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.windows import Windows

STRIP = 4
MIN_TAPS_FOR_TEAMS = 32
# Counts of the windows over one pixel.
MAX_OVERLAP_FOR_TEAMS = 4  # strips share the loads of more
MAX_OVERLAP_FOR_ONE_PASS = 16


def _axes(op: ops.Pool) -> list[Axis]:
    windows = Windows(op.image.shape[1:], op.kernel, op.pad, op.stride, (1, 1))
    axes = axes_of(windows, op.pooled.shape[1:])
    return [axis._replace(covers=min(axis.covers, axis.grid)) for axis in axes]


def bind(gpu: Gpu, op: ops.Pool) -> list[Call]:
    rows, cols = _axes(op)
    if rows.covers * cols.covers <= MAX_OVERLAP_FOR_ONE_PASS:
        return [_one_pass(gpu, op)]
    if op.winners and op.to_image:
        return scatter.to_winners(gpu, op.image[None], op.pooled[None], op.winners[None])
    if op.winners or 1 in op.kernel:
        return [_one_pass(gpu, op)]
    # Along the rows, and then down the columns.
    between = gpu.scratch((op.image.shape[0], rows.image, cols.grid), op.image.dtype)
    across = dataclasses.replace(
        op, pooled=between, kernel=(1, cols.kernel), stride=(1, cols.stride), pad=(0, cols.pad)
    )
    down = dataclasses.replace(
        op, image=between, kernel=(rows.kernel, 1), stride=(rows.stride, 1), pad=(rows.pad, 0)
    )
    passes = (down, across) if op.to_image else (across, down)
    return [_one_pass(gpu, each, holding=between) for each in passes]


def _one_pass(gpu: Gpu, op: ops.Pool, holding: object = None) -> Launch:
    rows, cols = axes = _axes(op)
    dtype = op.image.dtype
    taps = rows.kernel * cols.kernel
    sliding = Sliding(axes, op.pooled.size * taps, STRIP)
    is_max = op.method == "max"
    overhangs = not sliding.is_specialized or rows.overhangs or cols.overhangs
    constants = {"IS_MAX": is_max, "OVERHANGS": overhangs and not is_max}
    arguments: list[Argument] = [*map(gpu.address_of, (op.image, op.pooled, op.winners))]
    arguments += [rows.fields, cols.fields]

    is_unrolled = sliding.is_specialized and max(op.kernel) <= MAX_UNROLLED
    shares_loads = is_unrolled and rows.covers * cols.covers > MAX_OVERLAP_FOR_TEAMS
    if op.to_image:
        is_global = rows.grid == cols.grid == 1  # and so its kernel changes with the size
        kernel = sliding.kernel("unpool", dtype, fixes_kernel=not is_global, **constants)
        strips, width = sliding.strips_in(rows.image), cols.image
    elif taps < MIN_TAPS_FOR_TEAMS or shares_loads:
        kernel = sliding.kernel("pool", dtype, fixes_kernel=True, **constants)
        strips, width = sliding.strips_in(rows.grid), cols.grid
    else:
        width = min(cols.kernel, cols.image)
        general = Sliding(axes, work=0)
        return teams.launch(
            gpu,
            general.kernel("pool_in_teams", dtype, IS_MAX=is_max, OVERHANGS=not is_max),
            [*arguments, divisor(width)],
            results=op.pooled.size,
            terms=min(rows.kernel, rows.image) * width,
            value_bytes=teams.POOLED_BYTES,
            holding=holding,
        )
    count = op.image.shape[0] * strips * width
    return kernels.over(gpu, kernel, count, *arguments, divisor(strips), holding=holding)
