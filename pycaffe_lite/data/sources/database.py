"""The Data layer's batches: the records of an LMDB or a LevelDB."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator

import numpy as np

from pycaffe_lite.data.db import records
from pycaffe_lite.data.db.databases import Bookmark, Cursor, Database, Record
from pycaffe_lite.data.prefetch import MAX_PREFETCHED, Numbers
from pycaffe_lite.data.sources.base import Source
from pycaffe_lite.data.transform import PICTURE_FIELDS, Transform
from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto.caffe_pb2 import DataParameter


class DatabaseSource(Source):
    transform_fields = PICTURE_FIELDS

    def __init__(self, param: DataParameter, transform: Transform) -> None:
        self._name, self._transform = param.source, transform
        self._color = True if param.force_encoded_color else transform.color
        self._database = Database(param.source, DataParameter.DB.Name(param.backend).lower())
        self._process = 0
        self._label_count = 1
        transform.warn_of_unused(self.transform_fields)
        self._bookmarks: deque[Bookmark] = deque(maxlen=MAX_PREFETCHED + 2)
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
