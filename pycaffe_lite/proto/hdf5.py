"""Weights in HDF5: dataset /data/<layer name>/<blob position>, and the same under /diff."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.files import FilePath, replacing, using
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.weights import LayerWeights, StoredLayer


@contextmanager
def reading(path: FilePath) -> Iterator[Any]:
    import h5py

    with using(path) as source:
        source.open("rb").close()  # h5py's own message for a missing file is a page long
        try:
            with h5py.File(source, "r", locking=False) as file:
                yield file
        except CaffeError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidInputError(f"this is not a whole HDF5 file: {error}") from None


@contextmanager
def writing(path: FilePath) -> Iterator[Any]:
    import h5py

    # Through a Python file, a full disk is an OSError; HDF5's own driver can crash on it.
    with replacing(path) as partial, partial.open("w+b") as raw, h5py.File(raw, "w") as file:
        yield file


def numbers(dataset: Any) -> Any:
    """The dataset, once it is known to hold numbers."""
    is_numeric = getattr(dataset, "shape", None) is not None and dataset.dtype.kind in "fiub"
    require(is_numeric, f"{dataset.name} is not an array of numbers")
    return dataset


def stored_blob(dataset: Any) -> StoredBlob:
    values: Array = np.asarray(numbers(dataset)[()])
    return StoredBlob(values.shape, values.reshape(-1))


def read(path: FilePath) -> list[StoredLayer]:
    import h5py

    layers: dict[str, StoredLayer] = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group):
            layers[name] = StoredLayer(name, {})
            return
        layer, _, position = name.rpartition("/")
        require(layer and position.isdecimal(), f"{item.name} is not named as a layer's blob")
        layers[layer].blobs[int(position)] = stored_blob(item)

    with reading(path) as file:
        require(isinstance(file.get("data"), h5py.Group), "no weights here: no group named 'data'")
        file["data"].visititems(visit)
    # A slash in a layer's name makes groups that are no layers.
    parents = {name.rpartition("/")[0] for name in layers}
    return [layer for layer in layers.values() if layer.blobs or layer.name not in parents]


def write(path: FilePath, layers: Iterable[LayerWeights]) -> None:
    with writing(path) as file:
        file.create_group("data")
        for message, blobs, borrowed in layers:
            with located(layer=message.name):
                try:
                    _write_layer(file, message.name, blobs, borrowed)
                except (ValueError, TypeError):
                    raise InvalidInputError(
                        "HDF5 cannot store this name, or it is used twice: save a caffemodel"
                    ) from None


def _write_layer(
    file: Any, name: str, blobs: Iterable[tuple[Array, Array | None]], borrowed: Iterable[int]
) -> None:
    for position, (data, diff) in enumerate(blobs):
        group = file.require_group(f"data/{name}")
        require(group.name == f"/data/{name}" and not {"", "."} & {*name.split("/")}, "bad name")
        if position not in borrowed:
            group[str(position)] = data
        if diff is not None:
            file[f"diff/{name}/{position}"] = diff
