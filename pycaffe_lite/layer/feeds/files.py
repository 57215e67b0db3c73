"""Data, ImageData, HDF5Data and WindowData: batches from files, loaded ahead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from pycaffe_lite.backend import rng
from pycaffe_lite.data.db.databases import Bookmark
from pycaffe_lite.data.prefetch import MAX_PREFETCHED, Prefetcher
from pycaffe_lite.data.shards import solver_count, solver_rank
from pycaffe_lite.data.sources.base import Source
from pycaffe_lite.data.sources.database import DatabaseSource
from pycaffe_lite.data.sources.hdf5 import Hdf5Source
from pycaffe_lite.data.sources.image_list import ImageListSource
from pycaffe_lite.data.sources.windows import WindowSource
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import CaffeError, located, require
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import SourceLayer, between, exactly
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2


class FileFeed(SourceLayer):
    """Its whole state is a random key and the number of the next sample, counted over all ranks."""

    shape_depends_on_data = True

    def open_source(self) -> Source:
        raise NotImplementedError

    def transform(self) -> Transform:
        return Transform(
            self.layer_param.transform_param, self.phase == caffe_pb2.TRAIN, self.blobs.dtype
        )

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        block = getattr(self.layer_param, self.blocks[0])
        require(block.source, f"{self.blocks[0]} needs a source")
        require(block.batch_size, "batch_size is missing or 0")
        self.batch_size: int = block.batch_size
        self.key, self.position = rng.next_key(), 0
        for blob, shape in zip(top, self._open(), strict=False):
            blob.reshape(shape)

    def _open(self) -> Sequence[Shape]:
        """Returns the tops' shapes."""
        self._source = self.open_source()
        self._prefetcher = Prefetcher(self._source.batch)
        return self._source.shapes(self.key, self.batch_size)

    def continue_from(self, original: Any) -> None:
        self._open()  # a source serves one thread at a time
        super().continue_from(original)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        rank, ranks = (solver_rank(), solver_count()) if self.phase == caffe_pb2.TRAIN else (0, 1)
        require(rank < ranks, f"the solver rank {rank} is not under the solver count {ranks}")
        stride, depth = (
            self.batch_size * ranks,
            min(self.layer_param.data_param.prefetch, MAX_PREFETCHED),
        )
        starts = range(self.position, self.position + (depth + 1) * stride, stride)
        now, *upcoming = (
            (self.key, range(start + rank, start + stride, ranks)) for start in starts
        )
        with located(layer=self.name):
            try:
                batch = self._prefetcher.get(now, upcoming)
            except CaffeError:
                self.position += stride  # a caller may go on past a bad sample
                raise
            for blob, values in zip(top, batch, strict=False):
                blob.reshape(values.shape)
                blob._load(values)
        self.position += stride  # last, so that an interrupt here loses no batch

    def save_state(self) -> Any:
        return [self.key, self.position]

    def load_state(self, state: Any) -> None:
        self.key, self.position = (abs(int(number)) for number in state)


@register_layer("Data")
class Data(FileFeed):
    blocks: ClassVar[tuple[str, ...]] = ("data_param",)
    tops = between(1, 2)

    def open_source(self) -> Source:
        self._database = DatabaseSource(self.layer_param.data_param, self.transform())
        return self._database

    def save_state(self) -> Any:
        """For a LevelDB, also the number and the key of a record just read, to resume from."""
        bookmark = self._database.bookmark_before(self.position)
        return super().save_state() + ([bookmark.number, bookmark.key.hex()] if bookmark else [])

    def load_state(self, state: Any) -> None:
        super().load_state(state[:2])
        if state[2:]:
            number, key = state[2:]
            self._database.resume_from(Bookmark(abs(int(number)), bytes.fromhex(key)))


@register_layer("ImageData")
class ImageData(FileFeed):
    blocks = ("image_data_param",)
    tops = between(1, 2)

    def open_source(self) -> Source:
        return ImageListSource(self.layer_param.image_data_param, self.transform())


@register_layer("WindowData")
class WindowData(FileFeed):
    blocks = ("window_data_param",)
    tops = exactly(2)

    def open_source(self) -> Source:
        return WindowSource(self.layer_param.window_data_param, self.transform())


@register_layer("HDF5Data")
class HDF5Data(FileFeed):
    """Each top is the dataset of its name."""

    blocks = ("hdf5_data_param",)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        require(len(self.layer_param.top) == len(top), "each top needs a name, to find its dataset")
        super().prepare(bottom, top)

    def open_source(self) -> Source:
        require(
            not self.layer_param.HasField("transform_param"), "HDF5Data takes no transform_param"
        )
        source = Hdf5Source(self.layer_param.hdf5_data_param, list(self.layer_param.top))
        self.input_files = source.paths()
        return source
