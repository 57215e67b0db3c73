"""Copies between host and device. Large ones go through pinned memory, beside the card's work."""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pycaffe_lite.backend.cuda.driver import NO_TIMING, NON_BLOCKING, call
from pycaffe_lite.errors import OutOfMemoryError
from pycaffe_lite.ir.memory import DeviceBuffer

SLOT_BYTES = 2**23
SLOTS = 8
MIN_PINNED_BYTES = 2**16  # the driver sends a smaller copy along with its commands


class _Slot:
    """Pinned memory, and the event after its last use. An upload adds device memory to it."""

    def __init__(self) -> None:
        self.pinned = int(call("cuMemHostAlloc", SLOT_BYTES, 0))
        self.event = call("cuEventCreate", NO_TIMING)
        self.landing: DeviceBuffer | None = None


class Transfers:
    """Call it inside its Gpu. Slots are made as they are needed, and stay.

    Where there is no memory for one, the driver copies on its own, which needs none.
    """

    def __init__(self, work: Any, allocate: Callable[[int], DeviceBuffer]) -> None:
        self._work = work
        self._allocate = allocate
        self._stream = call("cuStreamCreate", NON_BLOCKING)
        self._slots: collections.deque[_Slot] = collections.deque()

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """The source has been read by the time this returns."""
        if nbytes >= MIN_PINNED_BYTES:
            with suppress(OutOfMemoryError):
                return self._upload_pinned(target, source, nbytes)
        call("cuMemcpyHtoDAsync", target, source, nbytes, self._work)
        return None

    def download(self, target: int, source: int, nbytes: int) -> None:
        """The caller must then wait for the stream of work."""
        if nbytes >= MIN_PINNED_BYTES:
            with suppress(OutOfMemoryError):
                return self._download_pinned(target, source, nbytes)
        call("cuMemcpyDtoHAsync", target, source, nbytes, self._work)
        return None

    def _free_slot(self) -> _Slot:
        if len(self._slots) < SLOTS:
            self._slots.append(_Slot())
        else:
            self._slots.rotate(-1)
            call("cuEventSynchronize", self._slots[-1].event)
        return self._slots[-1]

    def _upload_pinned(self, target: int, source: int, nbytes: int) -> None:
        """The bus fills a landing area while earlier work may still read the target."""
        for start in range(0, nbytes, SLOT_BYTES):
            slot = self._free_slot()
            slot.landing = slot.landing or self._allocate(SLOT_BYTES)
            size = min(nbytes - start, SLOT_BYTES)
            ctypes.memmove(slot.pinned, source + start, size)
            call("cuMemcpyHtoDAsync", slot.landing.address, slot.pinned, size, self._stream)
            call("cuEventRecord", slot.event, self._stream)
            call("cuStreamWaitEvent", self._work, slot.event, 0)
            call("cuMemcpyDtoDAsync", target + start, slot.landing.address, size, self._work)
            call("cuEventRecord", slot.event, self._work)

    def _download_pinned(self, target: int, source: int, nbytes: int) -> None:
        """The host takes each piece while the bus brings the next."""
        for first in range(0, nbytes, SLOTS * SLOT_BYTES):
            pieces = []
            for start in range(first, nbytes, SLOT_BYTES)[:SLOTS]:
                slot = self._free_slot()
                size = min(nbytes - start, SLOT_BYTES)
                call("cuMemcpyDtoHAsync", slot.pinned, source + start, size, self._work)
                call("cuEventRecord", slot.event, self._work)
                pieces.append((slot, start, size))
            for slot, start, size in pieces:
                call("cuEventSynchronize", slot.event)
                ctypes.memmove(target + start, slot.pinned, size)
