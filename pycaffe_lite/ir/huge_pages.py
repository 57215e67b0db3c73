"""Memory for arrays that last, such as weights, from huge pages.

A first pass touches all its memory for the first time, and in small pages that takes several times
as long as copying into it. NumPy asks for huge pages only from 4 MiB on, and most of a net's arrays
are smaller. So they are cut one after another from a large mapping. Each gives its pages back when
it is dropped, and the mapping goes with the last of them.
"""

from __future__ import annotations

import mmap
import threading
import time
import weakref
from _tracemalloc import is_tracing
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite import system

MIN_BYTES = 2**15
MAPPING_BYTES = 2**26
HUGE_PAGE_BYTES = 2**21
MAX_SECONDS_FOR_A_PAGE = 0.002  # twice what its small pages would take


class _Mapping:
    def __init__(self, size: int) -> None:
        self._pages = system.map_huge_pages(size)
        self._is_huge = True
        self.room = size

    def cut(self, nbytes: int, size: int) -> NDArray[np.uint8]:
        start = len(self._pages) - self.room
        self.room -= size
        next_page = start + -start % HUGE_PAGE_BYTES
        if self._is_huge and next_page < start + size:
            self._try_page(next_page)
        array = np.frombuffer(self._pages, np.uint8, nbytes, start)
        weakref.finalize(array, system.release_pages, self._pages, start, size).atexit = False
        return array

    def _try_page(self, start: int) -> None:
        """A huge page is slow if the kernel must first compact memory, or if a virtual machine has
        given its free ones back to its host. Small pages then come sooner."""
        started = time.thread_time()
        self._pages[start] = 0
        if time.thread_time() - started > MAX_SECONDS_FOR_A_PAGE:
            self._is_huge = False
            with suppress(OSError):  # the kernel may be built without them
                self._pages.madvise(mmap.MADV_NOHUGEPAGE)


class _Current(threading.local):
    """Each thread has its own, so that no lock is needed."""

    mapping: _Mapping | None = None


_current = _Current()


def zeros(nbytes: int) -> NDArray[np.uint8]:
    # tracemalloc sees only what NumPy allocates.
    if nbytes < MIN_BYTES or not system.HAS_HUGE_PAGES or is_tracing():
        return np.zeros(nbytes, np.uint8)
    size = nbytes + -nbytes % mmap.PAGESIZE
    if size >= MAPPING_BYTES:
        return _Mapping(size).cut(nbytes, size)
    if _current.mapping is None or _current.mapping.room < size:
        _current.mapping = _Mapping(MAPPING_BYTES)
    return _current.mapping.cut(nbytes, size)
