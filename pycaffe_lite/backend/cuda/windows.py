"""What the kernels that slide a window share, and the launches of im2col and col2im."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import Kernel, Launch, declared, divisor, enum
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.windows import Windows

MIN_SPECIALIZED = 2**16  # taps in all; for less work, one kernel serves every geometry
MAX_UNROLLED = 16  # taps along an axis
MAX_NARROW_PLACE = 2**30  # a larger padded image takes 64-bit arithmetic


class Axis(NamedTuple):
    image: int
    grid: int
    kernel: int
    pad: int
    stride: int
    dilation: int
    covers: int
    """How many windows to try, to find all that cover a pixel."""

    @property
    def overhangs(self) -> bool:
        return (self.grid - 1) * self.stride + self.kernel > self.image + 2 * self.pad

    @property
    def fields(self) -> list[int]:
        return [*divisor(self.image), *divisor(self.grid), *self[2:]]


UNIT_AXIS = Axis(image=1, grid=1, kernel=1, pad=0, stride=1, dilation=1, covers=1)


def axes_of(windows: Windows, grid: Sequence[int] | None = None) -> list[Axis]:
    axes = []
    for count, image, kernel, pad, stride, dilation in zip(
        grid or windows.grid, *windows, strict=True
    ):
        covers = -(-kernel // stride) if dilation == 1 else kernel
        axes.append(Axis(image, count, kernel, pad, stride, dilation, covers))
    return axes


class Sliding:
    """What a kernel is compiled for. The image's size is no part of it, so any size reuses it."""

    def __init__(self, axes: Sequence[Axis], work: int, strip: int = 1) -> None:
        """`work` counts the taps of the whole launch."""
        self.rows, self.cols = axes[-2:]
        self._is_narrow = all(
            axis.image + 2 * axis.pad + axis.kernel + strip * axis.stride * axis.dilation
            < MAX_NARROW_PLACE
            for axis in axes
        )
        self.is_specialized = work >= MIN_SPECIALIZED and self._is_narrow
        self.strip = strip if self.is_specialized and self.rows.stride <= MAX_UNROLLED else 1

    def strips_in(self, lines: int, gap: int = 1) -> int:
        """A strip's lines lie `gap` apart."""
        return gap * -(-lines // (gap * self.strip)) if self.strip > 1 else lines

    def kernel(self, name: str, dtype: DType, fixes_kernel: bool = True, **more: int) -> Kernel:
        place = "int" if self._is_narrow else "long long"
        lines = [f"typedef {place} Place;", f"typedef unsigned {place} Unsigned;"]
        for macro, axis in ("ROWS", self.rows), ("COLS", self.cols):
            kernel = axis.kernel if fixes_kernel and axis.kernel <= MAX_UNROLLED else 0
            covers = axis.covers if axis.covers <= MAX_UNROLLED else 0
            fixed = kernel, axis.stride, axis.dilation, covers
            numbers = ", ".join(str(number if self.is_specialized else 0) for number in fixed)
            lines.append(f"#define {macro} {numbers}")
        return declared(name, dtype, "\n".join([*lines, enum(STRIP=self.strip, **more)]))


def columns(
    gpu: Gpu,
    dtype: DType,
    windows: Windows,
    planes: int,
    addresses: tuple[int, int],
    to_image: bool,
) -> Launch:
    """`addresses` are those of the image and of the columns."""
    axes = [UNIT_AXIS] * (2 - len(windows.image)) + axes_of(windows)
    *outer, rows, cols = axes
    positions = prod(windows.grid)
    outer_taps = prod(axis.kernel for axis in outer)
    sliding = Sliding(axes, planes * positions * windows.taps)
    kernel = sliding.kernel("col2im" if to_image else "im2col", dtype, OUTER=len(outer))
    fields = [*divisor(outer_taps), positions]
    fields += [field for axis in (*outer, UNIT_AXIS) for field in axis.fields]
    kernel = kernel._replace(signature=kernel.signature.format(outer=f"{len(fields)}q"))
    count = planes * (prod(windows.image) if to_image else outer_taps * positions)
    return kernels.over(gpu, kernel, count, *addresses, rows.fields, cols.fields, fields)


def bind_columns(gpu: Gpu, op: ops.Columns) -> Launch:
    addresses = gpu.address_of(op.image), gpu.address_of(op.columns)
    return columns(gpu, op.image.dtype, op.windows, op.image.shape[0], addresses, op.to_image)
