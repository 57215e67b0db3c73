"""The CUDA driver's calls, with every status checked."""

from __future__ import annotations

import functools
from typing import Any

from pycaffe_lite.errors import DeviceError, MissingExtraError, OutOfMemoryError, import_extra

OUT_OF_MEMORY, NO_DEVICE = 2, 100
NON_BLOCKING, NO_TIMING = 1, 2  # flags of a stream, and of an event
LEGACY_STREAM = 1
OLDEST_CUDA = 12
INSTALL = "pip install 'pycaffe-lite[cuda13]', or 'pycaffe-lite[cuda12]' for a driver before 580"


def bindings(name: str) -> Any:
    try:
        return import_extra(f"cuda.bindings.{name}", "cuda13")
    except MissingExtraError as error:
        raise DeviceError(f"no GPU can be used without cuda-bindings: {INSTALL}") from error


@functools.cache
def api() -> Any:
    """The driver's module, once the driver is known to work."""
    cuda = bindings("driver")
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError as error:
        raise DeviceError("no GPU can be used: no NVIDIA driver (libcuda) is installed") from error
    if status == NO_DEVICE:
        raise DeviceError("no GPU can be used: the driver sees no device (CUDA_VISIBLE_DEVICES?)")
    if status:
        raise DeviceError(f"no GPU can be used: the NVIDIA driver cannot start ({status.name})")
    if (major := cuda.cuDriverGetVersion()[1] // 1000) < OLDEST_CUDA:
        raise DeviceError(f"the NVIDIA driver supports only CUDA {major}; CUDA 12 needs driver 525")
    return cuda


def failure(function: str, status: Any) -> DeviceError | OutOfMemoryError:
    if status == OUT_OF_MEMORY:
        return OutOfMemoryError("the GPU is out of memory")
    detail = api().cuGetErrorString(status)[1] or b"unknown error"
    return DeviceError(f"{function} failed with {status.name}: {detail.decode()}")


def call(function: str, *arguments: object) -> Any:
    """The call's result, without its status."""
    status, *results = getattr(api(), function)(*arguments)
    if status:
        raise failure(function, status)
    return results[0] if len(results) == 1 else results


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


def attribute(device: Any, name: str) -> int:
    which = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", which, device))
