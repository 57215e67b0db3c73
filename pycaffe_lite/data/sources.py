"""Each source turns a key and sample numbers into a batch: the same ones whenever it is asked."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.data import databases, lists, pictures, records, resize_opencv
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import require
from pycaffe_lite.proto.caffe_pb2 import DataParameter, ImageDataParameter


class Source(Protocol):
    def batch(self, key: int, numbers: Sequence[int]) -> list[Array]: ...


@functools.lru_cache(maxsize=8)
def shuffled(count: int, key: int, round_number: int) -> Array:
    return np.random.default_rng([key, round_number]).permutation(count)


class DatabaseSource:
    def __init__(self, param: DataParameter, transform: Transform) -> None:
        self._name, self._transform, self._key = param.source, transform, b""
        self._color = True if param.force_encoded_color else transform.color
        backend = DataParameter.DB.Name(param.backend).lower()
        self._database = databases.open_database(param.source, backend)
        self._process = 0

    def _load(self, number: int) -> tuple[Array, float]:
        record = self._cursor.at(number)
        self._key = record[0]
        return records.decode(self._name, record, self._color)

    def batch(self, key: int, numbers: Sequence[int]) -> list[Array]:
        if self._process != os.getpid():  # a fork can catch the cursor in mid-step
            self._process, self._cursor = os.getpid(), databases.Cursor(self._database)
        origin = lambda: records.origin_of(self._name, self._key)  # noqa: E731
        return self._transform.batch(self._load, origin, key, numbers)


class ImageListSource:
    def __init__(self, param: ImageDataParameter, transform: Transform) -> None:
        self._size = param.new_height, param.new_width
        require(all(self._size) or not any(self._size), "give both new_height and new_width")
        require(max(self._size) < 2**15, "new_height and new_width must be under 32768")
        self._param, self._transform = param, transform
        self._entries = lists.read_labelled(param.source)
        self._folder, self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)
        self._entry = self._entries[0]

    def _load(self, key: int, number: int) -> tuple[Array, float]:
        param, count = self._param, len(self._entries)
        skipped = rng.bits_at(key, -1) % param.rand_skip if param.rand_skip else 0
        epoch, index = divmod(number + skipped, count)
        entry = self._entry = self._entries[
            shuffled(count, key, epoch)[index] if param.shuffle else index
        ]
        with entry.line.blamed():
            path = os.path.join(self._folder, self._prefix + entry.path)
            picture = pictures.read_as_opencv(path, param.is_color)
        if all(self._size):
            picture = resize_opencv.resize(picture, *self._size)
        return picture.transpose(2, 0, 1), entry.label

    def _origin(self) -> str:
        return f"{self._param.source}, line {self._entry.line.number}: {self._entry.path}"

    def batch(self, key: int, numbers: Sequence[int]) -> list[Array]:
        return self._transform.batch(functools.partial(self._load, key), self._origin, key, numbers)
