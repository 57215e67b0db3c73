"""How a caller's arrays get into and out of bound calls."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.ir.memory import Array, Device
from pycaffe_lite.ir.tensor import Tensor


class Port:
    """Copies to and from a dense tensor on the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape = tensor.shape
        self.dtype = tensor.dtype
        self._view = tensor.host_view() if tensor.size else np.empty(tensor.shape, tensor.dtype)

    def put(self, values: Array) -> None:
        """Before a run: these are the input. The caller keeps them alive and unchanged."""
        self._view[...] = values

    def open(self, target: Array | None) -> Array:
        """Before a run: the array for the output, which is new unless a blob's is given."""
        return np.empty(self.shape, self.dtype) if target is None else target

    def fill(self, target: Array) -> None:
        """After the run, with what `open` returned."""
        target[...] = self._view


class DevicePort(Port):
    def __init__(self, tensor: Tensor, device: Device) -> None:
        self.shape = tensor.shape
        self.dtype = tensor.dtype
        self.buffer = tensor.memory.buffers[device] if tensor.size else None

    def put(self, values: Array) -> None:
        if self.buffer:
            self.buffer.upload(np.ascontiguousarray(values, self.dtype))

    def fill(self, target: Array) -> None:
        if self.buffer:
            self.buffer.download(target)
