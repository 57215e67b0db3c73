"""Device memory that punishes misuse.

It starts as NaN, ends at a guard page, has a canary in front, and cannot be touched at all except
by an operation that was handed a pointer into it.
"""

import bisect
import ctypes
import mmap
import threading
from contextlib import contextmanager

import numpy as np

from tests.emulator.exports import insist

ILLEGAL_ADDRESS, OUT_OF_MEMORY = 700, 2
POISON, CANARY_BYTES = 0xFF, 64

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


class Allocation:
    def __init__(self, nbytes, device):
        self.usable = -(-(nbytes + CANARY_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        self.mapping = mmap.mmap(-1, self.usable + mmap.PAGESIZE)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.mapping))
        self.end, self.device = self.base + self.usable, device
        self.start = self.end - nbytes
        ctypes.memset(self.base, POISON, self.usable)
        _protect(self.base, len(self.mapping), 0)


class Memory:
    """A finalizer can call `free` in the middle of `find`, so `free` leaves `_starts` alone."""

    def __init__(self):
        self.capacity, self.used = 2**32, 0
        self._starts, self._allocations, self._lock = [], {}, threading.Lock()

    def allocate(self, nbytes, device):
        insist(nbytes, 1, "an allocation of no bytes")
        insist(self.used + nbytes <= self.capacity, OUT_OF_MEMORY, "out of memory")
        allocation = Allocation(nbytes, device)
        self._allocations[allocation.start] = allocation
        with self._lock:
            stale = (
                bisect.bisect_left(self._starts, n) for n in (allocation.start, allocation.end)
            )
            self._starts[slice(*stale)] = [allocation.start]
        self.used += nbytes
        return allocation.start

    def free(self, address):
        insist(address in self._allocations, 1, "freeing what was not allocated")
        nbytes = self._allocations.pop(address).end - address
        self.used -= nbytes

    def holder_of(self, address):
        with self._lock:
            position = bisect.bisect_right(self._starts, address)
            found = self._allocations.get(self._starts[position - 1]) if position else None
        return found if found and address < found.end else None

    def find(self, address, nbytes, device=None):
        """The allocation, which stays mapped for as long as a queued operation holds it."""
        found = self.holder_of(address)
        insist(found, ILLEGAL_ADDRESS, f"{address:#x} is not device memory")
        insist(address + nbytes <= found.end, ILLEGAL_ADDRESS, "an access runs past its allocation")
        insist(
            device in (None, found.device), ILLEGAL_ADDRESS, "this memory belongs to another device"
        )
        return found


@contextmanager
def opened(allocations):
    for each in allocations:
        _protect(each.base, each.usable, mmap.PROT_READ | mmap.PROT_WRITE)
    try:
        yield
        for each in allocations:
            canary = ctypes.string_at(each.start - CANARY_BYTES, CANARY_BYTES)
            insist(set(canary) == {POISON}, ILLEGAL_ADDRESS, "a write before an allocation's start")
    finally:
        for each in allocations:
            _protect(each.base, each.usable, 0)


def extent(dtype, shape, strides):
    return dtype.itemsize * (
        1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    )


def view(address, dtype, shape, strides):
    raw = (ctypes.c_char * extent(dtype, shape, strides)).from_address(address)
    return np.ndarray(shape, dtype, raw, 0, [step * dtype.itemsize for step in strides])


def as_tf32(values):
    """What tensor cores keep of a float32: ten bits of mantissa."""
    if values.dtype != np.float32:
        return values
    return (values.copy().view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
