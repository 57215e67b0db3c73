"""A command's output replaces only a file of its own kind, and never one of its inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from pathlib import Path

from pycaffe_lite.errors import FileError, InvalidInputError
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import recognise, wire
from pycaffe_lite.proto.recognise import Kind


class Product(Enum):
    """What commands write besides Caffe's own files, which `Kind` lists."""

    ARRAY = "a .npy array"
    ARRAYS = "a .npz archive"
    CLASSES = "a list of top classes"
    ONNX = "an ONNX model"
    PICTURE = "a picture"


_SIGNATURES = {
    Product.ARRAY: rb"\x93NUMPY",
    Product.ARRAYS: rb"(?s)PK\x03\x04.{26}[^\0]*\.npy",
    Product.CLASSES: rb".+\n[ \d]{5,}\d  (-?\d+\.\d{6}|nan|-?inf)\s",
    Product.PICTURE: rb"%PDF|digraph |(<[?!][^>]*>\s*)*<svg",
}
_ONNX_TAGS = {(1, wire.VARINT), (7, wire.DELIMITED)}  # the format's version, and the graph
_BLOB_CHANNELS = 2, wire.VARINT


def require_replaceable(path: FilePath, kind: Kind | Product, inputs: Iterable[str] = ()) -> None:
    """Call this before the work. An empty file, a pipe and a device hold nothing to lose."""
    with using(path) as target:
        if not (target.is_file() and target.stat().st_size):
            return
        if any(os.path.exists(each) and target.samefile(each) for each in inputs):
            raise FileError("the output would replace this input: choose another name")
        found = _kind_of(target)
        if found is not kind:
            raise FileError(
                f"this file is {found.value}, and would be replaced by {kind.value}: "
                "choose another name, or remove it"
            )


def _kind_of(path: Path) -> Kind | Product:
    with path.open("rb") as file:
        head = file.read(recognise.HEAD_BYTES)
    for product, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return product
    if _is_onnx(head):
        return Product.ONNX
    kind = recognise.kind_of(head)
    return Product.PICTURE if kind in (Kind.BINARY, Kind.TEXT) and _is_picture(path) else kind


def _is_onnx(head: bytes) -> bool:
    tags: set[tuple[int, int]] = set()
    with suppress(InvalidInputError):
        tags.update(wire.tags(memoryview(head)))
    return tags >= _ONNX_TAGS and _BLOB_CHANNELS not in tags


def _is_picture(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
