"""Decodes pictures into height x width x channels: as scikit-image does, or as OpenCV does."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from pycaffe_lite.data.images import grey, jpeg, jpeg2000, netpbm
from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto.opening import seekable

GREY_MODES = "1", "L", "LA", "La"
JPEG_FORMATS = "JPEG", "MPO"
MAX_BYTES_UNSEEN = 2**26  # a larger file must look like a picture before it is read
ORIENTATION_TAG = 274
UPRIGHT = 1
EXTRA_SAMPLES_TAG = 338
UNASSOCIATED_ALPHA = (2,)  # by which libtiff multiplies the colours
# OpenCV widens five or six bits with zeros, where Pillow scales them.
BMP_COLOUR_BITS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}
SRGB_GAMMA = 0.45455
# EXIF's orientations: whether to transpose, and then the steps down and across.
TURNS = {
    UPRIGHT: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@contextmanager
def opened(source: IO[bytes]) -> Iterator[Any]:
    """Pillow reads only the header here, and refuses a picture of over 179 million pixels."""
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(source) as picture:
            require(picture.format != "EPS", "this is PostScript, a program and not a picture")
            if picture.format == "JPEG2000" and not picture.mode.startswith("I"):
                # Pillow rounds deeper values to 8 bits, and turns the brightest to black.
                bits = jpeg2000.most_bits(source)
                require(bits <= 8, f"JPEG 2000 in colour may have 8 bits, not {bits}: save a PNG")
            yield picture
    except CaffeError:
        raise
    except UnidentifiedImageError:
        raise InvalidInputError("this is not a picture in a known format") from None
    except Exception as error:  # Pillow's many parsers raise nearly anything
        raise InvalidInputError(f"the picture cannot be decoded: {error}") from None


def _values(picture: Any, alpha: bool = False) -> Array:
    """One channel if grey, else RGB; or RGBA. uint8, or uint16 or float32 for deep grey."""
    if picture.mode.startswith("I"):
        return np.asarray(picture).clip(0, 2**16 - 1).astype(np.uint16)[..., None]
    if picture.mode == "F":
        return np.asarray(picture)[..., None]
    if alpha or picture.mode in ("P", "RGBA"):
        rgba = np.asarray(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
        return rgba if alpha else rgba[..., :3]
    mode = "L" if picture.mode in GREY_MODES else "RGB"
    return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


def decode(source: IO[bytes]) -> Array:
    """As stored, without alpha."""
    with opened(source) as picture:
        return _values(picture)


def read(path: FilePath) -> Array:
    with seekable(path, "a picture") as file:
        return decode(file)


def read_encoded(path: Path) -> bytes:
    with seekable(path, "a picture") as file:
        if file.seek(0, os.SEEK_END) > MAX_BYTES_UNSEEN:
            with opened(file):
                pass
        file.seek(0)
        return file.read()


def _exif_orientation(picture: Any) -> int:
    """`picture.getexif()` would also look in XMP, which OpenCV ignores."""
    from PIL import Image

    if not picture.info.get("exif"):
        return UPRIGHT
    tags = Image.Exif()
    with suppress(SyntaxError, struct.error):  # the pixels may be sound all the same
        tags.load(picture.info["exif"])
    found = tags.get(ORIENTATION_TAG)
    return int(found) if found in TURNS else UPRIGHT


def orientation_of(content: bytes) -> int:
    """The key of TURNS by which `decode_as_opencv` turns this picture."""
    if netpbm.SIGNATURE.match(content):
        return UPRIGHT
    with opened(io.BytesIO(content)) as picture:
        if picture.format == "TIFF":
            found = picture.tag_v2.get(ORIENTATION_TAG)
            return int(found) if found in TURNS else UPRIGHT
        if picture.format == "PNG":
            picture.load()  # its EXIF may follow the pixels
        return _exif_orientation(picture)


def upright(pixels: Array, picture: Any) -> Array:
    transposes, down, across = TURNS[_exif_orientation(picture)]
    return (pixels.swapaxes(0, 1) if transposes else pixels)[::down, ::across]


def _has_alpha(picture: Any) -> bool:
    if picture.mode in ("P", "RGB"):
        return "transparency" in picture.info
    return bool(picture.mode == "RGBA" or (picture.mode == "LA" and picture.format != "TIFF"))


def _as_bytes(picture: Any, keeps_alpha: bool) -> Array:
    """Grey, RGB or RGBA."""
    if picture.format == "TIFF":
        picture.info.pop("xmp", None)  # Pillow turns a TIFF as it loads it
        is_multiplied = picture.tag_v2.get(EXTRA_SAMPLES_TAG) == UNASSOCIATED_ALPHA
    if picture.format == "BMP" and (bits := BMP_COLOUR_BITS.get(picture.tile[0][3][0])):
        return np.asarray(np.asarray(picture) & bits, np.uint8)
    if picture.format == "TIFF" and picture.mode == "RGBA" and is_multiplied:
        pixels = np.array(picture)
        pixels[..., :3] = (pixels[..., :3] * pixels[..., 3:].astype(np.uint16) + 127) // 255
        return pixels if keeps_alpha else pixels[..., :3]
    if picture.mode == "CMYK":
        white: Array = 255 - np.asarray(picture)
        white[..., :3] = white[..., :3] * white[..., 3:].astype(np.uint16) // 255
        white[..., 3] = 255
        return white if keeps_alpha else white[..., :3]
    pixels = _values(picture, keeps_alpha and _has_alpha(picture))
    require(pixels.dtype.kind == "u", "its pixels are floats, whose range is not known")
    return (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels


def _greyed(pixels: Array, picture: Any) -> Array:
    if picture.format == "PNG":
        gamma = SRGB_GAMMA if "srgb" in picture.info else picture.info.get("gamma")
        return grey.as_libpng(pixels, gamma)
    is_by_codec = picture.format in (*JPEG_FORMATS, "BMP", "TIFF", "SUN")
    return grey.weighted(pixels, grey.CODEC_WEIGHTS if is_by_codec else grey.CVTCOLOR_WEIGHTS)


def _decoded(content: bytes, color: bool | None, name: str) -> Array:
    """Grey if `color` is False. Else grey, RGB or RGBA."""
    if netpbm.SIGNATURE.match(content):
        pixels = netpbm.decode(content)
        needs_greying = color is False and pixels.shape[2] > 1
        return grey.weighted(pixels, grey.CODEC_WEIGHTS) if needs_greying else pixels
    with opened(io.BytesIO(content)) as picture:
        if picture.format in JPEG_FORMATS:
            pixels = jpeg.decode(picture, content, color is False, name)
        else:
            pixels = _as_bytes(picture, keeps_alpha=color is None)
        if color is False and pixels.shape[2] > 1:
            pixels = _greyed(pixels, picture)
        return pixels if color is None else upright(pixels, picture)


def decode_as_opencv(content: bytes, color: bool | None, name: str = "") -> Array:
    """uint8, in BGR order or grey. With `color` None, as stored: with any alpha, and not turned."""
    pixels = _decoded(content, color, name)
    if pixels.shape[2] == 4:
        return pixels[..., [2, 1, 0, 3]]
    if pixels.shape[2] == 1 and color:
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return pixels[..., ::-1]


def read_as_opencv(path: FilePath, color: bool) -> Array:
    with using(path) as source:
        return decode_as_opencv(read_encoded(source), color, os.fsdecode(path))


def encode(picture: Array, kind: str, quality: int = 95) -> bytes:
    """Of BGR or grey bytes. `kind` is Pillow's name for the format."""
    from PIL import Image

    rgb = picture[..., 0] if picture.shape[2] == 1 else picture[..., ::-1]
    Image.fromarray(rgb).save(content := io.BytesIO(), kind, quality=quality)
    return content.getvalue()
