"""BlobProto and Datum to and from NumPy, in bulk."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir.memory import Array, DType, host_zeros
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto import wire
from pycaffe_lite.proto.caffe_pb2 import BlobProto, Datum

DATA, DIFF, DOUBLE_DATA, DOUBLE_DIFF, RAW_DATA = 5, 6, 8, 9, 12
SHAPE = 7
MAX_SHAPE_BYTES = 1024  # far more than 32 axes take
HALF, FLOAT, DOUBLE = map(np.dtype, ("<f2", "<f4", "<f8"))
ITEM_TYPES = {DATA: FLOAT, DIFF: FLOAT, DOUBLE_DATA: DOUBLE, DOUBLE_DIFF: DOUBLE}
RAW_TYPES = {BlobProto.DOUBLE: DOUBLE, BlobProto.FLOAT: FLOAT, BlobProto.FLOAT16: HALF}
LEGACY_SIZES: tuple[Any, ...] = "num", "channels", "height", "width"
NO_VALUES = np.empty(0, np.float32)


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
        if min(self.shape, default=0) < 0 or len(self.shape) > 32:
            raise InvalidInputError(f"a stored blob has the impossible shape {self.shape[:33]}")
        if flat.size != prod(self.shape):
            raise InvalidInputError(f"a stored blob of shape {self.shape} holds {flat.size} values")
        return flat.reshape(self.shape)


def shape_of(message: BlobProto) -> StoredBlob:
    """The message's shape, with no values."""
    if any(map(message.HasField, LEGACY_SIZES)):
        legacy = message.num, message.channels, message.height, message.width
        return StoredBlob(legacy, NO_VALUES, is_legacy=True)
    return StoredBlob(tuple(message.shape.dim[:]), NO_VALUES)


def _parse(encoded: bytes | wire.Encoded) -> BlobProto:
    try:
        return BlobProto.FromString(bytes(encoded))
    except DecodeError:
        raise InvalidInputError("a stored blob is damaged") from None


def _count(payload: wire.Encoded, dtype: DType) -> int:
    count, rest = divmod(len(payload), dtype.itemsize)
    require(not rest, "a stored blob is damaged")
    return count


def _items(payload: wire.Encoded, dtype: DType, as_weights: bool) -> Array:
    count = _count(payload, dtype)
    if isinstance(payload, memoryview) and not as_weights:
        return np.frombuffer(payload, dtype)
    if not count:
        return NO_VALUES
    items = host_zeros(count, dtype)
    target = items.view(np.uint8).data
    if isinstance(payload, memoryview):
        target[:] = payload
    else:
        payload.defer_reading(target)
    return items


def _decode_volume(encoded: wire.Encoded, as_weights: bool) -> StoredBlob:
    """The first C3D put a length after the channels, which moved each later field up by one."""
    sizes = [0] * 5
    data: wire.Encoded = memoryview(b"")
    for number, kind, payload in wire.fields(encoded):
        if kind == wire.VARINT and number <= len(sizes):
            sizes[number - 1] = wire.read_varint(memoryview(bytes(payload)), 0)[0]
        elif (number, kind) == (DATA + 1, wire.DELIMITED):
            data = payload
    return StoredBlob(tuple(sizes), _items(data, FLOAT, as_weights), is_legacy=True)


def decode(encoded: wire.Encoded, as_weights: bool = False) -> StoredBlob:
    """The arrays are views of `encoded`.

    As weights, the data have memory of their own, which a blob can adopt, and the diff is left out.
    """
    payloads: dict[int, wire.Encoded] = {}
    header: list[bytes] = []
    for number, kind, payload in wire.fields(encoded):
        if kind == wire.DELIMITED and number in ITEM_TYPES and number not in payloads:
            payloads[number] = payload
        elif kind == wire.VARINT and number == DATA:
            return _decode_volume(encoded, as_weights)
        elif number in ITEM_TYPES:
            repacked = _parse(encoded)  # the values come one by one, or in several runs
            repacked.DiscardUnknownFields()
            return decode(memoryview(repacked.SerializeToString()), as_weights)
        elif kind == wire.DELIMITED and number == RAW_DATA:
            payloads[number] = payload
        elif number == SHAPE and len(payload) > MAX_SHAPE_BYTES:
            raise InvalidInputError("a stored blob has over 32 axes")
        else:
            header.append(wire.field(number, kind, payload))
    message = _parse(b"".join(header))
    raw = payloads.pop(RAW_DATA, None)
    found: dict[int, Array] = {}
    for number, payload in payloads.items():
        is_wanted = not as_weights or number in (DATA, DOUBLE_DATA)
        if _count(payload, ITEM_TYPES[number]) and is_wanted:
            found[number] = _items(payload, ITEM_TYPES[number], as_weights)
    data = found.get(DOUBLE_DATA, found.get(DATA, NO_VALUES))
    if raw and data is NO_VALUES:
        known = message.HasField("raw_data_type") and message.raw_data_type in RAW_TYPES
        require(known, "a blob's raw_data is not marked as FLOAT16, FLOAT or DOUBLE")
        data = _items(raw, RAW_TYPES[message.raw_data_type], as_weights)
    shape, _, _, is_legacy = shape_of(message)
    return StoredBlob(shape, data, found.get(DOUBLE_DIFF, found.get(DIFF)), is_legacy)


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
