"""Rows of the datasets in a list of HDF5 files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import lists
from pycaffe_lite.data.sources import shuffled
from pycaffe_lite.errors import require, require_known
from pycaffe_lite.proto import hdf5
from pycaffe_lite.proto.caffe_pb2 import HDF5DataParameter

MOST_BYTES_HELD = 2**27  # a larger file is read a batch at a time


class Hdf5Source:
    """With `shuffle`, the files come in a new order in each epoch, and so do the rows of each."""

    def __init__(self, param: HDF5DataParameter, names: Sequence[str]) -> None:
        self._names, self._shuffle, self._folder = names, param.shuffle, os.getcwd()
        self._lines = lists.read_lines(param.source)
        self._held: tuple[int, list[Array]] = -1, []
        self._row_shapes: list[tuple[int, ...]] = []
        self._counts = np.array(list(map(self._count_rows, self._lines)))
        require(self._counts.any(), f"the files in {param.source} have no rows")

    def _datasets(self, file: Any) -> list[Any]:
        for name in self._names:
            require_known("dataset", name, file)
        return [hdf5.numbers(file[name]) for name in self._names]

    def _count_rows(self, line: lists.Line) -> int:
        with line.blamed(), hdf5.reading(line.text) as file:
            shapes = [dataset.shape for dataset in self._datasets(file)]
            require(
                all(shapes) and len({s[0] for s in shapes}) == 1,
                f"the rows of {shapes} do not pair up",
            )
            rows = [checked_shape((shape[1:],)) for shape in shapes]
            self._row_shapes = self._row_shapes or rows
            require(rows == self._row_shapes, f"rows of {rows} follow rows of {self._row_shapes}")
            return int(shapes[0][0])

    def _read(self, index: int, rows: Array) -> list[Array]:
        if self._held[0] != index:
            line, self._held = self._lines[index], (-1, [])
            with line.blamed(), hdf5.reading(os.path.join(self._folder, line.text)) as file:
                datasets = self._datasets(file)
                if sum(dataset.nbytes for dataset in datasets) > MOST_BYTES_HELD:
                    ascending, back = np.unique(rows, return_inverse=True)
                    return [dataset[ascending][back] for dataset in datasets]
                self._held = index, [dataset[()] for dataset in datasets]
        return [array[rows] for array in self._held[1]]

    def _locate(self, key: int, number: int) -> tuple[int, int]:
        epoch, position = divmod(number, int(self._counts.sum()))
        files = len(self._lines)
        order = shuffled(files, key, epoch * (files + 1)) if self._shuffle else np.arange(files)
        ends = np.cumsum(self._counts[order])
        slot = np.searchsorted(ends, position, "right")
        index, count = int(order[slot]), int(self._counts[order[slot]])
        row = position - ends[slot] + count
        return index, shuffled(count, key, epoch * (files + 1) + 1 + index)[
            row
        ] if self._shuffle else row

    def batch(self, key: int, numbers: Sequence[int]) -> list[Array]:
        for shape in self._row_shapes:
            checked_shape((len(numbers), *shape))
        places = itertools.groupby((self._locate(key, n) for n in numbers), lambda place: place[0])
        parts = [self._read(index, np.array([row for _, row in run])) for index, run in places]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
