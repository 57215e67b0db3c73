"""A small problem whose answer is known, on which cuDNN's fused call must prove itself.

Its numbers are small and whole, so every correct way to sum them gives the same bits.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows

SHAPE = 2, 8, 12, 12
BAND = 3  # rows of zeros above and below, as in a letterboxed picture


class Probe:
    def __init__(self, gpu: Gpu, dtype: DType, has_residual: bool, rectifies: bool) -> None:
        self._gpu = gpu
        self._dtype = dtype
        channels = SHAPE[1]
        size = 3 if rectifies else 1  # as in the convolutions that take this call
        pad = size // 2
        random = np.random.default_rng(0)
        x = random.integers(-255, 256, SHAPE).astype(dtype)
        x[:, :, :BAND] = x[:, :, -BAND:] = 0
        x[1, 2, 5, 7] = np.nan
        weights = random.integers(1, 8, (channels, channels, size, size))
        bias = random.integers(-9, 10, channels)
        residual = random.integers(-99, 100, SHAPE) if has_residual else np.zeros(SHAPE)

        padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        seen = sliding_window_view(padded, (size, size), (2, 3))
        total = np.einsum("ncyxij,mcij->nmyx", seen, weights) + bias[:, None, None] + residual
        self._expected = np.maximum(total, 0) if rectifies else total

        epilogue = Epilogue(
            bias=self._on_device(bias),
            residual=self._on_device(residual) if has_residual else None,
            low=0 if rectifies else -np.inf,
        )
        self.convolve = ops.Convolve(
            direction=ops.Direction.FORWARD,
            image=self._on_device(x),
            weights=self._on_device(weights),
            output=self._on_device(np.full(SHAPE, np.nan)),  # which the call must not read
            windows=Windows(SHAPE[2:], (size, size), (pad, pad), (1, 1), (1, 1)),
            groups=1,
            epilogue=epilogue,
        )

    def _on_device(self, values: Array) -> Tensor:
        tensor = Tensor.holding(values, self._dtype)
        tensor.memory.modify(self._gpu)
        return tensor

    def is_right(self) -> bool:
        return np.array_equal(self.convolve.output.to_numpy(), self._expected, equal_nan=True)
