"""Launches the kernels for a convolution with one channel in each group."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import divisor
from pycaffe_lite.backend.cuda.windows import MAX_UNROLLED, Sliding, axes_of
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.formula import product, trace
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Tensor

STRIP = 8
MAX_TILE_SIDE = 7  # of the weights whose gradients one thread keeps in registers


def is_depthwise(op: ops.Convolve) -> bool:
    return op.groups == op.image.shape[1] > 1 and len(op.windows.image) == 2


def _tile_side(kernel: int) -> int:
    return max(side for side in range(1, MAX_TILE_SIDE + 1) if kernel % side == 0)


def is_global(op: ops.Convolve) -> bool:
    """Whether each channel has one filter, which covers its image exactly."""
    windows = op.windows
    has_one_window = windows.kernel == windows.image and not any(windows.pad)
    return is_depthwise(op) and has_one_window and op.output.shape[1] == op.groups


def as_formula(op: ops.Convolve) -> ops.Op:
    """A global one, whose few large windows would leave the kernels here with too few threads."""
    image = op.image.grouped(1, 2)
    output = op.output.grouped(1, 2)
    weights = op.weights.grouped(1)
    multiply = trace(product, 2)
    if op.direction is Direction.FORWARD:
        return ops.Reduce(output, "sum", multiply, (image, weights))
    if op.direction is Direction.BACKWARD_DATA:
        return ops.Map((image,), multiply, (output, weights))
    return ops.Reduce(weights, "sum", multiply, (image, output), accumulate=True)


def takes_epilogue(op: ops.Convolve) -> bool:
    scale, bias, _, slopes, _, _ = op.epilogue
    by_filter = [each for each in (scale, bias, slopes) if isinstance(each, Tensor)]
    are_lists = all(each.is_dense and each.size == op.output.shape[1] for each in by_filter)
    return op.direction is Direction.FORWARD and are_lists and not is_global(op)


def _packed(gpu: Gpu, epilogue: Epilogue) -> list[kernels.Argument]:
    scale, bias, residual, slopes, low, high = epilogue
    each_slope = slopes if isinstance(slopes, Tensor) else None
    one_slope = 1 if slopes is None or isinstance(slopes, Tensor) else slopes
    return [list(map(gpu.address_of, (scale, bias, residual, each_slope))), (one_slope, low, high)]


def bind(gpu: Gpu, op: ops.Convolve) -> Call:
    rows, cols = axes = axes_of(op.windows)
    images, filters = op.output.shape[:2]
    dtype = op.image.dtype
    is_backward_data = op.direction is Direction.BACKWARD_DATA
    if is_backward_data:
        shares_loads = rows.covers <= MAX_UNROLLED and 1 in (rows.stride, rows.dilation)
    else:
        shares_loads = rows.kernel <= MAX_UNROLLED
    sliding = Sliding(axes, op.output.size * op.windows.taps, STRIP if shares_loads else 1)
    tile_rows, tile_cols = map(_tile_side, op.windows.kernel if sliding.is_specialized else (1, 1))
    name = f"depthwise_{op.direction.name.lower()}"
    kernel = sliding.kernel(name, dtype, TILE_ROWS=tile_rows, TILE_COLS=tile_cols)
    if is_backward_data:
        strips = sliding.strips_in(rows.image, gap=rows.stride * rows.dilation)
    else:
        strips = sliding.strips_in(rows.grid, gap=rows.dilation)
    planes = *divisor(filters), *divisor(filters // op.groups), *divisor(strips)
    arguments: list[kernels.Argument] = [*map(gpu.address_of, (op.image, op.weights, op.output))]
    arguments += [planes, rows.fields, cols.fields]
    if is_backward_data:
        return kernels.over(gpu, kernel, images * op.groups * strips * cols.image, *arguments)
    if op.direction is Direction.FORWARD:
        arguments += _packed(gpu, op.epilogue)
        return kernels.over(gpu, kernel, images * filters * strips * cols.grid, *arguments)
    return teams.launch(
        gpu,
        kernel,
        arguments,
        results=op.weights.size // (tile_rows * tile_cols),
        terms=images * strips * cols.grid,
        value_bytes=tile_rows * tile_cols * dtype.itemsize,
        min_terms=1,  # a strip is work enough for a thread
    )
