from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

__all__ = ["gemm"]
_F = TypeVar("_F", np.float32, np.float64)

def gemm(
    a: NDArray[_F],
    b: NDArray[_F],
    out: NDArray[_F] | None = None,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> NDArray[_F]: ...
