"""Pillow 6's pixels, where today's differ, and its sizes of text."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}
LUMA_WEIGHTS = 19595, 38470, 7471  # ITU-R 601, in units of 2**-16


def resize(
    picture: Any, size: Any, resample: int = Image.Resampling.NEAREST, box: Any = None
) -> Any:
    """Across and then down. Each step rounds, and Pillow now chooses their order."""
    if resample == Image.Resampling.NEAREST or (tuple(size) == picture.size and not box):
        return picture.resize(size, resample, box)
    if mode := PREMULTIPLIED.get(picture.mode):
        return resize(picture.convert(mode), size, resample, box).convert(picture.mode)
    left, top, right, bottom = box or (0, 0, *picture.size)
    across = picture.resize((size[0], picture.height), resample, (left, 0, right, picture.height))
    return across.resize(size, resample, (0, top, size[0], bottom))


def convert(picture: Any, mode: Any = None, matrix: Any = None, *more: Any, **options: Any) -> Any:
    """Greys were rounded down."""
    converted = picture.convert(mode, matrix, *more, **options)
    if mode == "L" and picture.mode in ("RGB", "RGBA") and not matrix:
        greys = (np.asarray(picture)[..., :3] @ LUMA_WEIGHTS) >> 16
        converted.frombytes(greys.astype(np.uint8).tobytes())
    return converted


def thumbnail(picture: Any, size: Any, resample: int = Image.Resampling.BICUBIC) -> None:
    """Sizes were rounded down, and only a JPEG was reduced beforehand."""
    width, height = picture.size
    if width > size[0]:
        width, height = int(size[0]), max(height * size[0] // width, 1)
    if height > size[1]:
        width, height = max(width * size[1] // height, 1), int(size[1])
    fitted = int(width), int(height)
    if fitted != picture.size:
        picture.draft(None, fitted)
        vars(picture).update(vars(resize(picture, fitted, resample)), format=picture.format)


def restore_getsize(module: Any) -> None:
    def getsize(font: Any, text: str, *arguments: Any, **options: Any) -> Any:
        return font.getbbox(text, "", *arguments, **options)[2:]

    module.FreeTypeFont.getsize = module.ImageFont.getsize = getsize


def restore_textsize(module: Any) -> None:
    def textsize(draw: Any, text: str, font: Any = None, spacing: int = 4) -> Any:
        font = font or draw.getfont()
        lines = text.split("\n")
        if len(lines) == 1:
            return font.getbbox(text)[2:]
        width = max(font.getbbox(line)[2] for line in lines)
        return width, len(lines) * (font.getbbox("A")[3] + spacing) - spacing

    module.ImageDraw.textsize = module.ImageDraw.multiline_textsize = textsize
