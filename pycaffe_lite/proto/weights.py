"""Caffemodels. Forks reuse field numbers, so only the layers' names and blobs are read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pycaffe_lite import names
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.proto import arrays, recognise, strings, wire
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter

LAYER, V1_LAYER, V0_LAYER = 100, 2, 1
NAME_AND_BLOBS = {LAYER: (1, 7), V1_LAYER: (4, 6), V0_LAYER: (1, 50)}


class StoredLayer(NamedTuple):
    name: str
    blobs: dict[int, StoredBlob]  # by position; HDF5 leaves out the blobs that a layer borrows


class LayerWeights(NamedTuple):
    """What is saved of a layer: the data of each blob, and perhaps its diff."""

    message: LayerParameter
    blobs: Sequence[tuple[Array, Array | None]]
    borrowed: Sequence[int] = ()


def _name_and_blobs(encoded: memoryview, version: int) -> tuple[str, list[memoryview]]:
    name_field, blobs_field = NAME_AND_BLOBS[version]
    name, blobs = "", []
    for number, kind, payload in wire.fields(encoded):
        if kind != wire.DELIMITED:
            continue
        if version == V1_LAYER and number == V0_LAYER:
            return _name_and_blobs(payload, V0_LAYER)
        if number == name_field:
            name = names.from_bytes(payload)
        elif number == blobs_field:
            blobs.append(payload)
    return name, blobs


def decode(content: bytes) -> list[StoredLayer]:
    recognise.require_binary(content, recognise.Kind.WEIGHTS)
    require(len(content) <= wire.MAX_MESSAGE_BYTES, "a caffemodel may hold 2 GiB")
    found, blob_count = [], 0
    for number, kind, payload in wire.fields(memoryview(content)):
        if kind == wire.DELIMITED and number in (LAYER, V1_LAYER):
            found.append(_name_and_blobs(payload, number))
            blob_count += len(found[-1][1])
            require(
                blob_count <= wire.MAX_FIELDS, f"a caffemodel may hold {wire.MAX_FIELDS:,} blobs"
            )
    require(found, "this is not a caffemodel: it holds no layers")
    layers = []
    for name, blobs in found:
        with located(layer=name):
            layers.append(StoredLayer(name, dict(enumerate(map(arrays.decode, blobs)))))
    return layers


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
