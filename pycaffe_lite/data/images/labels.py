"""Decodes label images, whose values are numbers and not shades, into height x width x 1."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from pycaffe_lite.data.images import netpbm, pictures
from pycaffe_lite.errors import require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.ir.memory import Array

ADVICE = "save each pixel's class in a grey or palette PNG"
# Pillow stretches grey of two or four bits to 255.
STRETCHES = {"L;2": 85, "L;4": 17}


def _raw_mode(picture: Any) -> str:
    """Pillow's name for the way that the file packs its pixels."""
    arguments = picture.tile[0][3] if picture.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _from_palette(picture: Any) -> Array:
    """The indices, unless the palette is grey: an optimiser has then renumbered a grey image."""
    indices = np.asarray(picture)
    palette = np.array(picture.getpalette() or [], np.uint8).reshape(-1, 3)
    greys = palette[:, 0]
    used = np.flatnonzero(np.bincount(indices.ravel()))
    if used[-1] >= len(palette) or (palette != greys[:, None]).any():
        return indices
    return np.asarray(greys[indices]) if len(set(greys[used])) == len(used) else indices


def _stored(picture: Any) -> Array:
    require(picture.format not in pictures.JPEG_FORMATS, f"JPEG changes a label's values: {ADVICE}")
    raw_mode = _raw_mode(picture)
    if picture.mode == "P":
        return _from_palette(picture)
    if picture.mode == "1":
        return np.asarray(picture.convert("L")).clip(0, 1)
    if picture.mode == "L":
        return np.asarray(np.asarray(picture) // STRETCHES.get(raw_mode[:3], 1))
    if picture.mode.startswith(("I", "F")):
        return np.asarray(picture)
    require(";16" not in raw_mode, f"a label of 16 bits must have one channel: {ADVICE}")
    return np.asarray(picture.convert("RGB"))


def read_classes(path: FilePath) -> Array:
    """As they are stored, at any depth."""
    with using(path) as source:
        content = pictures.read_encoded(source)
        if netpbm.SIGNATURE.match(content):
            values, _ = netpbm.stored_values(content)
        else:
            with pictures.opened(io.BytesIO(content)) as picture:
                values = pictures.upright(np.atleast_3d(_stored(picture)), picture)
        classes = values[..., :1]
        if classes.dtype.kind == "f":
            is_whole = np.isfinite(classes) & (classes == classes.round())
            require(is_whole.all(), "a class must be a whole number")
        if values.shape[2] > 1:
            require((values == classes).all(), f"it holds colours, and not classes: {ADVICE}")
        return classes


def read_edges(path: FilePath) -> Array:
    """uint8, in which 255 is a certain edge. A file may say that with 1, 255 or 65535."""
    with using(path) as source:
        content = pictures.read_encoded(source)
        edges = pictures.decode_as_opencv(content, False, str(source))
        if not edges.any() and _is_deep(content):  # its top 8 bits are empty
            edges = read_classes(path).clip(0, 255).astype(np.uint8)
    return edges * np.uint8(255) if edges.max() == 1 else edges


def _is_deep(content: bytes) -> bool:
    with pictures.opened(io.BytesIO(content)) as picture:
        return bool(picture.mode.startswith("I") or ";16" in _raw_mode(picture))
