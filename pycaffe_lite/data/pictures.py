"""Decodes pictures of any mode into height x width x channels."""

from __future__ import annotations

import io
from typing import IO, Any

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.files import FilePath, using

GREY_MODES = "1", "L", "LA", "La"
GREY_WEIGHTS = np.array([9797, 19234, 3737])  # 0.299, 0.587 and 0.114 of 2**15


def decode(source: IO[bytes], upright: bool = False) -> Array:
    """One channel if grey, else RGB; no alpha. uint8, or uint16 or float32 for deep grey."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(source) as picture:
            if upright:
                ImageOps.exif_transpose(picture, in_place=True)
            if picture.mode.startswith("I"):
                return np.array(picture).clip(0, 2**16 - 1).astype(np.uint16)[..., None]
            if picture.mode == "F":
                return np.array(picture)[..., None]
            plain: Any = picture.convert("RGBA") if picture.mode == "P" else picture
            return np.atleast_3d(
                np.array(plain.convert("L" if picture.mode in GREY_MODES else "RGB"))
            )
    except UnidentifiedImageError:
        raise InvalidInputError("this is not a picture in a known format") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidInputError(f"the picture cannot be decoded: {error}") from None


def read(path: FilePath) -> Array:
    with using(path) as source, source.open("rb") as file:
        return decode(file)


def decode_as_opencv(content: bytes, color: bool | None) -> Array:
    """uint8, in BGR order or grey. With `color` None, the picture keeps its own kind."""
    picture = decode(io.BytesIO(content), upright=color is not None)
    require(picture.dtype.kind == "u", "its pixels are floats, whose range is not known")
    if picture.dtype == np.uint16:
        picture = (picture >> 8).astype(np.uint8)
    if picture.shape[2] == 1:
        return picture.repeat(3, axis=2) if color else picture
    if color is not False:
        return picture[..., ::-1]
    # libpng, which OpenCV leaves this to, rounds down.
    rounding = 0 if content.startswith(b"\x89PNG") else 2**14
    return np.asarray((picture @ GREY_WEIGHTS + rounding) >> 15, np.uint8)[..., None]


def read_as_opencv(path: FilePath, color: bool) -> Array:
    with using(path) as source:
        return decode_as_opencv(source.read_bytes(), color)
