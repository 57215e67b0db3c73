"""Device memory as CuPy, PyTorch, JAX and Numba give it and take it."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from pycaffe_lite.backend import dlpack
from pycaffe_lite.errors import InvalidTypeError
from pycaffe_lite.ir.memory import Array, Device, DeviceBuffer, DType, Memory
from pycaffe_lite.ir.tensor import Shape, Tensor, dense_strides, require_within_limits

DEFAULT_STREAM, NO_STREAM = 1, -1  # as both protocols number them


class DeviceArray:
    """A dense array on the GPU, for `__cuda_array_interface__` and DLPack. It keeps its memory."""

    def __init__(
        self,
        buffer: DeviceBuffer,
        shape: Shape,
        dtype: DType,
        device: Device,
        writable: bool = True,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._buffer, self._device, self._writable = buffer, device, writable

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, dtype={self.dtype})"

    def to_numpy(self) -> Array:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self._buffer.part(0, array.nbytes).download(array)
        return array

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._buffer.address if all(self.shape) else 0, not self._writable),
            "strides": None,
            "stream": self._device.own_stream(),
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.number

    def __dlpack__(self, *, stream: int | None = None, **wishes: Any) -> Any:
        if wishes.get("copy") or wishes.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("it is only lent where it lies: see to_numpy()")
        device = self._device
        if stream != NO_STREAM:
            device.order(device.own_stream(), stream or DEFAULT_STREAM)
        return dlpack.capsule_for(self._buffer.address, self.shape, self.dtype, device.number, self)


def view_of(tensor: Tensor, device: Device, writable: bool) -> DeviceArray:
    """Of a blob."""
    if writable:
        tensor.memory.modify(device)
    else:
        tensor.memory.read(device)
    buffer = tensor.memory.buffers[device]
    device.share(buffer)
    device.synchronize()  # PyTorch ignores the interface's stream, so leave nothing in flight
    return DeviceArray(buffer, tensor.shape, tensor.dtype, device, writable)


def new_array(shape: Shape, dtype: DType, device: Device) -> DeviceArray:
    buffer = device.allocate_briefly(max(prod(shape), 1) * dtype.itemsize)
    return DeviceArray(buffer, shape, dtype, device)


def lies_on_device(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return False
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    return hasattr(given, "__cuda_array_interface__")


def borrowed(given: Any, dtype: DType, device: Device) -> Tensor:
    """Another library's array, whose pending work our stream will wait for."""
    owner, found = given, None
    if hasattr(given, "__dlpack__"):
        owner = given.__dlpack__(stream=device.own_stream())
        fields = dlpack.tensor_in(owner)
        address, found = fields.data + fields.byte_offset, fields.dtype
        shape = tuple(fields.shape[: fields.ndim])
        strides = tuple(fields.strides[: fields.ndim]) if fields.strides else None
    else:
        interface = given.__cuda_array_interface__
        device.order(interface.get("stream") or DEFAULT_STREAM, device.own_stream())
        address, found = interface["data"][0], np.dtype(interface["typestr"])
        shape, in_bytes = tuple(interface["shape"]), interface.get("strides")
        strides = in_bytes and tuple(step // dtype.itemsize for step in in_bytes)
    if found is None or found != dtype:
        raise InvalidTypeError(f"an array on the GPU must hold {dtype}, as the net does")
    require_within_limits(shape)
    if not prod(shape):
        return Tensor.empty(shape, dtype)
    strides = strides or dense_strides(shape)
    reaches = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
    before = -sum(min(reach, 0) for reach in reaches)
    memory = Memory(sum(map(abs, reaches)) + 1, dtype)
    require_within_limits((memory.capacity,))
    start, nbytes = address - before * dtype.itemsize, memory.capacity * dtype.itemsize
    memory.buffers[device] = device.borrow(start, nbytes, owner)
    memory.current = (device,)
    return Tensor(memory, shape, strides, before)
