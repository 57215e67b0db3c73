"""Reads LMDB and LevelDB databases in key order, round and round."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.errors import FileError, InvalidInputError, import_extra, require
from pycaffe_lite.files import FilePath, using

Record = tuple[bytes, bytes]
RESIDENT_BYTES = 2**23
SAMPLE_BYTES = 2**16


class Database:
    def records(self, skip: int = 0) -> Iterator[Record]:
        raise NotImplementedError

    def count(self) -> int:
        raise NotImplementedError


class _Lmdb(Database):
    def __init__(self, path: Path) -> None:
        import lmdb

        self._path, file = path, path / "data.mdb" if path.is_dir() else path
        require(not (path / "CURRENT").exists(), "this is a LevelDB: say `backend: LEVELDB`")
        size = file.stat().st_size
        try:
            self._env = lmdb.open(str(file), subdir=False, readonly=True, lock=False)
        except lmdb.Error as error:
            raise InvalidInputError(f"this is not an LMDB database: {error}") from None
        # Reading a mapped page that the file lacks would kill the process.
        needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        require(size >= needed, f"the database is truncated: {size:,} of {needed:,} bytes")

    def count(self) -> int:
        return int(self._env.stat()["entries"])

    def records(self, skip: int = 0) -> Iterator[Record]:
        import lmdb

        pages = _MappedPages()
        try:
            with self._env.begin(buffers=True) as transaction:
                for position, (key, value) in enumerate(transaction.cursor()):
                    pages.note(value)
                    if position >= skip:
                        yield bytes(key), bytes(value)
        except lmdb.Error as error:
            with using(self._path):
                raise InvalidInputError(f"the database is damaged: {error}") from None


class _MappedPages:
    """Hands back pages that have been read. Else the process would grow to the database's size."""

    def __init__(self) -> None:
        self._low, self._high, self._read, self._next_sample = 2**64, 0, 0, 0

    def note(self, value: memoryview) -> None:
        self._read += len(value)
        if self._read < self._next_sample or not value:
            return
        page = np.frombuffer(value, np.uint8).ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
        self._low, self._high = min(self._low, page), max(self._high, page)
        if self._read >= RESIDENT_BYTES:
            span = ctypes.c_void_p(self._low), ctypes.c_size_t(self._high - self._low)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
            self._read = 0
        self._next_sample = self._read + SAMPLE_BYTES


class _LevelDb(Database):
    def __init__(self, path: Path) -> None:
        require(not (path / "data.mdb").exists(), "this is an LMDB: say `backend: LMDB`")
        (path / "CURRENT").stat()  # opening would leave files in a folder that is no database
        self._path, self._plyvel = path, import_extra("plyvel", "leveldb")
        try:
            self._db = self._plyvel.DB(str(path), max_open_files=100)
        except self._plyvel.Error as error:
            raise FileError(f"the LevelDB cannot be opened: {error}") from None

    def count(self) -> int:
        return sum(1 for _ in self._db.iterator(include_value=False, fill_cache=False))

    def records(self, skip: int = 0) -> Iterator[Record]:
        try:
            with self._db.iterator(fill_cache=False, verify_checksums=True) as found:
                yield from (record for position, record in enumerate(found) if position >= skip)
        except self._plyvel.Error as error:
            with using(self._path):
                raise InvalidInputError(f"the database is damaged: {error}") from None


BACKENDS: dict[str, Callable[[Path], Database]] = {"lmdb": _Lmdb, "leveldb": _LevelDb}
_open: weakref.WeakValueDictionary[Any, Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_database(path: FilePath, backend: str) -> Database:
    """Neither library lets a process open a database twice, so its readers share one."""
    with using(path) as folder, _opening:
        files = [folder, *folder.glob("data.mdb")]
        identity = backend, os.path.realpath(folder), *(file.stat().st_ino for file in files)
        database = _open.get(identity) or BACKENDS[backend](folder)
        require(next(database.records(), None), "the database is empty")
        _open[identity] = database
    return database


class Cursor:
    """Record n of the database repeated for ever. Going forward is cheap."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._records, self._next = database.records(), 0

    def at(self, number: int) -> Record:
        if not self._next <= number < self._next + 1024:
            self._records = self._database.records(number % self._database.count())
            self._next = number
        while True:
            record = next(self._records, None)
            if record is None:
                self._records = self._database.records()
                record = next(self._records)
            self._next += 1
            if self._next > number:
                return record
