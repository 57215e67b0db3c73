"""Rows of the datasets in one HDF5 file, in any order and in bounded memory."""

from __future__ import annotations

import errno
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError, FileError, InvalidInputError, require, require_known
from pycaffe_lite.files import using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape

MAX_TILE_BYTES = 2**24
LEAST_SLAB_BYTES = 2**14
MAX_UNPACKED_BYTES = 2**34  # on disk, for one dataset


def _open(path: Path) -> Any:
    """HDF5 opens a file twice in one process only if both ask for the same locking."""
    import h5py

    choices: list[dict[str, bool]] = [{"locking": False}]
    if h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE):
        choices = [{}, *choices, {"locking": True}, {"swmr": True}]
    for options in choices[:-1]:
        with suppress(OSError):
            return h5py.File(path, "r", rdcc_nbytes=0, **options)
    return h5py.File(path, "r", rdcc_nbytes=0, **choices[-1])


@contextmanager
def datasets_in(path: str, names: Sequence[str]) -> Iterator[list[Any]]:
    """The block holds h5py's own lock, so the user's script never finds the file open."""
    import h5py

    with using(path) as source, h5py._objects.phil:
        source.stat()  # h5py's own message for a missing file is a page long
        require(source.is_file(), "this is not a file")
        try:
            with _open(source) as file:
                for name in names:
                    require_known("dataset", name, file)
                yield [_numbers(file[name]) for name in names]
        except CaffeError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidInputError(f"this is not a whole HDF5 file: {error}") from None


def _numbers(dataset: Any) -> Any:
    is_numeric = getattr(dataset, "shape", None) is not None and dataset.dtype.kind in "fiub"
    require(is_numeric, f"{dataset.name} is not an array of numbers")
    return dataset


def read_rows(dataset: Any, rows: Array) -> Array:
    """For a dataset that is stored row after row."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return np.concatenate([dataset[int(run[0]) : int(run[-1]) + 1] for run in runs])


def _tiles(slab: Shape, chunk: Shape, item_size: int) -> list[tuple[slice, ...]]:
    """Parts of a row that are made of whole chunks, and small enough to read a slab's worth of."""
    tile = [slab[0], *map(min, chunk[1:], slab[1:])]
    for axis in reversed(range(1, len(slab))):
        times = max(MAX_TILE_BYTES // (prod(tile) * item_size), 1)
        tile[axis] = min(tile[axis] * times, slab[axis])
    cuts = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(slab[1:], tile[1:], strict=True)
    ]
    return list(itertools.product(*cuts))


class Unpacked:
    """A chunked dataset's rows, kept in a temporary file so that a chunk is unpacked only once.

    A slab is a run of rows that is made of whole chunks. It is stored tile after tile, in the slot
    of its number modulo the number of slots. There are too few of them only if the disk is small.
    """

    def __init__(self, dataset: Any, is_shuffled: bool) -> None:
        self._count, *self._row_shape = dataset.shape
        self._dtype = dataset.dtype
        row_bytes = dataset.nbytes // self._count
        chunk_rows = min(dataset.chunks[0], self._count)
        least_bytes = LEAST_SLAB_BYTES if is_shuffled else MAX_TILE_BYTES // 16
        self._slab_rows = chunk_rows * max(least_bytes // (chunk_rows * row_bytes), 1)
        self._slab_bytes = self._slab_rows * row_bytes
        self._tiles = _tiles(
            (self._slab_rows, *self._row_shape), dataset.chunks, self._dtype.itemsize
        )
        self._slabs = -(-self._count // self._slab_rows)
        with _blaming_the_folder():
            room = min(shutil.disk_usage(tempfile.gettempdir()).free // 2, MAX_UNPACKED_BYTES)
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # Rows in order gain nothing from slots that will be reused before they come round again.
        has_use_for_slots = is_shuffled or self._slabs * self._slab_bytes <= room
        slots = min(room // self._slab_bytes, self._slabs) if has_use_for_slots else 1
        self._slab_in_slot = np.full(max(slots, 1), -1)

    def has(self, rows: Array) -> bool:
        slabs = rows // self._slab_rows
        return np.array_equal(self._slab_in_slot[slabs % len(self._slab_in_slot)], slabs)

    def read(self, rows: Array, dataset: Any) -> Array:
        """`dataset` may be None, if this has the rows."""
        values = np.empty((len(rows), *self._row_shape), self._dtype)
        ascending = np.argsort(rows)
        slabs, offsets = np.divmod(rows[ascending], self._slab_rows)
        is_new_run = (np.diff(slabs) != 0) | (np.diff(offsets) != 1)
        bounds = [0, *(np.flatnonzero(is_new_run) + 1).tolist(), len(rows)]
        # A batch that needs much of a shuffled file is soon followed by ones that need the rest.
        needs_much = len(np.unique(slabs)) > max(self._slabs // 2, 2)
        if dataset is not None and needs_much and len(self._slab_in_slot) == self._slabs:
            for slab in range(self._slabs):
                self._unpack(slab, dataset)
        for first, end in itertools.pairwise(bounds):
            slot = self._unpack(int(slabs[first]), dataset)
            start = slot * self._slab_bytes
            for tile in self._tiles:
                shape = [part.stop - part.start for part in tile]
                size = prod(shape) * self._dtype.itemsize
                self._file.seek(start + int(offsets[first]) * size)
                content = np.frombuffer(self._file.read((end - first) * size), self._dtype)
                place: Any = ascending[first:end], *tile
                values[place] = content.reshape(-1, *shape)
                start += self._slab_rows * size
        return values

    def _unpack(self, slab: int, dataset: Any) -> int:
        """The slab's slot."""
        slot = slab % len(self._slab_in_slot)
        if self._slab_in_slot[slot] != slab:
            self._slab_in_slot[slot] = -1
            start = slot * self._slab_bytes
            rows = slice(slab * self._slab_rows, (slab + 1) * self._slab_rows)
            for tile in self._tiles:
                values = dataset[(rows, *tile)].astype(self._dtype, copy=False)
                with _blaming_the_folder():
                    self._file.seek(start)
                    if self._file.write(values.reshape(-1).view(np.uint8)) != values.nbytes:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                start += self._slab_rows * values[0].nbytes
            self._slab_in_slot[slot] = slab
        return slot


@contextmanager
def _blaming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "set TMPDIR to a folder with room"
        raise FileError(f"its rows cannot be unpacked: {error.strerror}: {advice}") from None
