"""Lets a large file be decoded like its bytes, while its arrays go straight to their own memory.

The file is read and never mapped, so nothing that happens to it can crash the process.
"""

from __future__ import annotations

import threading
from typing import BinaryIO, overload

from pycaffe_lite import system
from pycaffe_lite.backend.cpu.machine import get_num_threads
from pycaffe_lite.errors import InvalidInputError

MAX_BYTES_READ_AT_ONCE = 2**15
MIN_BYTES_FOR_A_THREAD = 2**22
MAX_THREADS = 8  # more only wait for memory
Read = tuple[int, memoryview]
"""A place in the file, and where its bytes go."""


def _require_whole(got: int, wanted: int) -> None:
    if got < wanted:
        raise InvalidInputError("the file was truncated while it was being read")


class FilePart:
    """Bytes that have not been read. A short slice is read, and a long one is another part."""

    def __init__(self, file: BinaryIO, start: int, size: int, deferred: list[Read]) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._deferred = deferred

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return self._read(0, self._size)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> memoryview | FilePart: ...
    def __getitem__(self, index: int | slice) -> int | memoryview | FilePart:
        if not isinstance(index, slice):
            return self._read(index, 1)[0]
        start, stop, _ = index.indices(self._size)
        if stop - start <= MAX_BYTES_READ_AT_ONCE:
            return memoryview(self._read(start, stop - start))
        return FilePart(self._file, self._start + start, stop - start, self._deferred)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(self._start + start)
        content = self._file.read(size)
        _require_whole(len(content), size)
        return content

    def defer_reading(self, target: memoryview) -> None:
        """The target is filled by `read_deferred`."""
        self._deferred.append((self._start, target))


def read_deferred(file: BinaryIO, reads: list[Read]) -> None:
    """On several threads, each of which takes a run of neighbours."""
    total = sum(len(target) for _, target in reads)
    count = max(min(total // MIN_BYTES_FOR_A_THREAD, get_num_threads(), MAX_THREADS), 1)
    errors: list[Exception] = []

    def read(share: list[Read]) -> None:
        try:
            for start, target in share:
                _require_whole(system.read_at(file, start, target), len(target))
        except (OSError, ValueError) as error:
            errors.append(error)

    own, *others = _shares(reads, total // count + 1)
    threads = []
    for share in others:
        thread = threading.Thread(target=read, args=[share], name="pycaffe_lite reading")
        try:
            thread.start()
            threads.append(thread)
        except RuntimeError:  # the system allows no more threads
            own += share
    read(own)
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _shares(reads: list[Read], size: int) -> list[list[Read]]:
    """Of this many bytes each, but for the last."""
    shares: list[list[Read]] = [[]]
    room = size
    for start, target in reads:
        while len(target) > room:
            shares[-1].append((start, target[:room]))
            shares.append([])
            start += room
            target = target[room:]
            room = size
        shares[-1].append((start, target))
        room -= len(target)
    return shares
