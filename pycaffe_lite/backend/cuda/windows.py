"""Launches the kernels that slide a window: im2col, col2im and pooling."""

from __future__ import annotations

from math import prod

from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import MAX_AXES, Launch, declared, divisor
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import Windows


def packed_axes(windows: Windows, grid: Shape | None = None) -> list[list[int]]:
    """The fields of each Axis in windows.cuh."""
    sizes = zip(grid or windows.grid, *windows, strict=True)
    return [[*divisor(image), *divisor(count), *rest] for count, image, *rest in sizes]


def columns(
    gpu: Gpu,
    dtype: DType,
    windows: Windows,
    planes: int,
    addresses: tuple[int, int],
    to_image: bool,
    force_nd: bool,
) -> Launch:
    """`addresses` are those of the image and of the columns."""
    name, axes = "col2im" if to_image else "im2col", packed_axes(windows)
    pixels, positions = prod(windows.image), prod(windows.grid)
    if force_nd or len(axes) != 2:
        flat = [field for axis in axes for field in axis] + [0] * 10 * (MAX_AXES - len(axes))
        name, axes = f"{name}_nd", [[len(axes), pixels, windows.taps, positions, *flat]]
    count = planes * (pixels if to_image else positions)
    return kernels.over(gpu, declared(name, dtype), count, *addresses, *axes)


def bind_columns(gpu: Gpu, op: ops.Columns) -> Launch:
    addresses, planes = (gpu.address_of(op.image), gpu.address_of(op.columns)), op.image.shape[0]
    return columns(gpu, op.image.dtype, op.windows, planes, addresses, op.to_image, op.force_nd)


def bind_pool(gpu: Gpu, op: ops.Pool) -> Launch:
    windows = Windows(op.image.shape[1:], op.kernel, op.pad, op.stride, (1, 1))
    return kernels.over(
        gpu,
        declared("unpool" if op.to_image else "pool", op.image.dtype),
        (op.image if op.to_image else op.pooled).size,
        *map(gpu.address_of, (op.image, op.pooled, op.winners)),
        op.method == "max",
        *packed_axes(windows, op.pooled.shape[1:]),
    )
