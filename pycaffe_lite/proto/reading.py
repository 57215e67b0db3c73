"""Reads nets, solvers and weights, in whichever of their forms a file has."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import arrays, hdf5, recognise, text, upgrade, weights
from pycaffe_lite.proto.caffe_pb2 import NetParameter, SolverParameter

MAX_TEXT_BYTES = 64 * 2**20
MAX_BINARY_BYTES = 2**31

M = TypeVar("M", bound=Message)


def content_of(path: FilePath, limit: int) -> bytes:
    """The file's bytes, and one too many if it is over the limit."""
    with using(path) as source, source.open("rb") as file:
        size = source.stat().st_size  # 0 for a pipe
        return file.read(min(size, limit) + 1 if size else limit + 1)


def parse_text(content: bytes, message: M) -> M:
    recognise.refuse_impostors(content)
    require(
        recognise.is_text(content),
        "this is binary data, not a prototxt: are the model and the weights swapped?",
    )
    require(len(content) <= MAX_TEXT_BYTES, f"a prototxt may hold {MAX_TEXT_BYTES >> 20} MiB")
    try:
        text.parse(content.decode("utf-8-sig", "surrogateescape"), message)
    except InvalidInputError:
        if isinstance(message, NetParameter) and recognise.is_solver(content):
            raise InvalidInputError("this is a solver, not a net: give the file it names") from None
        if isinstance(message, SolverParameter) and recognise.is_net(content):
            raise InvalidInputError("this is a net, not a solver") from None
        raise
    return message


def _read(source: FilePath | Message, message: M) -> M:
    if not isinstance(source, Message):
        with using(source):
            return parse_text(content_of(source, MAX_TEXT_BYTES), message)
    wanted, given = message.DESCRIPTOR.name, source.DESCRIPTOR.name
    if given != wanted:
        raise InvalidTypeError(f"expected a path or a {wanted}, not a {given}")
    message.MergeFromString(source.SerializePartialToString())  # it may be another caffe_pb2's
    return message


def read_net(source: FilePath | NetParameter) -> NetParameter:
    """A message of the caller's own, in the current form."""
    net = _read(source, NetParameter())
    with using("" if isinstance(source, Message) else source):
        upgrade.upgrade_net(net)
    return net


def read_solver(source: FilePath | SolverParameter) -> SolverParameter:
    solver = _read(source, SolverParameter())
    with using("" if isinstance(source, Message) else source):
        upgrade.upgrade_solver(solver)
    return solver


def read_binary(path: FilePath, message: M) -> M:
    with using(path):
        content = content_of(path, MAX_BINARY_BYTES)
        recognise.refuse_impostors(content)
        try:
            message.MergeFromString(content)
        except DecodeError:
            kind = message.DESCRIPTOR.name
            raise InvalidInputError(f"this is not a binary {kind}, or it is truncated") from None
    return message


def is_hdf5(path: FilePath) -> bool:
    with using(path) as source:
        size = len(recognise.HDF5_SIGNATURE)
        return source.is_file() and content_of(path, size).startswith(recognise.HDF5_SIGNATURE)


def read_weights(path: FilePath) -> list[weights.StoredLayer]:
    if is_hdf5(path):
        return hdf5.read(path)
    with using(path):
        return weights.decode(content_of(path, MAX_BINARY_BYTES))


def read_blob(path: FilePath) -> arrays.StoredBlob:
    """A .binaryproto, such as a mean image."""
    with using(path):
        content = content_of(path, MAX_BINARY_BYTES)
        recognise.refuse_impostors(content)
        blob = arrays.decode(memoryview(content))
        blob.values()
        return blob
