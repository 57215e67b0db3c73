"""Tells what a file is from its first bytes, to explain why it is not what was asked for."""

from __future__ import annotations

import codecs
import io
from contextlib import suppress
from enum import Enum
from typing import BinaryIO

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.proto import wire
from pycaffe_lite.proto._prototxt import Tokens
from pycaffe_lite.proto.caffe_pb2 import NetParameter, SolverParameter
from pycaffe_lite.proto.wire import DELIMITED, FIXED32, FIXED64, VARINT


class Kind(Enum):
    NET = "a net's prototxt"
    SOLVER = "a solver's prototxt"
    TEXT = "text"
    WEIGHTS = "a caffemodel"
    STATE = "a solver state"
    BLOB = "a binaryproto (one blob, such as a mean image)"
    HDF5_WEIGHTS = "a caffemodel of HDF5 weights"
    HDF5_STATE = "a solver state in HDF5"
    HDF5 = "an HDF5 file"
    BINARY = "binary data"


HEAD_BYTES = 2**16
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_WORDS_LOOKED_AT = 2000
_CONTROL_BYTES = frozenset(range(32)) - frozenset(b"\t\n\v\f\r\x1b")
_HTML_STARTS = b"<!doctype", b"<html", b"<head", b"<?xml"
_IMPOSTORS = {  # by how they start
    (b"version https://git-lfs",): "this is a Git LFS pointer, not the file: run `git lfs pull`",
    (b"PK\x03\x04", b"\x1f\x8b"): "this is a compressed archive: unpack it first",
    (b"\xff\xfe", b"\xfe\xff"): "this is UTF-16 text: save it as UTF-8",
    (b"\x93NUMPY",): "this is a NumPy array: caffe.io.array_to_blobproto converts one",
    (b"\x89PNG\r\n", b"\xff\xd8\xff"): "this is a picture",
}
_SWAPPED = ": are the model and the weights swapped?"
_ADVICE = {  # by what was given, and what was wanted
    (Kind.WEIGHTS, Kind.NET): _SWAPPED,
    (Kind.HDF5_WEIGHTS, Kind.NET): _SWAPPED,
    (Kind.BINARY, Kind.NET): _SWAPPED,
    (Kind.NET, Kind.WEIGHTS): _SWAPPED,
    (Kind.TEXT, Kind.WEIGHTS): _SWAPPED,
    (Kind.WEIGHTS, Kind.STATE): ": give it as weights",
    (Kind.HDF5_WEIGHTS, Kind.STATE): ": give it as weights",
    (Kind.STATE, Kind.WEIGHTS): ": resume from it, or give the weights that were saved with it",
    (Kind.HDF5_WEIGHTS, Kind.WEIGHTS): ": HDF5 is read only from a file on disk",
    (Kind.HDF5_STATE, Kind.STATE): ": HDF5 is read only from a file on disk",
}

# Field numbers with their wire types, by which the binary formats differ.
_LAYER, _V1_LAYER = (100, DELIMITED), (2, DELIMITED)
_ITERATION, _LEARNED_NET, _HISTORY = (1, VARINT), (2, DELIMITED), (3, DELIMITED)
_BLOB_SIZES = {(number, VARINT) for number in (1, 2, 3, 4, 10)}
_BLOB_ARRAYS = {(number, DELIMITED) for number in (5, 6, 7, 8, 9, 12)}
_BLOB_ARRAYS |= {(5, FIXED32), (6, FIXED32), (8, FIXED64), (9, FIXED64)}


def _has_control_bytes(content: bytes) -> bool:
    return not _CONTROL_BYTES.isdisjoint(content[:4096])


def is_text(content: bytes) -> bool:
    return _prototxt_kind(content) is not None or not _has_control_bytes(content)


def _prototxt_kind(content: bytes) -> Kind | None:
    """By the outermost names among the first words."""
    tokens, depth = Tokens(content), 0
    names = set()
    for _ in range(_WORDS_LOOKED_AT):
        word = tokens.take()
        if not word or not (word[0].isprintable() and word[0].isascii()):
            break
        if depth == 0 and tokens.current in (":", "{", "<", "["):
            names.add(word)
        depth += (word in ("{", "<")) - (word in ("}", ">"))
    of_net = len(names.intersection(NetParameter.DESCRIPTOR.fields_by_name))
    of_solver = len(names.intersection(SolverParameter.DESCRIPTOR.fields_by_name))
    if of_solver > of_net:
        return Kind.SOLVER
    return Kind.NET if of_net else None


def _binary_kind(head: bytes) -> Kind | None:
    tags = set()
    with suppress(InvalidInputError):
        for tag in wire.tags(memoryview(head)[:HEAD_BYTES]):
            tags.add(tag)
            if tag == _LAYER:
                return Kind.WEIGHTS
            if _ITERATION in tags and tag in (_LEARNED_NET, _HISTORY):
                return Kind.STATE
            if tag == _V1_LAYER:
                return Kind.WEIGHTS
        if tags & _BLOB_ARRAYS and tags <= _BLOB_SIZES | _BLOB_ARRAYS:
            return Kind.BLOB
    return None


def is_hdf5(file: BinaryIO, size: int) -> bool:
    """The signature may follow a block of the user's, of 512 bytes or a larger power of two."""
    offset = 0
    while offset < size:
        file.seek(offset)
        if file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            return True
        offset = 2 * offset or 512
    return False


def hdf5_kind(file: BinaryIO) -> Kind:
    import h5py

    with suppress(OSError, KeyError, RuntimeError, ValueError), h5py.File(file, "r") as root:
        if "current_step" in list(root):
            return Kind.HDF5_STATE
        is_here = isinstance(root.get("data", getlink=True), h5py.HardLink)
        if is_here and root.get("data", getclass=True) is h5py.Group:
            return Kind.HDF5_WEIGHTS
    return Kind.HDF5


def kind_of(head: bytes) -> Kind:
    if head.startswith(HDF5_SIGNATURE):
        return hdf5_kind(io.BytesIO(head))
    if kind := _prototxt_kind(head):
        return kind
    if not _has_control_bytes(head):
        return Kind.TEXT
    return _binary_kind(head) or Kind.BINARY


def misplaced(given: Kind, wanted: Kind) -> InvalidInputError:
    if (given, wanted) == (Kind.SOLVER, Kind.NET):
        return InvalidInputError("this is a solver, not a net: give the file it names")
    if (given, wanted) == (Kind.NET, Kind.SOLVER):
        return InvalidInputError("this is a net, not a solver")
    advice = _ADVICE.get((given, wanted), "")
    return InvalidInputError(f"this is {given.value}, not {wanted.value}{advice}")


def require_binary(head: bytes, wanted: Kind) -> None:
    """Refuses a file whose first bytes show that it is something else."""
    refuse_impostors(head)
    given = kind_of(head)
    if given is Kind.TEXT:  # a small binary file may happen to hold no control character
        given = _binary_kind(head) or given
    if given not in (wanted, Kind.BINARY):
        raise misplaced(given, wanted)
    # A short file is left to its reader, which can say better what is wrong with it.
    if given is Kind.BINARY and len(head) >= HEAD_BYTES:
        first_tag = divmod(head[0], 8)
        require(
            wanted is Kind.BLOB and first_tag in _BLOB_SIZES | _BLOB_ARRAYS,
            f"this is not {wanted.value}, or its start is damaged",
        )


def refuse_impostors(content: bytes) -> None:
    require(content and not content.isspace(), "the file is empty")
    words = content[:HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    require(not words.startswith(_HTML_STARTS), "this is an HTML page, not the raw file")
    for starts, complaint in _IMPOSTORS.items():
        require(not content.startswith(starts), complaint)
