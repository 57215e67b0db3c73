"""Each source turns a key and sample numbers into a batch: the same ones whenever it is asked."""

from __future__ import annotations

import functools
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.data import lists
from pycaffe_lite.data.db import records
from pycaffe_lite.data.db.databases import Bookmark, Cursor, Database, Record
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.data.prefetch import MOST_PREFETCHED, Numbers
from pycaffe_lite.data.transform import PICTURE_FIELDS, Transform
from pycaffe_lite.errors import located, require
from pycaffe_lite.proto.caffe_pb2 import DataParameter, ImageDataParameter


class Source(Protocol):
    def batch(self, key: int, numbers: Numbers) -> list[Array]: ...

    def shapes(self, key: int, batch_size: int) -> list[Shape]:
        return [(batch_size, *values.shape[1:]) for values in self.batch(key, [0])]


def shuffler() -> Callable[[int, int, int], Array]:
    """A function that keeps its latest order, for only as long as it is kept itself."""

    def shuffled(count: int, key: int, round_number: int) -> Array:
        return np.random.default_rng([key, round_number]).permutation(count)

    return functools.lru_cache(maxsize=1)(shuffled)


class ListOrder:
    """Which entry of a list each sample is."""

    def __init__(self, count: int, shuffles: bool, most_skipped: int) -> None:
        self._count, self._shuffles, self._most_skipped = count, shuffles, most_skipped
        self._shuffled = shuffler()

    def index(self, key: int, number: int) -> int:
        skipped = rng.bits_at(key, -1) % self._most_skipped if self._most_skipped else 0
        epoch, index = divmod(number + skipped, self._count)
        return int(self._shuffled(self._count, key, epoch)[index]) if self._shuffles else index


def new_size(param: Any) -> tuple[int, int]:
    size = param.new_height, param.new_width
    require(all(size) or not any(size), "give both new_height and new_width")
    require(max(size) < 2**15, "new_height and new_width must be under 32768")
    return size


class DatabaseSource(Source):
    transform_fields = PICTURE_FIELDS

    def __init__(self, param: DataParameter, transform: Transform) -> None:
        self._name, self._transform = param.source, transform
        self._color = True if param.force_encoded_color else transform.color
        self._database = Database(param.source, DataParameter.DB.Name(param.backend).lower())
        self._process = 0
        self._label_count = 1
        transform.warn_of_unused(self.transform_fields)
        self._bookmarks: deque[Bookmark] = deque(maxlen=MOST_PREFETCHED + 2)
        self._resumed: Bookmark | None = None

    def bookmark_before(self, number: int) -> Bookmark | None:
        """Only for a database in which counting keys would read all the values too."""
        earlier = (mark for mark in self._bookmarks.copy() if mark.number < number)
        return max(earlier, default=None)

    def resume_from(self, bookmark: Bookmark) -> None:
        if self._database.reader.keys_lie_among_values:
            self._resumed = bookmark
            self._bookmarks.append(bookmark)

    def _records(self, numbers: Numbers) -> Iterator[tuple[int, Record]]:
        if self._process != os.getpid():  # a fork can catch the cursor in mid-step
            self._process, self._cursor = os.getpid(), Cursor(self._database)
        resumed = self._resumed
        if resumed and resumed.number < next(iter(numbers)):
            self._resumed = None
            self._cursor.go_past(resumed)
        for number in numbers:
            record = self._cursor.at(number)
            yield number, record
        if self._database.reader.keys_lie_among_values:
            self._bookmarks.append(Bookmark(number, record[0]))

    def shapes(self, key: int, batch_size: int) -> list[Shape]:
        """The first record tells whether each has a string of labels, as caffe_ocr's have."""
        ((_, first),) = self._records([0])
        self._label_count = len(records.labels_of(first))
        return super().shapes(key, batch_size)

    def _decode(self, record: Record) -> tuple[Array, float | Array]:
        image, label = records.decode(self._name, record, self._color)
        if self._label_count < 2:
            return image, label
        labels = records.labels_of(record)
        with located(self._origin(record)):
            complaint = f"it has {len(labels)} label(s), and the first record {self._label_count}"
            require(len(labels) == self._label_count, complaint)
        return image, np.reshape(labels, (-1, 1, 1))

    def _origin(self, record: Record) -> str:
        return records.origin_of(self._name, record[0])

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        samples = self._records(numbers)
        return self._transform.batch(samples, numbers, key, self._decode, self._origin)


class ImageListSource(Source):
    def __init__(self, param: ImageDataParameter, transform: Transform) -> None:
        self._size = new_size(param)
        transform.warn_of_unused(PICTURE_FIELDS)
        self._param, self._transform = param, transform
        self._entries = lists.LabelledList(param.source)
        self._folder, self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)
        self._order = ListOrder(len(self._entries), param.shuffle, param.rand_skip)

    def _decode(self, entry: lists.Labelled) -> tuple[Array, float]:
        with entry.line.blamed():
            path = os.path.join(self._folder, self._prefix + entry.path)
            picture = pictures.read_as_opencv(path, self._param.is_color)
        if all(self._size):
            picture = resize_opencv.resize(picture, *self._size)
        return picture.transpose(2, 0, 1), entry.label

    def _origin(self, entry: lists.Labelled) -> str:
        return f"{self._param.source}, line {entry.line.number}: {entry.path}"

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        samples = ((number, self._entries[self._order.index(key, number)]) for number in numbers)
        return self._transform.batch(samples, numbers, key, self._decode, self._origin)
