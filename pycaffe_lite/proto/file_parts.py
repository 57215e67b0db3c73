"""Lets a large file be decoded like its bytes, while its arrays go straight to their own memory.

The file is read and never mapped, so nothing that happens to it can crash the process.
"""

from __future__ import annotations

import threading
from typing import BinaryIO

from pycaffe_lite import system
from pycaffe_lite.backend.cpu.machine import get_num_threads
from pycaffe_lite.errors import InvalidInputError

PIECE_BYTES = 2**15
MIN_BYTES_FOR_A_THREAD = 2**22
MAX_THREADS = 8  # more only wait for memory
Read = tuple[int, memoryview]
"""A place in the file, and where its bytes go."""


def _require_whole(got: int, wanted: int) -> None:
    if got < wanted:
        raise InvalidInputError("the file was truncated while it was being read")


class Reader:
    """Serves short reads from the last piece that it read, and saves up the long ones."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._piece = memoryview(b"")
        self._piece_start = 0
        self.deferred: list[Read] = []

    def read(self, start: int, size: int) -> memoryview:
        offset = start - self._piece_start
        if offset < 0 or offset + size > len(self._piece):
            self._file.seek(start)
            self._piece = memoryview(self._file.read(max(size, PIECE_BYTES)))
            self._piece_start = start
            offset = 0
            _require_whole(len(self._piece), size)
        return self._piece[offset : offset + size]


class FilePart:
    """Bytes that have not been read. A short slice is read, and a long one is another part."""

    def __init__(self, reader: Reader, start: int, size: int) -> None:
        self._reader = reader
        self._start = start
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return bytes(self._reader.read(self._start, self._size))

    def __getitem__(self, index: slice) -> memoryview | FilePart:
        size = index.stop - index.start
        if size <= PIECE_BYTES:
            return self._reader.read(self._start + index.start, size)
        return FilePart(self._reader, self._start + index.start, size)

    def peek(self, at: int, size: int) -> memoryview:
        """Fewer bytes at the end."""
        return self._reader.read(self._start + at, min(size, self._size - at))

    def defer_reading(self, target: memoryview) -> None:
        """The target is filled by `read_deferred`."""
        self._reader.deferred.append((self._start, target))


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
