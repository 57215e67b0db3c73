"""Rows of the datasets in a list of HDF5 files."""

from __future__ import annotations

import bisect
import os
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import lists
from pycaffe_lite.data.db import hdf5_file
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.data.sources.base import Source, shuffler
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto.caffe_pb2 import HDF5DataParameter

MAX_BYTES_HELD = 2**27  # a larger file is read as its rows are needed
# Limits for a dataset that is over this many times the size of its file:
SUSPECT_EXPANSION = 100
MAX_BYTES_AT_ONCE = 2**27  # for a chunk, for a row, and for the shuffled order
MAX_BYTES_FOR_A_BATCH = 2**30


def _one_for_each_file(lines: Iterator[lists.Line]) -> Iterator[lists.Line]:
    """Caffe parts names at any white space. Here a line may also be one name with spaces."""
    for line in lines:
        names = line.text.split()
        is_one_name = os.path.exists(line.text) or not os.path.isfile(names[0])
        yield from [line] if is_one_name else (line._replace(text=name) for name in names)


class _File:
    """The file that rows are being taken from, with what has been read of it."""

    def __init__(self, path: str, names: Sequence[str], shapes: list[Shape], shuffle: bool) -> None:
        self._path, self._names, self._shapes = path, names, shapes
        self._held: list[Array] = []
        self._unpacked: list[hdf5_file.Unpacked | None] = []
        with hdf5_file.datasets_in(path, names) as datasets:
            self._check(datasets)
            if sum(dataset.nbytes for dataset in datasets) <= MAX_BYTES_HELD:
                self._held = [dataset[()] for dataset in datasets]
                return
            for dataset in datasets:
                is_chunked = dataset.chunks and dataset.nbytes
                self._unpacked.append(hdf5_file.Unpacked(dataset, shuffle) if is_chunked else None)

    def _check(self, datasets: list[Any]) -> None:
        for dataset, (count, *row) in zip(datasets, self._shapes, strict=True):
            has_rows = dataset.shape[:1] >= (count,) and dataset.shape[1:] == tuple(row)
            require(has_rows, f"{dataset.name} has changed from {(count, *row)} to {dataset.shape}")

    def read(self, rows: Array) -> list[Array]:
        if self._held:
            return [values[rows] for values in self._held]
        if all(unpacked and unpacked.has(rows) for unpacked in self._unpacked):
            return [unpacked.read(rows, None) for unpacked in self._unpacked if unpacked]
        with hdf5_file.datasets_in(self._path, self._names) as datasets:
            self._check(datasets)
            return [
                unpacked.read(rows, dataset) if unpacked else hdf5_file.read_rows(dataset, rows)
                for unpacked, dataset in zip(self._unpacked, datasets, strict=True)
            ]


class Hdf5Source(Source):
    """With `shuffle`, the files come in a new order in each epoch, and so do the rows of each."""

    def __init__(self, param: HDF5DataParameter, names: Sequence[str]) -> None:
        self._names, self._folder = names, os.getcwd()
        self._shuffle, self._batch_size = param.shuffle, param.batch_size
        self._lines: list[lists.Line] = []
        self._shapes: list[list[Shape]] = []
        self._row_shapes: list[Shape] = []
        with lists.reading(param.source) as lines:
            for line in _one_for_each_file(lines):
                with line.blamed():
                    self._survey(line)
        self._counts = np.array([shapes[0][0] for shapes in self._shapes])
        self._total = sum(self._counts.tolist())
        require(self._total, f"the files in {param.source} have no rows")
        require(self._total < 2**63, f"the files in {param.source} have too many rows")
        self._file_order, self._row_order = shuffler(), shuffler()
        self._current: tuple[tuple[int, int], _File] | None = None

    def _survey(self, line: lists.Line) -> None:
        with hdf5_file.datasets_in(line.text, self._names) as datasets:
            shapes = [dataset.shape for dataset in datasets]
            require(
                all(shapes) and len({s[0] for s in shapes}) == 1,
                f"the rows of {shapes} do not pair up",
            )
            rows = [checked_shape((shape[1:],)) for shape in shapes]
            if shapes[0][0]:
                self._row_shapes = self._row_shapes or rows
                require(
                    list(map(prod, rows)) == list(map(prod, self._row_shapes)),
                    f"rows of {rows} follow rows of {self._row_shapes}",
                )
                for dataset in datasets:
                    self._check_expansion(dataset)
        self._lines.append(line)
        self._shapes.append(shapes)

    def _check_expansion(self, dataset: Any) -> None:
        """A small file can claim any size, through compression or by leaving values unwritten."""
        count = dataset.shape[0]
        row_bytes = prod(dataset.shape[1:]) * dataset.dtype.itemsize
        chunk = dataset.chunks or (1,)
        chunk_bytes = prod(chunk) * dataset.dtype.itemsize
        order_bytes = count * np.dtype(np.int64).itemsize if self._shuffle else 0
        size = max(count * row_bytes, chunk_bytes, order_bytes)
        stored = os.path.getsize(dataset.file.filename)
        if size <= SUSPECT_EXPANSION * stored:
            return
        claim = f"{dataset.name} expands to {size:,} bytes from a file of {stored:,}"
        require(
            max(chunk_bytes, row_bytes, order_bytes) <= MAX_BYTES_AT_ONCE,
            f"{claim}, and a chunk, a row or the shuffled order is over the limit of 128 MiB",
        )
        rows = self._batch_size * chunk[0] if self._shuffle else max(self._batch_size, chunk[0])
        require(
            min(rows, count) * row_bytes <= MAX_BYTES_FOR_A_BATCH,
            f"{claim}, and one batch would unpack over the limit of 1 GiB: "
            "store it in smaller files, or in chunks of fewer rows",
        )

    def paths(self) -> list[str]:
        return [os.path.join(self._folder, line.text) for line in self._lines]

    def shapes(self, key: int, batch_size: int) -> list[Shape]:
        return [(batch_size, *shape) for shape in self._row_shapes]

    def _read(self, index: int, rows: Array) -> list[Array]:
        line = self._lines[index]
        identity = index, os.getpid()  # a fork must not share the temporary files
        with line.blamed():
            if self._current is None or self._current[0] != identity:
                self._current = None
                path = os.path.join(self._folder, line.text)
                file = _File(path, self._names, self._shapes[index], self._shuffle)
                self._current = identity, file
            found = self._current[1].read(rows)
        return [
            values.reshape(len(rows), *shape)
            for values, shape in zip(found, self._row_shapes, strict=True)
        ]

    def _locate(self, key: int, number: int) -> tuple[int, int, int]:
        """The epoch, the file, and how many of its rows come before this sample."""
        epoch, position = divmod(number, self._total)
        files = len(self._lines)
        order = np.arange(files)
        if self._shuffle:
            order = self._file_order(files, key, epoch * (files + 1))
        ends = np.cumsum(self._counts[order])
        slot = np.searchsorted(ends, position, "right")
        index = int(order[slot])
        return epoch, index, int(position - ends[slot] + self._counts[index])

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        for shape in self._row_shapes:
            checked_shape((len(numbers), *shape))
        remaining, parts = list(numbers), []
        while remaining:
            first = remaining[0]
            epoch, index, before = self._locate(key, first)
            count = int(self._counts[index])
            taken = bisect.bisect_left(remaining, first - before + count)
            rows = np.array([number - first + before for number in remaining[:taken]])
            if self._shuffle:
                round_number = epoch * (len(self._lines) + 1) + 1 + index
                rows = self._row_order(count, key, round_number)[rows]
            parts.append(self._read(index, rows))
            del remaining[:taken]
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
