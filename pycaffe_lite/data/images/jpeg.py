"""JPEG as OpenCV reads it, decoded by Pillow straight into an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger

END_MARKER = b"\xff\xd9"
# What a file lacks is filled with grey, so a few bytes could ask for gigabytes.
MAX_PIXELS_ON_TRUST = 2**24
MAX_PIXELS_IN_A_BYTE = 2**9  # each block of 64 takes a bit, unless the coding is arithmetic


def _decode_into(pixels: Array, mode: str, content: bytes) -> Array:
    from PIL import Image

    size = pixels.shape[1], pixels.shape[0]
    target = Image.frombuffer(mode, size, pixels.data, "raw", mode, 0, 1)  # type: ignore[arg-type]
    target.frombytes(content, "jpeg", mode, "")
    is_still_shared = target.readonly
    return pixels if is_still_shared else np.atleast_3d(np.asarray(target))


def decode(header: Any, content: bytes, wants_grey: bool, name: str) -> Array:
    """Grey or RGB. libjpeg's own grey is the stored luma, not a mix of the colours."""
    width, height = header.size
    require(
        width * height <= max(MAX_PIXELS_ON_TRUST, MAX_PIXELS_IN_A_BYTE * len(content)),
        f"the picture claims {width} x {height} pixels, which {len(content):,} bytes cannot hold",
    )
    if header.mode == "CMYK":
        mode, channels = "CMYK", 4
    elif header.mode == "L" or wants_grey:
        mode, channels = "L", 1
    else:
        mode, channels = "RGBX", 4
    pixels = np.empty((height, width, channels), np.uint8)
    try:
        pixels = _decode_into(pixels, mode, content)
    except ValueError:
        pixels = _decode_into(pixels, mode, content + END_MARKER)
        logger.warning("%r: the JPEG ends early; what it lacks is filled in", name)
    if mode == "CMYK":  # stored inverted, as Adobe does
        white = pixels[..., 3:].astype(np.uint16)
        return np.asarray(white - ((255 - pixels[..., :3]) * white >> 8), np.uint8)
    return pixels[..., :3]
