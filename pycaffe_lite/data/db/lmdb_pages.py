"""LMDB's file format, as 64-bit machines write it.

The file is a row of pages. The first two each describe a snapshot, and commits overwrite them in
turn. A snapshot is a B+ tree. A branch or leaf page has a header, the offsets of its nodes in key
order, a gap, and then the nodes, packed up to the page's end. A node has a header, a key, and in a
leaf the value. A large value lies in a run of overflow pages, and its node says where.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from pycaffe_lite.errors import InvalidInputError

BRANCH, LEAF, OVERFLOW = 1, 2, 4  # kinds of page
IN_OVERFLOW, NAMES_A_TREE = 1, 2  # flags of a leaf's node
REVERSE_KEYS, DUPLICATE_KEYS, INTEGER_KEYS = 2, 4, 8  # flags of a tree
MAGIC = struct.pack("=I", 0xBEEFC0DE)
NUMBER = struct.Struct("=Q")
NODE = struct.Struct("=IHH")  # the value's size, flags, the key's size
META = struct.Struct("=4sI16xI44x4xHH24xQQQQ")  # the signature, and then Snapshot's fields
MAX_DEPTH = 32


class Layout(NamedTuple):
    """What differs between LMDB 0.9 and 1.0."""

    version: int
    header: struct.Struct  # the page's number, its kind, and the two ends of its gap
    origin: int  # of offsets in a page
    key_padding: int  # 1 if a value starts at an even offset
    link_size: int  # of what a node holds in place of a large value


LAYOUTS = (
    Layout(1, struct.Struct("=Q2xHHH"), 0, 0, 8),
    Layout(3, struct.Struct("=Q10xHHH"), 24, 1, 24),
)


def damaged(cause: str) -> InvalidInputError:
    return InvalidInputError(f"the database is damaged: {cause}")


class Snapshot(NamedTuple):
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    commit: int

    def key_order(self) -> Callable[[bytes], Any]:
        if self.flags & REVERSE_KEYS:
            return lambda key: key[::-1]
        if self.flags & INTEGER_KEYS:
            return lambda key: int.from_bytes(key, "little")
        return bytes


def layout_of(head: bytes) -> Layout:
    for layout in LAYOUTS:
        if head.startswith(MAGIC, layout.header.size):
            return layout
    raise InvalidInputError("this is not an LMDB database, or its first page is damaged")


def snapshot_in(page: bytes, layout: Layout) -> Snapshot:
    magic, version, *fields = META.unpack_from(page, layout.header.size)
    if magic != MAGIC or version != layout.version:
        raise damaged("one of its first two pages lacks LMDB's signature")
    snapshot = Snapshot(*fields)
    if snapshot.page_size.bit_count() != 1 or not 2**8 <= snapshot.page_size <= 2**16:
        raise damaged(f"its pages cannot have {snapshot.page_size} bytes")
    if snapshot.depth > MAX_DEPTH:
        raise damaged(f"its tree cannot be {snapshot.depth} pages deep")
    return snapshot


class Page:
    """A branch or a leaf. Until it has passed `check`, its nodes may raise struct.error."""

    def __init__(self, content: bytes, number: int, kind: int, layout: Layout) -> None:
        self.content, self.number, self.kind, self._layout = content, number, kind, layout
        own_number, own_kind, gap_start, gap_end = layout.header.unpack_from(content)
        self._gap_end = gap_end + layout.origin
        self.count: int = (gap_start + layout.origin - layout.header.size) // 2
        if (own_number, own_kind) != (number, kind) or self.count < 1 or gap_start > gap_end:
            raise self.damaged()
        self._offsets = struct.unpack_from(f"={self.count}H", content, layout.header.size)

    def damaged(self) -> InvalidInputError:
        return damaged(f"page {self.number} does not hold what it should")

    def node(self, index: int) -> tuple[bytes, int, int, int]:
        """The key, the flags, the value's size, and where the value or the link to it starts."""
        start = self._offsets[index] + self._layout.origin
        size, flags, key_size = NODE.unpack_from(self.content, start)
        key_end = start + NODE.size + key_size
        key = self.content[start + NODE.size : key_end]
        return key, flags, size, key_end + (key_size & self._layout.key_padding)

    def key(self, index: int) -> bytes:
        return self.node(index)[0]

    def child(self, index: int) -> int:
        _, high_bits, low_bits, _ = self.node(index)
        return high_bits << 32 | low_bits

    def check(self, order: Callable[[bytes], Any]) -> None:
        """LMDB has no checksums. But nodes leave no holes, and their keys rise."""
        keys, spans = [], []
        for index, offset in enumerate(self._offsets):
            key, flags, size, end = self.node(index)
            if self.kind == LEAF:
                if flags not in (0, IN_OVERFLOW, NAMES_A_TREE):
                    raise self.damaged()
                end += self._layout.link_size if flags == IN_OVERFLOW else size
            if self.kind == LEAF or index:  # a branch's first key means nothing
                keys.append(order(key))
            spans.append((offset + self._layout.origin, end + (end & 1)))
        starts, ends = zip(*sorted(spans), strict=True)
        if (*starts, len(self.content)) != (self._gap_end, *ends):
            raise self.damaged()
        if any(earlier >= later for earlier, later in itertools.pairwise(keys)):
            raise self.damaged()
