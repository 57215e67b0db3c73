"""Memory for arrays that last, such as weights, from huge pages.

A first pass touches all its memory for the first time, and in small pages that takes several times
as long as copying into it. NumPy asks for huge pages only from 4 MiB on, and most of a net's arrays
are smaller. So they are cut one after another from a large mapping. Each gives its pages back when
it is dropped, and the mapping goes with the last of them.
"""

from __future__ import annotations

import mmap
import threading
import weakref
from _tracemalloc import is_tracing

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite import system

MIN_BYTES = 2**15
MAPPING_BYTES = 2**26


class _Room(threading.local):
    """Each thread has its own, so that no lock is needed."""

    mapping: mmap.mmap | None = None
    used = 0


_room = _Room()


def zeros(nbytes: int) -> NDArray[np.uint8]:
    # tracemalloc sees only what NumPy allocates.
    if nbytes < MIN_BYTES or not system.HAS_HUGE_PAGES or is_tracing():
        return np.zeros(nbytes, np.uint8)
    size = nbytes + -nbytes % mmap.PAGESIZE
    mapping = _room.mapping
    start = _room.used
    if mapping is None or start + size > len(mapping):
        mapping = system.map_huge_pages(max(size, MAPPING_BYTES))
        start = 0
    if size < MAPPING_BYTES:
        _room.used = start + size
        _room.mapping = mapping
    array = np.frombuffer(mapping, np.uint8, nbytes, start)
    weakref.finalize(array, system.release_pages, mapping, start, size).atexit = False
    return array
