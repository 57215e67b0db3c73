"""Binary messages whose strings are not all UTF-8. `names` says how such bytes are held."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from pycaffe_lite import names
from pycaffe_lite.proto import wire

_WITHOUT_STRINGS = "BlobProto", "BlobShape"


def _converted(
    encoded: memoryview, descriptor: Any, convert: Callable[[memoryview], bytes]
) -> wire.Chunks:
    chunks: wire.Chunks = []
    for number, kind, payload in wire.fields(encoded):
        field = descriptor.fields_by_number.get(number)
        if kind != wire.DELIMITED:
            chunks.append(wire.field(number, kind, payload))
        elif field and field.type == FieldDescriptor.TYPE_STRING:
            chunks += wire.delimited(number, [convert(payload)])
        elif field and field.message_type and field.message_type.name not in _WITHOUT_STRINGS:
            chunks += wire.delimited(number, _converted(payload, field.message_type, convert))
        else:
            chunks += wire.delimited(number, [payload])
    return chunks


def merge(encoded: bytes, message: Message) -> None:
    chunks = _converted(
        memoryview(encoded), message.DESCRIPTOR, lambda raw: names.from_bytes(raw).encode()
    )
    message.MergeFromString(b"".join(chunks))


def serialized(message: Message) -> bytes:
    """With each string's bytes as its file had them."""
    encoded = message.SerializePartialToString()
    if b"\xf4" not in encoded:  # how each character that stands for a byte begins
        return encoded
    chunks = _converted(
        memoryview(encoded), message.DESCRIPTOR, lambda raw: names.to_bytes(names.from_bytes(raw))
    )
    return b"".join(chunks)
