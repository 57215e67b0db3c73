"""Which backend runs the work. The choice belongs to the thread, as in Caffe."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.backend.interop import DeviceArray, view_of
from pycaffe_lite.errors import DeviceError
from pycaffe_lite.ir.memory import Device
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.logs import logger

if TYPE_CHECKING:
    from pycaffe_lite.backend.cuda.backend import CudaBackend


class _Mode(threading.local):
    backend: Backend = CPU
    device_number = 0
    tf32 = False
    deterministic = True
    replays = False
    allows_cpu_for_gpu = False


active = _Mode()


@functools.cache
def _cuda_backend(number: int, tf32: bool, deterministic: bool, replays: bool) -> CudaBackend:
    from pycaffe_lite.backend.cuda.backend import CudaBackend
    from pycaffe_lite.backend.cuda.device import open_gpu

    return CudaBackend(open_gpu(number), tf32, deterministic, replays)


def gpu_backend(number: int | None = None) -> CudaBackend:
    number = active.device_number if number is None else number
    return _cuda_backend(number, active.tf32, active.deterministic, active.replays)


def backend_on(place: Device | None) -> Backend:
    return CPU if place is None else gpu_backend(place.number)


@contextmanager
def running_on(backend: Backend) -> Iterator[None]:
    before, active.backend = active.backend, backend
    try:
        yield
    finally:
        active.backend = before


def _refresh() -> None:
    if active.backend.device is not None:
        set_mode_gpu()


def allow_cpu_for_gpu() -> None:
    """From now on, asking for a GPU on a machine that has none only warns."""
    _Mode.allows_cpu_for_gpu = True


def _stays_on_cpu() -> bool:
    return active.allows_cpu_for_gpu and _warn_if_no_gpu()


@functools.cache
def _warn_if_no_gpu() -> bool:
    from pycaffe_lite.backend.cuda.driver import device_count

    try:
        if not device_count():
            raise DeviceError("there is no GPU")
    except DeviceError as error:
        logger.warning("Running on the CPU, because %s", error)
        return True
    return False


def set_mode_cpu() -> None:
    """Run this thread's nets and layers on the CPU, which is the default."""
    active.backend = CPU


def set_mode_gpu() -> None:
    """Run this thread's nets and layers on the GPU. If that cannot be, the error says why."""
    if not _stays_on_cpu():
        active.backend = gpu_backend()


def set_device(number: int) -> None:
    """Choose this thread's GPU. Blobs follow when they are next used."""
    if not _stays_on_cpu():
        active.device_number = gpu_backend(operator.index(number)).device.number
        _refresh()


def set_gpu_math(*, tf32: bool = False, deterministic: bool = True) -> None:
    """Let this thread's cuBLAS and cuDNN calls trade precision, or repeatability, for speed."""
    active.tf32, active.deterministic = bool(tf32), bool(deterministic)
    _refresh()


def set_gpu_graphs(enabled: bool) -> None:
    """Let this thread's frozen nets and solver steps replay as CUDA graphs. Off by default."""
    active.replays = bool(enabled)
    _refresh()


def gpu_available() -> bool:
    """Whether set_mode_gpu() would work."""
    try:
        gpu_backend()
    except DeviceError:
        return False
    return True


def device_view(tensor: Tensor, writable: bool) -> DeviceArray:
    return view_of(tensor, gpu_backend().device, writable)


def synchronize() -> None:
    """Wait until this thread's device has done all that was asked of it."""
    if active.backend.device is not None:
        active.backend.device.synchronize()
