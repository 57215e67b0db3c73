"""Reads nets, solvers and weights, in whichever of their forms a file has."""

from __future__ import annotations

import io
import os
from typing import BinaryIO, TypeVar

from google.protobuf.message import DecodeError, Message

from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, require
from pycaffe_lite.files import FilePath, naming
from pycaffe_lite.proto import arrays, recognise, strings, text, upgrade, weights
from pycaffe_lite.proto.caffe_pb2 import NetParameter, SolverParameter
from pycaffe_lite.proto.opening import opened, read_whole, size_of
from pycaffe_lite.proto.recognise import HEAD_BYTES, Kind

MAX_TEXT_BYTES = 64 * 2**20
MAX_BINARY_BYTES = 2**31

Weights = FilePath | bytearray | memoryview | io.IOBase | Message
M = TypeVar("M", bound=Message)


def _text_kind(message: Message) -> Kind:
    return Kind.SOLVER if isinstance(message, SolverParameter) else Kind.NET


def _refuse_other_than_text(head: bytes, wanted: Kind) -> None:
    """For a file that has failed as a prototxt; one that has not may hold any bytes."""
    given = recognise.kind_of(head)
    if given not in (wanted, Kind.TEXT):
        raise recognise.misplaced(given, wanted) from None


def _refuse_hdf5(file: BinaryIO, wanted: Kind) -> None:
    if size := size_of(file):
        if recognise.is_hdf5(file, size):
            raise recognise.misplaced(recognise.hdf5_kind(file), wanted)
        file.seek(0)


def parse_text(content: bytes, message: M, on_unknown: text.OnUnknown = text.refuse) -> M:
    recognise.refuse_impostors(content)
    try:
        require(len(content) <= MAX_TEXT_BYTES, f"a prototxt may hold {MAX_TEXT_BYTES >> 20} MiB")
        text.parse(content, message, on_unknown)
    except InvalidInputError:
        _refuse_other_than_text(content, _text_kind(message))
        raise
    return message


def read_text(path: FilePath, message: M, on_unknown: text.OnUnknown = text.refuse) -> M:
    with opened(path) as file:
        _refuse_hdf5(file, _text_kind(message))
        head = file.read(HEAD_BYTES)
        try:
            content = read_whole(file, MAX_TEXT_BYTES, "a prototxt", head)
        except InvalidInputError:
            _refuse_other_than_text(head, _text_kind(message))
            raise
        return parse_text(content, message, on_unknown)


def _read(source: FilePath | Message, message: M) -> M:
    if not isinstance(source, Message):
        return read_text(source, message)
    wanted, given = message.DESCRIPTOR.name, source.DESCRIPTOR.name
    if given != wanted:
        raise InvalidTypeError(f"expected a path or a {wanted}, not a {given}")
    strings.merge(source.SerializePartialToString(), message)  # it may be another caffe_pb2's
    return message


def read_net(source: FilePath | NetParameter) -> NetParameter:
    """A message of the caller's own, in the current form."""
    net = _read(source, NetParameter())
    with naming("" if isinstance(source, Message) else source):
        upgrade.upgrade_net(net)
    return net


def read_solver(source: FilePath | SolverParameter) -> SolverParameter:
    solver = _read(source, SolverParameter())
    with naming("" if isinstance(source, Message) else source):
        upgrade.upgrade_solver(solver)
    return solver


def _checked_head(file: BinaryIO, wanted: Kind, may_be_empty: bool = False) -> bytes:
    _refuse_hdf5(file, wanted)
    head = file.read(HEAD_BYTES)
    if not (may_be_empty and weights.is_blank(head)):
        recognise.require_binary(head, wanted)
    return head


def binary_content(path: FilePath, wanted: Kind) -> bytes:
    """A file of another kind, or too large, is refused before it is read."""
    with opened(path) as file:
        head = _checked_head(file, wanted)
        return read_whole(file, MAX_BINARY_BYTES, wanted.value, head)


def read_caffemodel(path: FilePath) -> NetParameter:
    """The whole message, where `read_weights` takes only names and blobs."""
    with naming(path):
        content, net = binary_content(path, Kind.WEIGHTS), NetParameter()
        weights.decode(content)  # for its checks
        try:
            strings.merge(content, net)
        except DecodeError:
            raise InvalidInputError("its layers have fields of another fork of Caffe") from None
    return net


def is_hdf5(path: FilePath) -> bool:
    with naming(path) as source:
        if not os.path.isfile(source):
            return False
        with opened(path) as file:
            return recognise.is_hdf5(file, size_of(file) or 0)


def holds_weights(path: FilePath) -> bool:
    """False for a pipe, which can be read only once."""
    with naming(path) as source:
        if not os.path.isfile(source):
            return False
        with opened(path) as file:
            if recognise.is_hdf5(file, size_of(file) or 0):
                return recognise.hdf5_kind(file) is Kind.HDF5_WEIGHTS
            file.seek(0)
            return recognise.kind_of(file.read(HEAD_BYTES)) is Kind.WEIGHTS


def content_in_memory(source: Weights) -> bytes | None:
    """None for a path. That may be bytes too, but has none of a caffemodel's control characters."""
    if isinstance(source, Message):
        return source.SerializePartialToString()
    if isinstance(source, (io.RawIOBase, io.BufferedIOBase)):
        return source.read()
    if isinstance(source, bytes):
        is_content = min(source[:HEAD_BYTES], default=0) < 32 and not os.path.exists(source)
        return source if is_content else None
    return bytes(source) if isinstance(source, (bytearray, memoryview)) else None


def read_weights(
    path: FilePath, expected_values: int = 0, may_be_empty: bool = False
) -> list[weights.StoredLayer]:
    """`expected_values` is how many the net has room for: HDF5 may expand to that much more."""
    if is_hdf5(path):
        from pycaffe_lite.proto import hdf5

        return hdf5.read(path, expected_values)
    with opened(path) as file:
        head = _checked_head(file, Kind.WEIGHTS, may_be_empty)
        size = size_of(file) or 0
        if len(head) < size < MAX_BINARY_BYTES and not weights.is_blank(head):
            return weights.read(file, size)
        content = read_whole(file, MAX_BINARY_BYTES, Kind.WEIGHTS.value, head)
        return weights.decode(content, may_be_empty)


def read_blob(path: FilePath) -> arrays.StoredBlob:
    """A .binaryproto, such as a mean image."""
    with naming(path):
        blob = arrays.decode(memoryview(binary_content(path, Kind.BLOB)))
        blob.values()
        return blob
