"""Argument checks for the Python forms of the public kernels."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.errors import InvalidTypeError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.ir.windows import Windows

Sizes = int | Sequence[int]


def check_arrays(name: str, inputs: list[Array], out: Array | None, shape: Shape) -> Array:
    """Return `out` once it is known to be safe to write, or new zeros."""
    dtype = inputs[0].dtype
    dtypes = [array.dtype for array in inputs] + ([] if out is None else [np.asarray(out).dtype])
    if dtype not in (np.float32, np.float64) or len(set(dtypes)) > 1:
        found = ", ".join(map(str, dtypes))
        raise InvalidTypeError(f"{name} takes arrays all of float32 or all of float64, not {found}")
    if out is None:
        return np.zeros(shape, dtype)
    require(isinstance(out, np.ndarray), f"{name} needs `out` to be a NumPy array")
    require(out.shape == shape, f"{name} needs `out` of shape {shape}, not {out.shape}")
    require(out.flags.carray, f"{name} needs `out` to be writable and C-contiguous")
    overlaps = any(np.may_share_memory(out, array) for array in inputs)
    require(not overlaps, f"{name} cannot write over its own input")
    return out


def check_windows(
    name: str, nd: bool, shape: Shape, kernel: Sizes, pad: Sizes, stride: Sizes, dilation: Sizes
) -> Windows:
    axes = len(shape) - 1
    require(
        0 <= axes <= 32 if nd else axes == 2,
        f"{name} takes an image of (channels, {'...' if nd else 'height, width'}), not {shape}",
    )
    require(min(shape) >= 0, f"{name} cannot take the shape {shape}")

    def per_axis(label: str, given: Sizes, least: int) -> Shape:
        values = tuple(map(operator.index, np.ravel(given)))
        values = values * axes if np.ndim(given) == 0 else values
        require(
            len(values) == axes and all(least <= value < 2**31 for value in values),
            f"{name} needs {label} of at least {least} for each of {axes} axes, not {given}",
        )
        return values

    windows = Windows(
        tuple(map(operator.index, shape[1:])),
        per_axis("a kernel", kernel, 1),
        per_axis("a pad", pad, 0),
        per_axis("a stride", stride, 1),
        per_axis("a dilation", dilation, 1),
    )
    require(min(windows.grid, default=1) > 0, f"{name}: the kernel {kernel} overhangs {shape[1:]}")
    return windows
