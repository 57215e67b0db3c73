"""HDF5Output: writes its bottoms to a file."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from math import prod

from pycaffe_lite import names
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.errors import WriteForbiddenError, located, require
from pycaffe_lite.layer.base import Blobs
from pycaffe_lite.layer.builtin import BuiltinLayer, exactly
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.permissions import Writes, file_writes
from pycaffe_lite.proto import hdf5
from pycaffe_lite.proto.hdf5_vetting import library_errors

ROOM_TO_INDEX_A_CHUNK = 256  # bytes, and more than HDF5 takes

logger = logging.getLogger(__name__)


def _room_for(values: Array, chunk: Shape) -> int:
    """The most that these rows add to a dataset, which grows by whole chunks."""
    count = prod(-(-size // step) for size, step in zip(values.shape, chunk, strict=True))
    return count * (prod(chunk) * values.itemsize + ROOM_TO_INDEX_A_CHUNK)


@register_layer("HDF5Output")
class HDF5Output(BuiltinLayer):
    """The datasets are `data` and `label`. The first pass replaces the file; the rest append."""

    blocks = ("hdf5_output_param",)
    bottoms, tops = exactly(2), exactly(0)

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.path = names.as_path(self.layer_param.hdf5_output_param.file_name)
        require(self.path, "hdf5_output_param needs a file_name")
        self.row_shapes: list[Shape] | None = None
        self.writes_at_setup = file_writes()
        self.has_warned = False

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        writes = max(self.writes_at_setup, file_writes())
        if writes is Writes.SKIPPED:
            if not self.has_warned:
                logger.warning("Layer %r does not write %s: only a Net does", self.name, self.path)
            self.has_warned = True
            return
        with located(layer=self.name):
            if writes is Writes.REFUSED:
                raise WriteForbiddenError(
                    f"it would write {self.path!r}, and file writes are switched off "
                    "(as they also are when Python layers are)"
                )
            arrays = [b.const_data for b in bottom]
            self._write([a.reshape(a.shape + (1,) * (4 - a.ndim)) for a in arrays])

    def _write(self, arrays: list[Array]) -> None:
        named = dict(zip(("data", "label"), arrays, strict=True))
        row_shapes: list[Shape] = [a.shape[1:] for a in arrays]
        require(len(arrays[0]) == len(arrays[1]), "data and label differ in their first axis")
        require(all(map(all, row_shapes)), f"rows of {row_shapes} are empty")
        if self.row_shapes is None:
            with hdf5.writing(self.path) as file:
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

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
