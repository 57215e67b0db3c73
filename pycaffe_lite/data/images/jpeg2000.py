"""Finds the depth of a JPEG 2000 picture, which Pillow does not tell."""

from __future__ import annotations

import os
import struct
from typing import IO

CODESTREAM_START = b"\xff\x4f\xff\x51"
CODESTREAM_BOX = b"jp2c"
BYTES_BEFORE_COMPONENTS = 40


def _seek_codestream(file: IO[bytes]) -> None:
    """The file is a bare codestream, or a row of boxes of which one holds that."""
    start = file.seek(0)
    if file.read(len(CODESTREAM_START)) == CODESTREAM_START:
        file.seek(0)
        return
    while True:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:
            (size,) = struct.unpack(">Q", file.read(8))
        if kind == CODESTREAM_BOX:
            return
        if size < 8:
            raise ValueError("it has no codestream")
        start += size


def most_bits(file: IO[bytes]) -> int:
    """Of any one channel."""
    _seek_codestream(file)
    file.seek(BYTES_BEFORE_COMPONENTS, os.SEEK_CUR)
    (count,) = struct.unpack(">H", file.read(2))
    depths = file.read(3 * count)[::3]
    return max(depth & 0x7F for depth in depths) + 1
