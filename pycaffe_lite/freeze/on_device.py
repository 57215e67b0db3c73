"""A frozen net's inputs and outputs that stay on the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycaffe_lite.backend import interop
from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.interop import DeviceArray
from pycaffe_lite.errors import CaffeError, InvalidInputError
from pycaffe_lite.ir.memory import Array, Device, DType, Memory
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor

Either = Array | DeviceArray


def device_of(backend: Backend) -> Device:
    if backend.device is None:
        raise InvalidInputError("arrays on the GPU need set_mode_gpu()")
    return backend.device


def taken(name: str, given: Any, dtype: DType, backend: Backend) -> DeviceArray:
    """The caller's memory if it is dense, and else a dense copy."""
    device = device_of(backend)
    try:
        source = interop.borrowed(given, dtype, device)
    except CaffeError as error:
        raise type(error)(f"{name!r}: {error}") from None
    if source.size and source.is_dense:
        return DeviceArray(source.memory.buffers[device], source.shape, dtype, device)
    dense = interop.new_array(source.shape, dtype, device)
    memory = Memory(source.size, dtype)
    memory.buffers[device] = dense._buffer
    program = Program()
    program.copy(Tensor(memory, source.shape), source)
    program.run(backend)
    device.mark()()  # the caller's memory is let go on return
    return dense


def on_host(array: Either) -> Array:
    return array.to_numpy() if isinstance(array, DeviceArray) else array


def handed_over(array: Either, dtype: DType, device: Device, copies: bool) -> DeviceArray:
    if copies or not isinstance(array, DeviceArray):
        source, array = array, interop.new_array(array.shape, dtype, device)
        if all(array.shape) and isinstance(source, DeviceArray):
            array._buffer.copy_from(source._buffer)
        elif all(array.shape):
            array._buffer.upload(np.ascontiguousarray(source, dtype))
    device.share(array._buffer)
    return array
