"""Reads an LMDB without its library, which trusts every page and opens a file once a process.

No lock is taken, so a writer may reuse pages at any time. It never touches those of the two newest
snapshots, though. So records are read in short runs, each starting afresh from a key, and a run
counts only if its snapshot is still one of the two when the run ends.
"""

from __future__ import annotations

import bisect
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pycaffe_lite import system
from pycaffe_lite.data.db import lmdb_pages
from pycaffe_lite.data.db.lmdb_pages import BRANCH, LEAF, OVERFLOW, Page, Snapshot, damaged
from pycaffe_lite.errors import FileError, InvalidInputError, require

MAX_RUN_RECORDS = 256
MAX_RUN_BYTES = 2**17
MAX_VALUE_BYTES = 2**31 - 1  # protobuf's limit
SECONDS_TO_OUTRUN_A_WRITER = 30
Result = TypeVar("Result")


class _Overtaken(Exception):
    """A writer may have reused the pages that were being read."""


class LmdbReader:
    keys_lie_among_values = False

    def __init__(self, path: Path) -> None:
        require(not (path / "CURRENT").exists(), "this is a LevelDB: say `backend: LEVELDB`")
        file = path / "data.mdb" if path.is_dir() else path
        file.stat()
        require(file.is_file(), "this is not an LMDB database")
        self._file = system.SharedFile(file)
        self._layout = lmdb_pages.layout_of(self._file.read(0, 64))
        self._meta_size = self._layout.header.size + lmdb_pages.META.size
        first = lmdb_pages.snapshot_in(self._read(0, self._meta_size), self._layout)
        self._page_size = first.page_size
        self._metas = b"", b""
        self._checked: dict[int, Page] = {}  # the latest sound page at each depth
        self._unchecked: list[tuple[int, Page]] = []
        self._opened, self._last_key = self._steadily(lambda _: self._survey())
        self.count: int | None = self._opened.entries
        if self._file_size < (self._opened.last_page + 1) * self._page_size:
            # Pages that one transaction took and freed are counted, and never written. So only
            # a walk through the tree tells a sound file from one that was cut short.
            deque(self.records(None, values=False), maxlen=0)

    def records(self, after: bytes | None, values: bool = True) -> Iterator[tuple[bytes, bytes]]:
        most, is_over = 1, False

        def run(is_retry: bool) -> tuple[list[tuple[bytes, bytes]], bool]:
            return self._run(after, 1 if is_retry else most, values)

        while not is_over:
            found, is_over = self._steadily(run)
            yield from found
            if found:
                after = found[-1][0]
                most = min(2 * len(found), MAX_RUN_RECORDS)

    def check_count(self, count: int) -> None:
        if self._snapshot == self._opened and count != self.count:
            raise damaged(f"it should hold {self.count:,} records, and has {count:,}")

    def _read(self, start: int, size: int) -> bytes:
        content = self._file.read(start, size)
        require(len(content) == size, "the database is truncated")
        return content

    def _read_metas(self) -> tuple[bytes, bytes]:
        both = self._read(0, self._page_size + self._meta_size)
        return both[: self._meta_size], both[self._page_size :]

    def _steadily(self, read: Callable[[bool], Result]) -> Result:
        """Repeats `read`, telling it so, until no writer overtakes it."""
        deadline = time.monotonic() + SECONDS_TO_OUTRUN_A_WRITER
        is_retry = False
        while time.monotonic() < deadline:
            try:
                return self._attempt(read, is_retry)
            except _Overtaken:
                is_retry = True
        raise FileError("a writer keeps changing the database faster than a record can be read")

    def _attempt(self, read: Callable[[bool], Result], is_retry: bool) -> Result:
        metas = self._read_metas()
        self._unchecked = []
        try:
            self._take_newest(metas)
            result = read(is_retry)
            if self._read_metas()[self._slot] != metas[self._slot]:
                raise _Overtaken
            for depth, page in self._unchecked:  # last, to give a writer less time
                page.check(self._order)
                self._checked[depth] = page
        except (InvalidInputError, struct.error) as error:
            if self._read_metas() != metas:
                raise _Overtaken from None
            if isinstance(error, struct.error):
                raise damaged("a page points past its own end") from None
            raise
        return result

    def _take_newest(self, metas: tuple[bytes, bytes]) -> None:
        if metas == self._metas:
            return
        even, odd = (lmdb_pages.snapshot_in(meta, self._layout) for meta in metas)
        if abs(even.commit - odd.commit) > 1 or even.page_size != odd.page_size:
            raise damaged("its first two pages disagree")
        self._slot = int(odd.commit > even.commit)
        self._snapshot = (even, odd)[self._slot]
        self._order = self._snapshot.key_order()
        self._file_size = self._file.size()  # a commit writes its pages first
        self._metas = metas

    def _survey(self) -> tuple[Snapshot, bytes]:
        """The snapshot, and its last key."""
        snapshot = self._snapshot
        require(snapshot.entries and snapshot.depth, "the database is empty")
        require(
            not snapshot.flags & lmdb_pages.DUPLICATE_KEYS,
            "the database has several values to a key (dupsort), which cannot be read",
        )
        page = self._page(snapshot.root, 1)
        for depth in range(2, snapshot.depth + 1):
            page = self._page(page.child(page.count - 1), depth)
        return snapshot, page.key(page.count - 1)

    def _start_of(self, number: int) -> int:
        if not 2 <= number <= self._snapshot.last_page:
            raise damaged(f"it refers to page {number}, which it does not have")
        start = number * self._page_size
        if start >= self._file_size:
            raise InvalidInputError(f"the database is truncated: it ends before page {number}")
        return start

    def _page(self, number: int, depth: int) -> Page:
        content = self._read(self._start_of(number), self._page_size)
        known = self._checked.get(depth)
        kind = LEAF if depth == self._snapshot.depth else BRANCH
        if known and (known.number, known.kind, known.content) == (number, kind, content):
            return known
        page = Page(content, number, kind, self._layout)
        self._unchecked.append((depth, page))
        return page

    def _first_above(self, page: Page, after: bytes | None, start: int) -> int:
        if after is None:
            return start
        order, indices = self._order, range(page.count)
        return bisect.bisect(indices, order(after), start, key=lambda i: order(page.key(i)))

    def _leaves(
        self, number: int, depth: int, after: bytes | None, low: bytes | None, high: bytes | None
    ) -> Iterator[Page]:
        """From the leaf where `after` belongs. The parent page has set bounds to the keys here."""
        page, order = self._page(number, depth), self._order
        if page.kind == LEAF:
            is_too_low = low is not None and order(page.key(0)) < order(low)
            is_too_high = high is not None and order(page.key(page.count - 1)) >= order(high)
            if is_too_low or is_too_high:
                raise page.damaged()
            yield page
            return
        for index in range(self._first_above(page, after, 1) - 1, page.count):
            child_low = page.key(index) if index else low
            child_high = page.key(index + 1) if index + 1 < page.count else high
            yield from self._leaves(page.child(index), depth + 1, after, child_low, child_high)
            after = None

    def _run(
        self, after: bytes | None, most: int, values: bool
    ) -> tuple[list[tuple[bytes, bytes]], bool]:
        """Some records, and whether they were the last."""
        require(self._snapshot.depth, "the database has been emptied")
        found: list[tuple[bytes, bytes]] = []
        room = MAX_RUN_BYTES
        order, last = self._order, self._order(self._last_key)
        for leaf in self._leaves(self._snapshot.root, 1, after, None, None):
            for index in range(self._first_above(leaf, after, 0), leaf.count):
                key, flags, size, start = leaf.node(index)
                if order(key) > last:
                    return found, True
                if flags == lmdb_pages.IN_OVERFLOW:
                    (number,) = lmdb_pages.NUMBER.unpack_from(leaf.content, start)
                    end = self._start_of(number) + self._layout.header.size + size
                    require(end <= self._file_size, "the database is truncated")
                    value = self._overflow(number, size) if values else b""
                else:
                    value = leaf.content[start : start + size] if values else b""
                found.append((key, value))
                room -= len(value)
                if room <= 0 or len(found) == most:
                    return found, False
            after = None
        return found, True

    def _overflow(self, number: int, size: int) -> bytes:
        header, start = self._layout.header, self._start_of(number)
        own_number, kind, low_bits, high_bits = header.unpack(self._read(start, header.size))
        pages = high_bits << 16 | low_bits
        fits = header.size + size <= pages * self._page_size
        if (own_number, kind) != (number, OVERFLOW) or not fits:
            raise damaged(f"page {number} does not start a value of {size:,} bytes")
        self._start_of(number + pages - 1)
        require(size <= MAX_VALUE_BYTES, f"a record of {size:,} bytes is over the limit of 2 GiB")
        return self._read(start + header.size, size)
