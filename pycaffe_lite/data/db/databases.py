"""Reads LMDB and LevelDB databases in key order, round and round."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from pycaffe_lite.data.db.leveldb import LevelDbReader
from pycaffe_lite.data.db.lmdb import LmdbReader
from pycaffe_lite.errors import require
from pycaffe_lite.files import FilePath, using

Record = tuple[bytes, bytes]
MAX_BYTES_READ_TO_SKIP = 2**16  # a search by key costs about as much


class Reader(Protocol):
    count: int | None
    keys_lie_among_values: bool

    def records(self, after: bytes | None, values: bool = True) -> Iterator[Record]:
        """Those with a greater key, up to the key that was last when the database was opened."""

    def check_count(self, count: int) -> None:
        """Raises if a whole round cannot have had this many records."""


BACKENDS: dict[str, Callable[[Path], Reader]] = {"lmdb": LmdbReader, "leveldb": LevelDbReader}


class Database:
    """One thread at a time may use it. Any number may be open on one path."""

    def __init__(self, path: FilePath, backend: str) -> None:
        self.path = path
        with using(path) as folder:
            self.reader = BACKENDS[backend](folder)

    def records(self) -> Iterator[Record]:
        with using(self.path):
            count = 0
            for record in self.reader.records(None):
                count += 1
                yield record
            self.reader.check_count(count)


class Bookmark(NamedTuple):
    number: int
    key: bytes


class Cursor:
    """Record n of the database repeated for ever. Going forward is cheap."""

    def __init__(self, database: Database) -> None:
        self._path, self._reader = database.path, database.reader
        self._count = self._reader.count
        self._value_size = MAX_BYTES_READ_TO_SKIP
        self._rewind(0)

    def _rewind(self, number: int) -> None:
        self._next = number
        self._round_start: int | None = number
        self._previous_key: bytes | None = None
        self._records: Iterator[Record] | None = None

    def go_past(self, bookmark: Bookmark) -> None:
        """Unless the database no longer has that key."""
        with using(self._path):
            nearby = self._reader.records(bookmark.key[:-1], values=False)
            key = next((key for key, _ in nearby if key >= bookmark.key), None)
        if key == bookmark.key:
            self._rewind(bookmark.number + 1)
            self._previous_key, self._round_start = key, None

    def at(self, number: int) -> Record:
        try:
            if not 0 <= (number - self._next) * self._value_size < MAX_BYTES_READ_TO_SKIP:
                self._approach(number)
            while True:
                record = self._step()
                if self._next > number:
                    return record
        except Exception:
            self._records = None  # a generator that has raised would seem to have ended
            with using(self._path):
                raise

    def _step(self) -> Record:
        while True:
            if self._records is None:
                self._records = self._reader.records(self._previous_key)
            if record := next(self._records, None):
                self._next += 1
                self._previous_key = record[0]
                self._value_size = len(record[1]) + 1
                return record
            self._end_round()

    def _end_round(self) -> None:
        if self._round_start is not None:
            count = self._next - self._round_start
            self._reader.check_count(count)
            require(count, "the database has been emptied")
            self._count = count
        self._rewind(self._next)

    def _approach(self, number: int) -> None:
        """Passes over whole rounds by arithmetic, and over the rest by their keys alone."""
        if number < self._next:
            self._rewind(0)
        while (number - self._next) * self._value_size >= MAX_BYTES_READ_TO_SKIP:
            if self._count and number - self._next >= self._count:
                passed = (number - self._next) // self._count * self._count
                self._next += passed
                if self._round_start is not None:
                    self._round_start += passed
            self._records = None
            keys = self._reader.records(self._previous_key, values=False)
            for key, _ in itertools.islice(keys, min(number - self._next, sys.maxsize)):
                self._previous_key = key
                self._next += 1
            if self._next < number:
                self._end_round()
