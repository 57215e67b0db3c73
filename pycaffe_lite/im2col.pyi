from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

__all__ = ["col2im", "col2im_nd", "im2col", "im2col_nd"]
_F = TypeVar("_F", np.float32, np.float64)
_Sizes: TypeAlias = int | Sequence[int]

def im2col(
    image: NDArray[_F],
    kernel: _Sizes,
    pad: _Sizes = 0,
    stride: _Sizes = 1,
    dilation: _Sizes = 1,
    *,
    out: NDArray[_F] | None = None,
) -> NDArray[_F]: ...
def col2im(
    columns: NDArray[_F],
    shape: Sequence[int],
    kernel: _Sizes,
    pad: _Sizes = 0,
    stride: _Sizes = 1,
    dilation: _Sizes = 1,
    *,
    out: NDArray[_F] | None = None,
) -> NDArray[_F]: ...
def im2col_nd(
    image: NDArray[_F],
    kernel: _Sizes,
    pad: _Sizes = 0,
    stride: _Sizes = 1,
    dilation: _Sizes = 1,
    *,
    out: NDArray[_F] | None = None,
) -> NDArray[_F]: ...
def col2im_nd(
    columns: NDArray[_F],
    shape: Sequence[int],
    kernel: _Sizes,
    pad: _Sizes = 0,
    stride: _Sizes = 1,
    dilation: _Sizes = 1,
    *,
    out: NDArray[_F] | None = None,
) -> NDArray[_F]: ...
