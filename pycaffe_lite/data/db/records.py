"""Turns a database's records into images."""

from __future__ import annotations

from math import prod
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from pycaffe_lite.data.db.databases import Record
from pycaffe_lite.data.images import pictures
from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.caffe_pb2 import Datum, DatumLabels

M = TypeVar("M", bound=Message)


def origin_of(source: str, key: bytes) -> str:
    return f"{source}, record {key.decode(errors='replace')!r}"


def parsed(kind: type[M], content: bytes) -> M:
    try:
        return kind.FromString(content)
    except DecodeError:
        article = "an" if kind.__name__[0] in "AEIOU" else "a"
        raise InvalidInputError(f"this is not {article} {kind.__name__}") from None


def image_of(datum: Datum, color: bool | None, origin: str) -> Array:
    """As channels x height x width."""
    if datum.encoded:
        return pictures.decode_as_opencv(datum.data, color, origin).transpose(2, 0, 1)
    raw, shape = datum.data, (datum.channels, datum.height, datum.width)
    if min(shape) > 0 and len(raw) == prod(shape):  # the usual case, kept short
        return np.ndarray(shape, np.uint8, raw)
    image = arrays.datum_values(datum)
    require(image.size, "this Datum holds no image")
    return image


def decode(source: str, record: Record, color: bool | None = None) -> tuple[Array, int]:
    """The image and its label."""
    try:
        datum = parsed(Datum, record[1])
        origin = origin_of(source, record[0]) if datum.encoded else ""
        return image_of(datum, color, origin), datum.label
    except CaffeError as error:
        error.file = origin_of(source, record[0])
        raise


def labels_of(record: Record) -> list[int]:
    """All, where a Datum keeps only the last."""
    try:
        return list(DatumLabels.FromString(record[1]).label)
    except DecodeError:
        return []  # `decode` has the complaint
