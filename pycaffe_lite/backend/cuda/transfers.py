"""Large copies between host and device, through pinned memory and beside the card's work."""

from __future__ import annotations

import collections
import ctypes
from typing import TYPE_CHECKING

from pycaffe_lite.backend.cuda.driver import NO_TIMING, NON_BLOCKING, call

if TYPE_CHECKING:
    from pycaffe_lite.backend.cuda.device import Gpu

SLOT_BYTES = 2**23
SLOTS = 8
FEWEST_BYTES = 2**16  # the driver sends a smaller copy along with its commands


class _Slot:
    """Pinned memory, device memory of the same size, and the event after their last use."""

    def __init__(self, gpu: Gpu) -> None:
        self.landing = gpu.allocate(SLOT_BYTES)
        self.pinned = int(call("cuMemHostAlloc", SLOT_BYTES, 0))
        self.event = call("cuEventCreate", NO_TIMING)


class Transfers:
    """Call it inside its Gpu. Slots are made as they are needed, and stay."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._stream = call("cuStreamCreate", NON_BLOCKING)
        self._slots: collections.deque[_Slot] = collections.deque()

    def _free_slot(self) -> _Slot:
        if len(self._slots) < SLOTS:
            self._slots.append(_Slot(self._gpu))
        else:
            self._slots.rotate(-1)
            call("cuEventSynchronize", self._slots[-1].event)
        return self._slots[-1]

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """The bus fills a landing area while earlier work may still read the target."""
        work = self._gpu.stream
        for start in range(0, nbytes, SLOT_BYTES):
            slot, size = self._free_slot(), min(nbytes - start, SLOT_BYTES)
            ctypes.memmove(slot.pinned, source + start, size)
            call("cuMemcpyHtoDAsync", slot.landing.address, slot.pinned, size, self._stream)
            self._gpu.order(self._stream, work)
            call("cuMemcpyDtoDAsync", target + start, slot.landing.address, size, work)
            call("cuEventRecord", slot.event, work)

    def download(self, target: int, source: int, nbytes: int) -> None:
        """The host takes each piece while the bus brings the next."""
        work = self._gpu.stream
        for first in range(0, nbytes, SLOTS * SLOT_BYTES):
            pieces = []
            for start in range(first, nbytes, SLOT_BYTES)[:SLOTS]:
                slot, size = self._free_slot(), min(nbytes - start, SLOT_BYTES)
                call("cuMemcpyDtoHAsync", slot.pinned, source + start, size, work)
                call("cuEventRecord", slot.event, work)
                pieces.append((slot, start, size))
            for slot, start, size in pieces:
                call("cuEventSynchronize", slot.event)
                ctypes.memmove(target + start, slot.pinned, size)
