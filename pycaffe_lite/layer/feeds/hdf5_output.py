"""HDF5Output: writes its bottoms to a file."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import using
from pycaffe_lite.layer.base import Blobs
from pycaffe_lite.layer.builtin import BuiltinLayer, exactly
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import hdf5


@register_layer("HDF5Output")
class HDF5Output(BuiltinLayer):
    """The datasets are `data` and `label`. The first pass replaces the file; the rest append."""

    blocks = ("hdf5_output_param",)
    bottoms, tops = exactly(2), exactly(0)

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        require(self.layer_param.hdf5_output_param.file_name, "hdf5_output_param needs a file_name")
        self.row_shapes: list[Shape] | None = None

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        import h5py

        path = self.layer_param.hdf5_output_param.file_name
        arrays = [
            b.const_data.reshape(b.const_data.shape + (1,) * (4 - b.const_data.ndim))
            for b in bottom
        ]
        named = dict(zip(("data", "label"), arrays, strict=True))
        row_shapes: list[Shape] = [a.shape[1:] for a in arrays]
        with located(layer=self.name):
            require(len(arrays[0]) == len(arrays[1]), "data and label differ in their first axis")
            require(all(map(all, row_shapes)), f"rows of {row_shapes} are empty")
            if self.row_shapes is None:
                with hdf5.writing(path) as file:
                    for name, values in named.items():
                        file.create_dataset(name, data=values, maxshape=(None, *values.shape[1:]))
                self.row_shapes = row_shapes
                return
            require(
                row_shapes == self.row_shapes,
                f"rows of {row_shapes} cannot follow {self.row_shapes}",
            )
            with using(path) as target, target.open("r+b") as raw, h5py.File(raw, "r+") as file:
                for name, values in named.items():
                    written = len(file[name])
                    file[name].resize(written + len(values), axis=0)
                    file[name][written:] = values

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        pass
