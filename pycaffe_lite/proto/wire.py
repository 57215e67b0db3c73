"""Protobuf's binary encoding, walked in place so that large arrays are never copied or boxed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import overload

from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.proto.file_parts import FilePart

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = 2**31 - 1
MAX_VARINT_BYTES = 10
MAX_FIELDS = 250_000  # of one message: each costs far more memory than its two bytes

Chunks = list[bytes | memoryview]
Encoded = memoryview | FilePart


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = shift = 0
    for position in range(at, min(at + MAX_VARINT_BYTES, len(data))):
        byte = data[position]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position + 1
        shift += 7
    raise InvalidInputError("the data is cut short or damaged: a number has no end")


def _header(data: memoryview, at: int, end: int) -> tuple[int, int, int, int]:
    """The number and wire type of the field at `at`, and the start and size of its payload."""
    tag = data[at]
    if tag < 0x80:  # most numbers take one byte
        at += 1
    else:
        tag, at = read_varint(data, at)
    number = tag >> 3
    kind = tag & 7
    if kind == DELIMITED:
        if at < end and (size := data[at]) < 0x80:
            at += 1
        else:
            size, at = read_varint(data, at)
    elif kind == VARINT:
        size = read_varint(data, at)[1] - at
    else:
        size = {FIXED64: 8, FIXED32: 4}.get(kind, -1)
    if size < 0 or not number:
        raise InvalidInputError("this is not a binary protobuf message, or it is damaged")
    return number, kind, at, size


def tags(head: memoryview) -> Iterator[tuple[int, int]]:
    """The number and wire type of each field that begins in the first bytes of a message."""
    at = 0
    while at < len(head):
        number, kind, at, size = _header(head, at, len(head))
        yield number, kind
        at += size


@overload
def fields(data: memoryview) -> Iterator[tuple[int, int, memoryview]]: ...
@overload
def fields(data: Encoded) -> Iterator[tuple[int, int, Encoded]]: ...
def fields(data: Encoded) -> Iterator[tuple[int, int, Encoded]]:
    """The number, wire type and payload of each field of one message."""
    at = 0
    end = len(data)
    for _ in range(MAX_FIELDS + 1):
        if at == end:
            return
        if isinstance(data, memoryview):
            number, kind, at, size = _header(data, at, end)
        else:
            head = data.peek(at, 2 * MAX_VARINT_BYTES)
            number, kind, length, size = _header(head, 0, len(head))
            at += length
        if size > end - at:
            missing = size - (end - at)
            raise InvalidInputError(
                f"the data is truncated: at least {missing:,} bytes are missing"
            )
        yield number, kind, data[at : at + size]
        at += size
    raise InvalidInputError(f"a message may hold {MAX_FIELDS:,} layers, blobs or other fields")


def varint(value: int) -> bytes:
    if value < 0x80:
        return value.to_bytes(1, "little")
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def size_of(chunks: Sequence[bytes | memoryview]) -> int:
    return sum(map(len, chunks))


def field(number: int, kind: int, payload: Encoded) -> bytes:
    """Encodes again what `fields` gave."""
    length = varint(len(payload)) if kind == DELIMITED else b""
    return varint(number << 3 | kind) + length + bytes(payload)


def delimited(number: int, payload: Chunks) -> Chunks:
    return [varint(number << 3 | DELIMITED) + varint(size_of(payload)), *payload]
