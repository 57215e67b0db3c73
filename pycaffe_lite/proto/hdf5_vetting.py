"""Opens HDF5 weights and solver states so that they reach no other file and fill no memory."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite import names
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.files import FilePath
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import recognise
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.opening import opened
from pycaffe_lite.proto.recognise import Kind

MAX_ITEMS = 100_000
MAX_DEPTH = 64
MAX_VALUES = 2**31 - 1  # of a blob
# Reading may take this much, and MAX_RATIO times what the file stores, and the net's own size.
FREE_BYTES = 64 * 2**20
MAX_RATIO = 16
BYTES_TO_TRACK_A_CHUNK = 4096  # what the HDF5 library allocates for each chunk that a read touches

# Any other filter is a plugin: a shared library that HDF5 would look for and load.
DEFLATE, SHUFFLE, CHECKSUM, SZIP, NBIT, SCALE_OFFSET, LZF = 1, 2, 3, 4, 5, 6, 32000
BUILT_IN_FILTERS = {DEFLATE, SHUFFLE, CHECKSUM, SZIP, NBIT, SCALE_OFFSET, LZF}
HDF5_KINDS = {Kind.WEIGHTS: Kind.HDF5_WEIGHTS, Kind.STATE: Kind.HDF5_STATE}


class Contents(NamedTuple):
    """By their paths, with slashes."""

    groups: list[str]
    datasets: dict[str, Any]


@contextmanager
def library_errors() -> Iterator[None]:
    try:
        yield
    except CaffeError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"this is not a whole HDF5 file: {error}") from None


@contextmanager
def vetted(path: FilePath, wanted: Kind) -> Iterator[Any]:
    """The root of a file of the wanted kind, whose links all stay inside it."""
    import h5py

    # Through a Python file, HDF5 takes no lock and does not mind who else has the file open.
    with opened(path) as file, library_errors():
        given = recognise.hdf5_kind(file)
        with h5py.File(file, "r") as root:
            _refuse_outward_links(root)
            if given is Kind.HDF5:
                is_linked = wanted is Kind.WEIGHTS and isinstance(root.get("data"), h5py.Group)
                sign = "group 'data'" if wanted is Kind.WEIGHTS else "'current_step'"
                require(is_linked, f"this is an HDF5 file, not {wanted.value}: no {sign}")
            elif given is not HDF5_KINDS[wanted]:
                raise recognise.misplaced(given, wanted)
            yield root


def _refuse_outward_links(root: Any) -> None:
    from h5py import h5l

    def outward(name: bytes, link: Any) -> bytes | None:  # a value ends the visit
        return None if link.type in (h5l.TYPE_HARD, h5l.TYPE_SOFT) else name

    if name := root.id.links.visit(outward, info=True):
        raise InvalidInputError(f"{names.from_bytes(name)!r} is an external link to another file")


def contents(top: Any) -> Contents:
    """All that lies under a group of a vetted file, by each of its names."""
    import h5py

    found = Contents([], {})
    waiting = [("", top.id)]
    while waiting:
        prefix, group = waiting.pop()
        require(prefix.count("/") <= MAX_DEPTH, f"groups are nested more than {MAX_DEPTH} deep")
        count = len(found.groups) + len(found.datasets) + len(group)
        require(count <= MAX_ITEMS, f"an HDF5 file may hold {MAX_ITEMS:,} groups and datasets")
        for raw_name in group:
            name = prefix + names.from_bytes(raw_name)
            item = h5py.h5o.open(group, raw_name)
            if isinstance(item, h5py.h5g.GroupID):
                found.groups.append(name)
                waiting.append((f"{name}/", item))
            elif isinstance(item, h5py.h5d.DatasetID):
                with located(layer=prefix[:-1] if prefix and top.name == "/data" else None):
                    _refuse_outward_storage(name, item.get_create_plist())
                found.datasets[name] = h5py.Dataset(item, readonly=True)
    return found


def _filters(settings: Any) -> list[int]:
    return [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]


def _refuse_outward_storage(name: str, settings: Any) -> None:
    from h5py import h5d

    require(
        settings.get_layout() != h5d.VIRTUAL,
        f"{name!r} is a virtual dataset, which may read other files",
    )
    require(not settings.get_external_count(), f"{name!r} has external storage, in another file")
    plugins = sorted(set(_filters(settings)) - BUILT_IN_FILTERS)
    require(not plugins, f"{name!r} needs the filter plugins {plugins}, which are never loaded")


def _bytes_to_read(dataset: Any) -> int:
    shape = dataset.shape or ()
    require(prod(shape) <= MAX_VALUES, f"{dataset.name!r} has more values than a blob may: {shape}")
    if not dataset.chunks:
        return int(prod(shape) * dataset.dtype.itemsize)
    count = prod(-(-size // step) for size, step in zip(shape, dataset.chunks, strict=True))
    return int(count * (prod(dataset.chunks) * dataset.dtype.itemsize + BYTES_TO_TRACK_A_CHUNK))


def require_modest(datasets: Collection[Any], expected_values: int) -> None:
    """Refuses datasets that expand to far more than both the file and the net would suggest."""
    if not datasets:
        return
    needed = sum(map(_bytes_to_read, datasets))
    file_size = next(iter(datasets)).file.id.get_filesize()
    stored = min(file_size, sum(dataset.id.get_storage_size() for dataset in datasets))
    limit = FREE_BYTES + MAX_RATIO * stored + expected_values * np.dtype(np.float64).itemsize
    if needed > limit:
        largest = max(datasets, key=_bytes_to_read)
        raise InvalidInputError(
            f"{stored:,} stored bytes would expand to {needed:,}, past the limit of {limit:,}; "
            f"the largest dataset is {largest.name!r}, of shape {largest.shape}"
        )
    for dataset in datasets:
        _refuse_overfull_chunks(dataset)


def _refuse_overfull_chunks(dataset: Any) -> None:
    """HDF5 inflates a chunk to its end, however far that is past the chunk's declared size."""
    filters = _filters(dataset.id.get_create_plist())
    if DEFLATE not in filters:
        return
    position = filters.index(DEFLATE)
    require(
        filters[position + 1 :] in ([], [CHECKSUM]),
        f"{dataset.name!r} is filtered again after its compression",
    )
    most = prod(dataset.chunks) * dataset.dtype.itemsize + 1024  # earlier filters add headers
    corners = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    for corner in corners:
        skipped_filters, packed = dataset.id.read_direct_chunk(corner)
        if skipped_filters >> position & 1:
            continue
        try:
            size = len(zlib.decompressobj().decompress(packed, most + 1))
        except zlib.error as error:
            raise InvalidInputError(f"{dataset.name!r} is damaged: {error}") from None
        require(size <= most, f"a chunk of {dataset.name!r} expands past its declared size")


def numbers(dataset: Any) -> Any:
    """The dataset, once it is known to hold numbers."""
    is_numeric = getattr(dataset, "shape", None) is not None and dataset.dtype.kind in "fiub"
    require(is_numeric, f"{dataset.name} is not an array of numbers")
    return dataset


def stored_blob(dataset: Any) -> StoredBlob:
    values: Array = np.asarray(numbers(dataset)[()])
    return StoredBlob(values.shape, values.reshape(-1))
