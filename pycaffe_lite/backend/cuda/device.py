"""One GPU: its context, its only stream, and its memory."""

from __future__ import annotations

import copy
import ctypes
import functools
import gc
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from pycaffe_lite.backend.cuda import driver
from pycaffe_lite.backend.cuda.driver import call
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Tensor
from pycaffe_lite.errors import DeviceError, InvalidInputError, OutOfMemoryError, located

PORTABLE_AND_MAPPED = 3
Mailbox = ctypes.c_double * 2  # a complaint's number, and the value that it is about


class Buffer:
    def __init__(self, gpu: Gpu, nbytes: int) -> None:
        self.gpu, self.nbytes = gpu, nbytes
        self._whole: Buffer | None = None  # which a part keeps alive
        with gpu:
            self.address = int(call("cuMemAlloc", nbytes))
        weakref.finalize(self, gpu.free, "cuMemFree", self.address).atexit = False

    def part(self, offset: int, nbytes: int) -> Buffer:
        part = copy.copy(self)
        part.address, part.nbytes, part._whole = self.address + offset, nbytes, self
        return part

    def upload(self, source: Array) -> None:
        with self.gpu:  # the driver has staged pageable memory by the time this returns
            call(
                "cuMemcpyHtoDAsync", self.address, source.ctypes.data, self.nbytes, self.gpu.stream
            )

    def download(self, target: Array) -> None:
        with self.gpu:
            call(
                "cuMemcpyDtoHAsync", target.ctypes.data, self.address, self.nbytes, self.gpu.stream
            )
            self.gpu.synchronize()

    def clear(self) -> None:
        with self.gpu:
            call("cuMemsetD8Async", self.address, 0, self.nbytes, self.gpu.stream)


class Gpu:
    """Enter it before any driver call. Threads take turns, since they share the workspace."""

    def __init__(self, number: int) -> None:
        device = call("cuDeviceGet", number)
        self.number, self._process, self._lock = number, os.getpid(), threading.RLock()
        self.name: str = call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self.capability = tuple(
            driver.attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.multiprocessors = driver.attribute(device, "MULTIPROCESSOR_COUNT")
        self._context = call("cuDevicePrimaryCtxRetain", device)
        with self:
            # A blocking stream is ordered against the default one, which CuPy and PyTorch use.
            self.stream = call("cuStreamCreate", 0)
            mailbox = int(call("cuMemHostAlloc", ctypes.sizeof(Mailbox), PORTABLE_AND_MAPPED))
            self.mailbox_address = int(call("cuMemHostGetDevicePointer", mailbox, 0))
        self._mailbox = Mailbox.from_address(mailbox)
        self._mailbox[0] = 0
        self._complaints: dict[tuple[str, str], int] = {}
        self._quiet = threading.RLock()
        self._postponed: list[tuple[str, object]] | None = None
        self._workspace: weakref.ref[Buffer] | None = None

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError("CUDA does not survive fork(): start processes with 'spawn'")
        call("cuCtxPushCurrent", self._context)
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        driver.api().cuCtxPopCurrent()

    def allocate(self, nbytes: int) -> Buffer:
        try:
            return Buffer(self, nbytes)
        except OutOfMemoryError:
            gc.collect()  # a dropped net may be waiting for the collector
        try:
            return Buffer(self, nbytes)
        except OutOfMemoryError:
            wanted, free = nbytes / 2**20, self.memory()[0] / 2**20
            complaint = (
                f"GPU {self.number} is out of memory: {wanted:,.1f} MiB wanted, {free:,.1f} free"
            )
            raise OutOfMemoryError(complaint) from None

    def free(self, function: str, handle: object) -> None:
        """A finalizer, which can run on any thread at any moment. It raises nothing."""
        if os.getpid() != self._process:
            return
        with self._quiet:
            if self._postponed is not None:
                self._postponed.append((function, handle))
                return
            cuda = driver.api()
            cuda.cuCtxPushCurrent(self._context)
            cuda.cuStreamSynchronize(self.stream)
            getattr(cuda, function)(handle)
            cuda.cuCtxPopCurrent()

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Puts off all freeing, which would spoil a recording."""
        with self._quiet:
            postponed: list[tuple[str, object]] = []
            self._postponed = postponed
            try:
                yield
            finally:
                self._postponed = None
                for each in postponed:
                    self.free(*each)

    def memory(self) -> tuple[int, int]:
        """The free and the total bytes."""
        with self:
            free, total = call("cuMemGetInfo")
        return free, total

    def workspace(self, nbytes: int) -> Buffer:
        """Memory that all calls share, and that lives as long as a call holds it."""
        buffer = self._workspace() if self._workspace else None
        if buffer is None or buffer.nbytes < nbytes:
            buffer = self.allocate(1 << (max(nbytes, 2**12) - 1).bit_length())
            self._workspace = weakref.ref(buffer)
        return buffer

    def address_of(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        return tensor.memory.buffers[self].address + tensor.offset * tensor.dtype.itemsize

    def complaint_number(self, complaint: str, layer: str) -> int:
        return self._complaints.setdefault((complaint, layer), len(self._complaints) + 1)

    def synchronize(self) -> None:
        """Wait for the stream, and raise what its kernels have reported."""
        with self:
            call("cuStreamSynchronize", self.stream)
            number, offender = self._mailbox
            self._mailbox[0] = 0
        if number:
            complaint, layer = list(self._complaints)[int(number) - 1]
            with located(layer=layer):
                raise InvalidInputError(complaint % offender)


_opening = threading.Lock()
_open = functools.cache(Gpu)


def open_gpu(number: int) -> Gpu:
    count = driver.device_count()
    if not 0 <= number < count:
        raise DeviceError(f"there is no GPU {number}: the driver sees {count} device(s)")
    with _opening:
        return _open(number)
