"""Weights in HDF5: dataset /data/<layer name>/<blob position>, and the same under /diff.

If a layer has a fork, /layers holds a caffemodel without blobs, which says so. Caffe ignores it.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError, located, require
from pycaffe_lite.files import FilePath, replacing, using
from pycaffe_lite.proto import hdf5_vetting, weights
from pycaffe_lite.proto.hdf5_vetting import library_errors
from pycaffe_lite.proto.hdf5_vetting import numbers as numbers
from pycaffe_lite.proto.hdf5_vetting import stored_blob as stored_blob
from pycaffe_lite.proto.recognise import Kind
from pycaffe_lite.proto.weights import LayerWeights, StoredLayer

# More than HDF5's own records take: for one group or dataset, and for a change to a file.
ROOM_FOR_AN_ITEM = 2048
ROOM_FOR_A_CHANGE = 32768
OUTLINES = "layers"
_BLOB_PATH = re.compile(r"(.+)/([0-9]{1,9})", re.DOTALL)


@contextmanager
def reading(path: FilePath) -> Iterator[Any]:
    """For the user's data, which may link to other files. Models go through `hdf5_vetting`."""
    import h5py

    with using(path) as source:
        source.open("rb").close()  # h5py's own message for a missing file is a page long
        with library_errors(), h5py.File(source, "r", locking=False) as file:
            yield file


@contextmanager
def writing(path: FilePath, room: int | None = None) -> Iterator[Any]:
    """A new file. HDF5 can crash once a write has failed, so it must never meet a full disk.

    The file is built in memory, unless `room` says how many bytes it will take at most.
    """
    import h5py

    with replacing(path) as partial:
        is_device = partial.exists() and not partial.is_file()
        image = io.BytesIO()
        if room is None or is_device:
            with h5py.File(image, "w") as file:
                yield file
            partial.write_bytes(image.getbuffer())
            return
        h5py.File(image, "w").close()
        partial.write_bytes(image.getbuffer())
        with _with_room(partial, room) as file:
            yield file


@contextmanager
def extending(path: FilePath, room: int) -> Iterator[Any]:
    """A file to add at most `room` bytes to. If the disk lacks them, the file stays as it is."""
    with using(path) as target, _with_room(target, room) as file:
        yield file


@contextmanager
def _with_room(path: Path, room: int) -> Iterator[Any]:
    """HDF5 writes into the room that is taken here, and on closing cuts off what is left."""
    import h5py

    size = path.stat().st_size
    with ExitStack() as stack:
        try:
            _append_zeros(path, room + ROOM_FOR_A_CHANGE)
            raw = stack.enter_context(path.open("r+b"))
            with library_errors():
                file = stack.enter_context(h5py.File(raw, "r+", rdcc_nbytes=0))
        except BaseException:
            os.truncate(path, size)
            raise
        yield file


def _append_zeros(path: Path, count: int) -> None:
    zeros = memoryview(bytes(min(count, 2**20)))
    with path.open("ab") as file:
        for written in range(0, count, len(zeros)):
            file.write(zeros[: count - written])


def read(path: FilePath, expected_values: int = 0) -> list[StoredLayer]:
    """As in Caffe, what is not named as a layer's blob is passed over."""
    with hdf5_vetting.vetted(path, Kind.WEIGHTS) as root:
        groups, datasets = hdf5_vetting.contents(root["data"])
        blob_paths = list(filter(None, map(_BLOB_PATH.fullmatch, datasets)))
        hdf5_vetting.require_modest([datasets[each[0]] for each in blob_paths], expected_values)
        layers = {name: StoredLayer(name, {}) for name in groups}
        for each in blob_paths:
            with located(layer=each[1]):
                layers[each[1]].blobs[int(each[2])] = stored_blob(datasets[each[0]])
        for outline in _read_outlines(root):
            held = layers[outline.name].blobs if outline.name in layers else {}
            layers[outline.name] = outline._replace(blobs=held)
    # A slash in a layer's name makes groups that are no layers.
    parents = {name.rpartition("/")[0] for name in layers}
    parents -= {layer.name for layer in layers.values() if layer.type}
    return [layer for layer in layers.values() if layer.blobs or layer.name not in parents]


def _read_outlines(root: Any) -> list[StoredLayer]:
    if OUTLINES not in root:
        return []
    dataset = hdf5_vetting.contents(root).datasets.get(OUTLINES)
    if dataset is None or dataset.dtype != np.uint8:  # another program's
        return []
    hdf5_vetting.require_modest([dataset], 0)
    return weights.decode(stored_blob(dataset).data.tobytes())


def _encoded_outlines(layers: list[LayerWeights]) -> bytes:
    messages = [layer.message for layer in layers]
    if not any(message.fork for message in messages):
        return b""
    return b"".join(weights.encode("", (LayerWeights(message, []) for message in messages)))


def write(path: FilePath, layers: Iterable[LayerWeights]) -> None:
    layers = list(layers)
    outlines = _encoded_outlines(layers)
    layers = [layer for layer in layers if layer.blobs]
    with writing(path, sum(map(_room_for, layers)) + len(outlines) + ROOM_FOR_AN_ITEM) as file:
        file.create_group("data")
        if outlines:
            file[OUTLINES] = np.frombuffer(outlines, np.uint8)
        for layer in layers:
            with located(layer=layer.message.name):
                try:
                    _write_layer(file, layer)
                except (ValueError, TypeError):
                    raise InvalidInputError(
                        "HDF5 cannot store this name, or it is used twice: save a caffemodel"
                    ) from None


def _room_for(layer: LayerWeights) -> int:
    name = names.to_bytes(layer.message.name)
    arrays = [array for pair in layer.blobs for array in pair if array is not None]
    # A heap of names doubles as it grows, and may leave its earlier copies behind.
    groups = (name.count(b"/") + 1) * ROOM_FOR_AN_ITEM + 4 * len(name)
    return 2 * groups + sum(array.nbytes + ROOM_FOR_AN_ITEM for array in arrays)


def _write_layer(file: Any, layer: LayerWeights) -> None:
    name = names.to_bytes(layer.message.name)
    require(b"\0" not in name and not {b"", b"."} & {*name.split(b"/")}, "bad name")
    for position, (data, diff) in enumerate(layer.blobs):
        if position not in layer.borrowed:
            _add(_group(file, b"data/" + name), position, data)
        if diff is not None:
            _add(_group(file, b"diff/" + name), position, diff)
    _group(file, b"data/" + name)


def _add(group: Any, position: int, values: Any) -> None:
    require(str(position) not in group, "the name is taken")
    group[str(position)] = values


def _group(file: Any, path: bytes) -> Any:
    """As `require_group`, which fails on a name that is not UTF-8."""
    group = file
    for part in path.split(b"/"):
        group = group[part] if group.id.links.exists(part) else group.create_group(part)
        if not hasattr(group, "create_group"):
            raise TypeError("a dataset has this name")
    return group
