"""One GPU: its context, its stream of work, and its memory."""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pycaffe_lite.backend.cuda import driver, transfers
from pycaffe_lite.backend.cuda.driver import call
from pycaffe_lite.errors import DeviceError, InvalidInputError, OutOfMemoryError, located, require
from pycaffe_lite.ir.memory import Array, DeviceBuffer, DType
from pycaffe_lite.ir.tensor import Shape, Tensor

PORTABLE_AND_MAPPED = 3
MAX_SPARES = 16
Mailbox = ctypes.c_double * 2  # a complaint's number, and the value that it is about


class Buffer:
    """Memory that `owner` keeps alive."""

    def __init__(self, gpu: Gpu, nbytes: int, address: int, owner: object = None) -> None:
        self.gpu, self.nbytes, self.address, self._owner = gpu, nbytes, address, owner

    def part(self, offset: int, nbytes: int) -> Buffer:
        return Buffer(self.gpu, nbytes, self.address + offset, self)

    def upload(self, source: Array) -> None:
        with self.gpu.working():
            self.gpu.transfers.upload(self.address, source.ctypes.data, self.nbytes)

    def download(self, target: Array) -> None:
        with self.gpu.working():
            self.gpu.transfers.download(target.ctypes.data, self.address, self.nbytes)
            self.gpu.synchronize()

    def copy_from(self, source: DeviceBuffer) -> None:
        with self.gpu.working():
            call("cuMemcpyDtoDAsync", self.address, source.address, self.nbytes, self.gpu.stream)

    def clear(self) -> None:
        with self.gpu.working():
            call("cuMemsetD8Async", self.address, 0, self.nbytes, self.gpu.stream)


class Gpu:
    """Enter it before any driver call. Threads take turns, since they share the workspace.

    Until it is first entered the card is left alone, since it may be full or another's.
    """

    def __init__(self, number: int) -> None:
        self._device = device = call("cuDeviceGet", number)
        self.number, self._process, self._lock = number, os.getpid(), threading.RLock()
        self.name: str = call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self.capability = tuple(
            driver.attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.multiprocessors = driver.attribute(device, "MULTIPROCESSOR_COUNT")
        self.routes = collections.Counter[str]()
        """How often each way of computing was taken, so that a check can see a fallback."""
        self.cudnn_fault = ""
        """Why cuDNN is not used on this card, though it is installed."""
        self._context: Any = None
        self._complaints: dict[tuple[str, str], int] = {}
        self._quiet = threading.RLock()
        self._postponed: list[tuple[str, object]] | None = None
        self._workspace: weakref.ref[Buffer] | None = None
        self._shared: weakref.WeakSet[DeviceBuffer] = weakref.WeakSet()
        self._spares: collections.deque[Buffer] = collections.deque(maxlen=MAX_SPARES)

    def _open(self) -> None:
        with located(f"GPU {self.number}"):
            context = call("cuDevicePrimaryCtxRetain", self._device)
        call("cuCtxPushCurrent", context)
        try:
            # While a blocking stream records a graph, other libraries cannot use the default one.
            self.stream = call("cuStreamCreate", driver.NON_BLOCKING)
            self._event = call("cuEventCreate", driver.NO_TIMING)
            self.transfers = transfers.Transfers(self.stream, self.allocate)
            mailbox = int(call("cuMemHostAlloc", ctypes.sizeof(Mailbox), PORTABLE_AND_MAPPED))
            self.mailbox_address = int(call("cuMemHostGetDevicePointer", mailbox, 0))
        finally:
            driver.api().cuCtxPopCurrent()
        self._mailbox = Mailbox.from_address(mailbox)
        self._mailbox[0] = 0
        self._context = context

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError("CUDA does not survive fork(): start processes with 'spawn'")
        if self._context is None:
            with self._lock:
                if self._context is None:
                    self._open()
        call("cuCtxPushCurrent", self._context)
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        driver.api().cuCtxPopCurrent()

    def order(self, earlier: Any, later: Any) -> None:
        """What one stream is given from now on waits for all that the other has been given."""
        with self:
            call("cuEventRecord", self._event, earlier)
            call("cuStreamWaitEvent", later, self._event, 0)

    @contextmanager
    def working(self) -> Iterator[None]:
        """While users hold device views, our work takes its turn with the default stream's."""
        with self:
            if self._shared:
                self.order(driver.LEGACY_STREAM, self.stream)
            yield
            if self._shared:
                self.order(self.stream, driver.LEGACY_STREAM)

    def share(self, buffer: DeviceBuffer) -> None:
        self._shared.add(buffer)
        self.order(self.stream, driver.LEGACY_STREAM)

    def own_stream(self) -> int:
        with self:
            return int(self.stream)

    def borrow(self, address: int, nbytes: int, owner: object) -> Buffer:
        with self:
            ordinal = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            number = call("cuPointerGetAttribute", ordinal, address)
        require(
            number == self.number, f"it lies on GPU {number}, and the net runs on {self.number}"
        )
        return Buffer(self, nbytes, address, owner)

    def allocate_briefly(self, nbytes: int) -> Buffer:
        """For a result of each call: freeing waits for the card, so a dropped one is kept."""
        with self:
            spare = next((each for each in tuple(self._spares) if each.nbytes == nbytes), None)
            with suppress(ValueError):  # there is none, or a newer one has just pushed it out
                self._spares.remove(spare)  # type: ignore[arg-type]
            self.order(driver.LEGACY_STREAM, self.stream)  # its last holder may still read it
        whole = spare or self.allocate(nbytes)
        part = whole.part(0, nbytes)
        weakref.finalize(part, self._spares.append, whole).atexit = False
        return part

    def mark(self) -> Callable[[], object]:
        """A function that waits, once, for what our stream has been given by now."""
        with self:
            event = call("cuEventCreate", driver.NO_TIMING)
            call("cuEventRecord", event, self.stream)

        def wait() -> None:
            with self:
                call("cuEventSynchronize", event)
                call("cuEventDestroy", event)

        return wait

    def _new_buffer(self, nbytes: int) -> Buffer:
        with self:
            buffer = Buffer(self, nbytes, int(call("cuMemAlloc", nbytes)))
        weakref.finalize(buffer, self.free, "cuMemFree", buffer.address).atexit = False
        return buffer

    def allocate(self, nbytes: int) -> Buffer:
        try:
            return self._new_buffer(nbytes)
        except OutOfMemoryError:
            gc.collect()  # a dropped net may be waiting for the collector
            self._spares.clear()
        try:
            return self._new_buffer(nbytes)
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

    def scratch(self, shape: Shape, dtype: DType) -> Tensor:
        """A tensor in the workspace."""
        tensor = Tensor.empty(shape, dtype)
        tensor.memory.buffers[self] = self.workspace(tensor.size * dtype.itemsize)
        return tensor

    def address_of(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        return tensor.memory.buffers[self].address + tensor.offset * tensor.dtype.itemsize

    def complaint_number(self, complaint: str, layer: str) -> int:
        return self._complaints.setdefault((complaint, layer), len(self._complaints) + 1)

    def synchronize(self) -> None:
        """Wait for the stream, and raise what its kernels have reported."""
        if self._context is None:
            return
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
