"""Storage that is allocated on first use and copied to where it is needed on demand."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.errors import OutOfMemoryError
from pycaffe_lite.ir import huge_pages

Array = NDArray[Any]
DType = np.dtype[Any]

ALIGNMENT = 64
MAX_UNUSED_COUNT = 2**20  # memory that was never allocated is given up if it is larger by this
OVERREAD = 256  # the vector kernels load this many bytes past an array's end


class DeviceBuffer(Protocol):
    address: int

    def part(self, offset: int, nbytes: int) -> DeviceBuffer: ...
    def upload(self, source: Array) -> None: ...
    def download(self, target: Array) -> None: ...
    def copy_from(self, source: DeviceBuffer) -> None: ...
    def clear(self) -> None: ...


class Device(Protocol):
    number: int

    def allocate(self, nbytes: int) -> DeviceBuffer: ...
    def allocate_briefly(self, nbytes: int) -> DeviceBuffer: ...
    def borrow(self, address: int, nbytes: int, owner: object) -> DeviceBuffer: ...
    def share(self, buffer: DeviceBuffer) -> None: ...
    def own_stream(self) -> int: ...
    def order(self, earlier: int, later: int) -> None: ...
    def mark(self) -> Callable[[], object]: ...
    def synchronize(self) -> None: ...


def host_zeros(count: int, dtype: DType) -> Array:
    """For an array that lasts."""
    return _host_array(huge_pages.zeros, count, dtype)


def host_empty(count: int, dtype: DType) -> Array:
    return _host_array(functools.partial(np.empty, dtype=np.uint8), count, dtype)


def _host_array(make: Callable[[int], Array], count: int, dtype: DType) -> Array:
    nbytes = max(count, 1) * dtype.itemsize
    try:
        raw = make(nbytes + ALIGNMENT + OVERREAD)
    except MemoryError:
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes") from None
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT
    return np.ndarray(max(count, 1), dtype, raw, start)


def is_host_array(values: Array) -> bool:
    """Whether these are, in any shape, the whole of an array that this module has allocated."""
    raw = values.base
    is_padded = isinstance(raw, np.ndarray) and raw.shape == (values.nbytes + ALIGNMENT + OVERREAD,)
    return is_padded and values.flags.carray


class Memory:
    """A fixed number of elements, with a copy on the host, on devices, or nowhere yet.

    `current` lists the places whose copy is up to date; the host is None. A copy is never moved or
    freed while the Memory lives, so bound calls and users' views stay valid.
    """

    __slots__ = ("__weakref__", "buffers", "capacity", "current", "dtype", "host", "initial")

    def __init__(self, capacity: int, dtype: DType) -> None:
        self.capacity, self.dtype = capacity, dtype
        self.host: Array = _UNALLOCATED
        self.buffers: dict[Device, DeviceBuffer] = {}
        self.current: tuple[Device | None, ...] = ()
        self.initial: Callable[[Array], None] | None = None  # fills the host copy on first use

    @property
    def is_blank(self) -> bool:
        """Whether the contents are zeros that nobody has asked for yet."""
        return not self.current and self.initial is None

    @property
    def is_on_host(self) -> bool:
        return self.host is not _UNALLOCATED

    def suits(self, count: int) -> bool:
        """Whether to keep it for this many elements. A request that was refused for its size
        must not leave that size behind, for every later one to be refused too."""
        is_allocated = self.is_on_host or bool(self.buffers)
        is_oversized = self.capacity - count > MAX_UNUSED_COUNT and self.is_blank
        return count <= self.capacity and (is_allocated or not is_oversized)

    def copy(self) -> Memory:
        """What has not been filled yet stays so."""
        twin = Memory(self.capacity, self.dtype)
        if self.current:
            self.read(None)
            twin.overwrite(None)
            twin.host[...] = self.host
        else:
            twin.initial = self.initial
        return twin

    def __deepcopy__(self, memo: object) -> Memory:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_blank:
            return Memory, (self.capacity, self.dtype)
        self.read(None)
        return Memory, (self.capacity, self.dtype), self.host

    def __setstate__(self, values: Array) -> None:
        self.overwrite(None)
        self.host[...] = values

    def allocate(self, place: Device | None) -> None:
        if place is None:
            if self.host is _UNALLOCATED:
                self.host = host_zeros(self.capacity, self.dtype)
        elif place not in self.buffers:
            self.buffers[place] = place.allocate(max(self.capacity, 1) * self.dtype.itemsize)

    def adopt(self, values: Array) -> bool:
        """Make this very array the contents, if it fits and nothing can point to a host copy."""
        fits = values.size == self.capacity and values.dtype == self.dtype
        if not (self.host is _UNALLOCATED and fits and is_host_array(values)):
            return False
        self.host = values.reshape(-1)
        self.overwrite(None)
        return True

    def lodge_in(self, arena: Memory, offset: int, place: Device) -> None:
        """Use a part of another memory, which is allocated there, in place of allocating."""
        nbytes = max(self.capacity, 1) * self.dtype.itemsize
        self.buffers[place] = arena.buffers[place].part(offset, nbytes)
        self.current = (place,)

    def read(self, place: Device | None) -> None:
        """Bring the copy at `place` up to date."""
        if place in self.current:
            return
        self.allocate(place)
        if place is None:
            if self.current:
                assert self.current[0] is not None
                self.buffers[self.current[0]].download(self.host)
            elif self.initial is not None:
                self.initial(self.host)
        elif self.is_blank:
            self.buffers[place].clear()
        else:
            self.read(None)
            self.buffers[place].upload(self.host)
        self.current += (place,)
        self.initial = None

    def modify(self, place: Device | None) -> None:
        """As `read`, and the other copies go out of date."""
        self.read(place)
        self.current = (place,)

    def overwrite(self, place: Device | None) -> None:
        """As `modify`, for a caller who has no use for the old contents."""
        self.allocate(place)
        self.current, self.initial = (place,), None


_UNALLOCATED: Array = np.empty(0)
