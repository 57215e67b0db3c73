"""PGM and PPM as OpenCV reads them. Pillow would stretch values to the full range."""

from __future__ import annotations

import re

import numpy as np

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir.memory import Array

SIGNATURE = re.compile(rb"P[2356]\s")
_NUMBER = rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})"
_HEADER = re.compile(rb"P(\d)" + 3 * _NUMBER + rb"\D")
LONGEST_HEADER = 2**16


def decode(content: bytes) -> Array:
    """uint8, grey or RGB."""
    values, maximum = stored_values(content)
    if maximum > 255:
        return (values >> 8).astype(np.uint8)
    is_text = content.startswith((b"P2", b"P3"))
    return (values * 255 // maximum).astype(np.uint8) if is_text else values


def stored_values(content: bytes) -> tuple[Array, int]:
    """Also the largest value that the header allows."""
    header = _HEADER.match(content, 0, LONGEST_HEADER)
    if not header:
        raise InvalidInputError("the picture's header is damaged")
    kind, width, height, maximum = map(int, header.groups())
    require(width and height and 0 < maximum < 2**16, "the picture's header is damaged")
    channels = 3 if kind in (3, 6) else 1
    count = height * width * channels
    complaint = f"the picture is truncated: it claims {width} x {height} pixels"
    if kind >= 5:
        dtype = np.dtype(">u2" if maximum > 255 else np.uint8)
        require(header.end() + count * dtype.itemsize <= len(content), complaint)
        values: Array = np.frombuffer(content, dtype, count, header.end())
        return values.reshape(height, width, channels), maximum
    require(2 * count <= len(content), complaint)
    text = re.sub(rb"#[^\r\n]*", b"", content[header.end() :])
    require(not re.search(rb"[^\d\s]", text), "the picture holds something other than numbers")
    values = np.fromstring(text, np.int64, sep=" ")[:count].clip(0, maximum)
    require(len(values) == count, complaint)
    return values.reshape(height, width, channels), maximum
