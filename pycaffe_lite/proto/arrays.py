"""BlobProto and Datum to and from NumPy, in bulk."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto import wire
from pycaffe_lite.proto.caffe_pb2 import BlobProto, Datum

DATA, DIFF, DOUBLE_DATA, DOUBLE_DIFF, RAW_DATA = 5, 6, 8, 9, 12
SHAPE = 7
MAX_SHAPE_BYTES = 1024  # far more than 32 axes take
ITEM_TYPES = {DATA: "<f4", DIFF: "<f4", DOUBLE_DATA: "<f8", DOUBLE_DIFF: "<f8"}
RAW_TYPES = {BlobProto.DOUBLE: "<f8", BlobProto.FLOAT: "<f4", BlobProto.FLOAT16: "<f2"}


class StoredBlob(NamedTuple):
    """The arrays are flat. A legacy shape always has four axes (or C3D's five), whatever it was."""

    shape: Shape
    data: Array
    diff: Array | None = None
    is_legacy: bool = False

    def fits(self, shape: Shape) -> bool:
        padding = (1,) * (len(self.shape) - len(shape)) * self.is_legacy
        return self.shape == padding + shape

    def seen_as(self, shape: Shape) -> StoredBlob:
        """In that shape, if it has as many values."""
        is_possible = prod(shape) == prod(self.shape) == self.data.size
        return self._replace(shape=shape, is_legacy=False) if is_possible else self

    def values(self) -> Array:
        """The data in its shape."""
        return self.shaped(self.data)

    def shaped(self, flat: Array) -> Array:
        require(
            min(self.shape, default=0) >= 0 and len(self.shape) <= 32,
            f"a stored blob has the impossible shape {self.shape[:33]}",
        )
        require(
            flat.size == prod(self.shape),
            f"a stored blob of shape {self.shape} holds {flat.size} values",
        )
        return flat.reshape(self.shape)


def shape_of(message: BlobProto) -> StoredBlob:
    """The message's shape, with no values."""
    if any(message.HasField(name) for name in ("num", "channels", "height", "width")):
        legacy = message.num, message.channels, message.height, message.width
        return StoredBlob(legacy, np.empty(0, np.float32), is_legacy=True)
    return StoredBlob(tuple(message.shape.dim), np.empty(0, np.float32))


def _parse(encoded: bytes | memoryview) -> BlobProto:
    try:
        return BlobProto.FromString(bytes(encoded))
    except DecodeError:
        raise InvalidInputError("a stored blob is damaged") from None


def _items(payload: memoryview, item_type: str) -> Array:
    require(len(payload) % np.dtype(item_type).itemsize == 0, "a stored blob is damaged")
    return np.frombuffer(payload, item_type)


def _decode_volume(encoded: memoryview) -> StoredBlob:
    """The first C3D put a length after the channels, which moved each later field up by one."""
    sizes = [0] * 5
    data = _items(memoryview(b""), "<f4")
    for number, kind, payload in wire.fields(encoded):
        if kind == wire.VARINT and number <= len(sizes):
            sizes[number - 1] = wire.read_varint(payload, 0)[0]
        elif (number, kind) == (DATA + 1, wire.DELIMITED):
            data = _items(payload, "<f4")
    return StoredBlob(tuple(sizes), data, is_legacy=True)


def decode(encoded: memoryview) -> StoredBlob:
    """The arrays are views of `encoded`."""
    payloads: dict[int, memoryview] = {}
    header = bytearray()
    for number, kind, payload in wire.fields(encoded):
        require(
            number != SHAPE or len(payload) <= MAX_SHAPE_BYTES, "a stored blob has over 32 axes"
        )
        if (number, kind) == (DATA, wire.VARINT):
            return _decode_volume(encoded)
        if number in ITEM_TYPES and (kind != wire.DELIMITED or number in payloads):
            repacked = _parse(encoded)  # the values come one by one, or in several runs
            repacked.DiscardUnknownFields()
            return from_message(repacked)
        if kind == wire.DELIMITED and (number in ITEM_TYPES or number == RAW_DATA):
            payloads[number] = payload
        else:
            header += wire.field(number, kind, payload)
    message = _parse(bytes(header))
    found = {n: _items(payloads[n], kind) for n, kind in ITEM_TYPES.items() if payloads.get(n)}
    if payloads.get(RAW_DATA) and not found.keys() & {DATA, DOUBLE_DATA}:
        known = message.HasField("raw_data_type") and message.raw_data_type in RAW_TYPES
        require(known, "a blob's raw_data is not marked as FLOAT16, FLOAT or DOUBLE")
        found[DATA] = _items(payloads[RAW_DATA], RAW_TYPES[message.raw_data_type])
    empty = shape_of(message)
    return empty._replace(
        data=found.get(DOUBLE_DATA, found.get(DATA, empty.data)),
        diff=found.get(DOUBLE_DIFF, found.get(DIFF)),
    )


def encode(data: Array, diff: Array | None = None) -> wire.Chunks:
    """float64 keeps its precision; anything else is stored as float32."""
    header = BlobProto()
    if data.shape:  # Caffe leaves an empty shape out, and OpenCV cannot read one
        header.shape.dim.extend(data.shape)
    chunks: wire.Chunks = [header.SerializeToString()]
    numbers = (DOUBLE_DATA, DOUBLE_DIFF) if data.dtype == np.float64 else (DATA, DIFF)
    for number, values in zip(numbers, (data, diff), strict=True):
        if values is not None and values.size:
            flat = np.ascontiguousarray(values, ITEM_TYPES[number]).reshape(-1)
            chunks += wire.delimited(number, [flat.view(np.uint8).data])
    return chunks


def from_message(message: BlobProto) -> StoredBlob:
    return decode(memoryview(message.SerializeToString()))


def to_message(data: Array, diff: Array | None = None) -> BlobProto:
    chunks = encode(data, diff)
    require(wire.size_of(chunks) <= wire.MAX_MESSAGE_BYTES, "a BlobProto holds 2 GiB at most")
    return BlobProto.FromString(b"".join(chunks))


def datum_values(datum: Datum) -> Array:
    """Channels x height x width, of a Datum that is not encoded."""
    raw = datum.data
    flat = np.frombuffer(raw, np.uint8) if raw else np.array(datum.float_data, np.float32)
    return StoredBlob((datum.channels, datum.height, datum.width), flat).values()
