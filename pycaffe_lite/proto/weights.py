"""Caffemodels. Forks reuse field numbers, so only layers' names, types and blobs are read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError, located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import arrays, recognise, strings, wire
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter
from pycaffe_lite.proto.file_parts import FilePart, Reader, read_deferred

LAYER, V1_LAYER, V0_LAYER = 100, 2, 1
NET_NAME = 1
NAME_AND_BLOBS = {LAYER: (1, 7), V1_LAYER: (4, 6), V0_LAYER: (1, 50)}
TYPE, FORK = (LayerParameter.DESCRIPTOR.fields_by_name[name].number for name in ("type", "fork"))


class StoredLayer(NamedTuple):
    name: str
    blobs: dict[int, StoredBlob]  # by position; HDF5 leaves out the blobs that a layer borrows
    type: str = ""  # empty in the old syntax, whose forks number their types differently
    fork: str = ""  # only in files that this library wrote
    encoded: bytes | memoryview = b""  # perhaps without its blobs
    is_old: bool = False  # whether `encoded` is a V1LayerParameter


class LayerWeights(NamedTuple):
    """What is saved of a layer: the data of each blob, and perhaps its diff."""

    message: LayerParameter
    blobs: Sequence[tuple[Array, Array | None]]
    borrowed: Sequence[int] = ()


def _outline(encoded: wire.Encoded, version: int) -> tuple[StoredLayer, list[wire.Encoded]]:
    """The layer without its blobs, and those still encoded."""
    name_field, blobs_field = NAME_AND_BLOBS[version]
    is_in_memory = isinstance(encoded, memoryview)
    texts: dict[int, str] = {}
    blobs: list[wire.Encoded] = []
    settings = bytearray()  # all else, of a layer that is still in its file
    inner = None
    for number, kind, payload in wire.fields(encoded):
        if kind == wire.DELIMITED:
            if number == blobs_field:
                blobs.append(payload)
                continue
            if version == V1_LAYER and number == V0_LAYER:
                inner = inner or _outline(payload, V0_LAYER)
                payload = memoryview(inner[0].encoded)
            elif number == name_field or (version == LAYER and number in (TYPE, FORK)):
                texts[number] = names.from_bytes(bytes(payload))
        if not is_in_memory:
            settings += wire.field(number, kind, payload)
    layer = StoredLayer(
        name=inner[0].name if inner else texts.get(name_field, ""),
        blobs={},
        type=texts.get(TYPE, ""),
        fork=texts.get(FORK, ""),
        encoded=encoded if isinstance(encoded, memoryview) else bytes(settings),
        is_old=version != LAYER,
    )
    return layer, inner[1] if inner else blobs


def decode(content: bytes, may_be_empty: bool = False) -> list[StoredLayer]:
    """With `may_be_empty`, a placeholder that holds no layers is no error."""
    if may_be_empty and is_blank(content):
        return []
    recognise.require_binary(content, recognise.Kind.WEIGHTS)
    return _layers(memoryview(content))


def read(file: BinaryIO, size: int) -> list[StoredLayer]:
    """As `decode`, of a file that starts as a caffemodel does. Each array is read only once."""
    reader = Reader(file)
    layers = _layers(FilePart(reader, 0, size))
    read_deferred(file, reader.deferred)
    return layers


def _layers(encoded: wire.Encoded) -> list[StoredLayer]:
    require(len(encoded) <= wire.MAX_MESSAGE_BYTES, "a caffemodel may hold 2 GiB")
    found = []
    blob_count = 0
    for number, kind, payload in wire.fields(encoded):
        if kind == wire.DELIMITED and number in (LAYER, V1_LAYER):
            found.append(_outline(payload, number))
            blob_count += len(found[-1][1])
            if blob_count > wire.MAX_FIELDS:
                raise InvalidInputError(f"a caffemodel may hold {wire.MAX_FIELDS:,} blobs")
    require(found, "this is not a caffemodel: it holds no layers")
    for layer, blobs in found:
        with located(layer=layer.name):
            for index, blob in enumerate(blobs):
                layer.blobs[index] = arrays.decode(blob, as_weights=True)
    return [layer for layer, _ in found]


def is_blank(content: bytes) -> bool:
    """Whether this is an empty file, or a NetParameter with at most a name."""
    try:
        return all(number == NET_NAME for number, _, _ in wire.fields(memoryview(content)))
    except InvalidInputError:
        return content.isspace()


def encode(name: str, layers: Iterable[LayerWeights]) -> wire.Chunks:
    chunks: wire.Chunks = [strings.serialized(NetParameter(name=name))]
    for layer in layers:
        body: wire.Chunks = [strings.serialized(layer.message)]
        for data, diff in layer.blobs:
            body += wire.delimited(NAME_AND_BLOBS[LAYER][1], arrays.encode(data, diff))
        chunks += wire.delimited(LAYER, body)
    return chunks


def write(path: FilePath, chunks: wire.Chunks) -> None:
    with replacing(path) as partial:
        require(
            wire.size_of(chunks) <= wire.MAX_MESSAGE_BYTES,
            "protobuf files hold 2 GiB at most: use save_hdf5, or snapshot_format: HDF5",
        )
        with partial.open("wb") as file:
            file.writelines(chunks)
