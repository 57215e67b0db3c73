"""HDF5Output: writes its bottoms to a file."""

from __future__ import annotations

import os
from math import prod
from typing import BinaryIO

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.feeds.writer import FileWriter, require_earlier_output
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import hdf5
from pycaffe_lite.proto.hdf5_vetting import library_errors

DATASETS = "data", "label"
WRITER_ATTRIBUTE = "written_by"  # training data have the same datasets, and no such attribute
ROOM_TO_INDEX_A_CHUNK = 256  # bytes, and more than HDF5 takes


def _room_for(values: Array, chunk: Shape) -> int:
    """The most that these rows add to a dataset, which grows by whole chunks."""
    count = prod(-(-size // step) for size, step in zip(values.shape, chunk, strict=True))
    return count * (prod(chunk) * values.itemsize + ROOM_TO_INDEX_A_CHUNK)


@register_layer("HDF5Output")
class HDF5Output(FileWriter):
    """The datasets are `data` and `label`. The first pass starts the file; the rest append."""

    blocks = ("hdf5_output_param",)
    bottoms = exactly(2)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        self.path = names.as_path(self.layer_param.hdf5_output_param.file_name)
        require(self.path, "hdf5_output_param needs a file_name")
        self.row_shapes: list[Shape] | None = None

    @property
    def _signature(self) -> str:
        return f"HDF5Output {self.name!a}"

    def _is_own(self, content: BinaryIO) -> bool:
        import h5py

        try:
            with library_errors(), h5py.File(content, "r") as file:
                is_signed = str(file.attrs.get(WRITER_ATTRIBUTE)) == self._signature
                return is_signed and set(file) == set(DATASETS)
        except InvalidInputError:
            return False

    def write(self, *given: Array) -> None:
        arrays = [a.reshape(a.shape + (1,) * (4 - a.ndim)) for a in given]
        named = dict(zip(DATASETS, arrays, strict=True))
        row_shapes: list[Shape] = [a.shape[1:] for a in arrays]
        require(len(arrays[0]) == len(arrays[1]), "data and label differ in their first axis")
        require(all(map(all, row_shapes)), f"rows of {row_shapes} are empty")
        require_earlier_output(self.path, self._is_own)
        if self.row_shapes is None:
            with hdf5.writing(self.path) as file:
                file.attrs[WRITER_ATTRIBUTE] = self._signature
                for name, values in named.items():
                    file.create_dataset(name, data=values, maxshape=(None, *values.shape[1:]))
                self.chunks = [file[name].chunks for name in named]
            self.path = os.path.abspath(self.path)  # the script may change its folder
            self.row_shapes = row_shapes
            return
        require(
            row_shapes == self.row_shapes, f"rows of {row_shapes} cannot follow {self.row_shapes}"
        )
        room = sum(map(_room_for, arrays, self.chunks))
        with hdf5.extending(self.path, room) as file, library_errors():
            for name, values in named.items():
                written = len(file[name])
                file[name].resize(written + len(values), axis=0)
                file[name][written:] = values
