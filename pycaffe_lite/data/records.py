"""Turns a database's records into images."""

from __future__ import annotations

from math import prod

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.data import pictures
from pycaffe_lite.data.databases import Record
from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.caffe_pb2 import Datum


def origin_of(source: str, key: bytes) -> str:
    return f"{source}, record {key.decode(errors='replace')!r}"


def decode(source: str, record: Record, color: bool | None = None) -> tuple[Array, int]:
    """The image as channels x height x width, and its label."""
    try:
        try:
            datum = Datum.FromString(record[1])
        except DecodeError:
            raise InvalidInputError("this is not a Datum") from None
        if datum.encoded:
            picture = pictures.decode_as_opencv(datum.data, color, origin_of(source, record[0]))
            return picture.transpose(2, 0, 1), datum.label
        raw, shape = datum.data, (datum.channels, datum.height, datum.width)
        if min(shape) > 0 and len(raw) == prod(shape):  # the usual case, kept short
            return np.ndarray(shape, np.uint8, raw), datum.label
        image = arrays.datum_values(datum)
        require(image.size, "this Datum holds no image")
        return image, datum.label
    except CaffeError as error:
        error.file = origin_of(source, record[0])
        raise
