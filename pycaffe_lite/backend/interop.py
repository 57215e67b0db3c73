"""Device memory as CuPy, PyTorch and Numba take it."""

from __future__ import annotations

from typing import Any

from pycaffe_lite.backend.memory import Device
from pycaffe_lite.backend.tensor import Tensor


class DeviceArray:
    """A dense view of device memory, which lives as long as the view."""

    def __init__(self, tensor: Tensor, device: Device, writable: bool) -> None:
        if writable:
            tensor.memory.modify(device)
        else:
            tensor.memory.read(device)
        device.synchronize()  # PyTorch ignores the interface's stream, so leave nothing in flight
        self.shape, self.dtype, self._writable = tensor.shape, tensor.dtype, writable
        self._buffer = tensor.memory.buffers[device]

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, dtype={self.dtype})"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._buffer.address if all(self.shape) else 0, not self._writable),
            "strides": None,
            "stream": None,
        }
