"""Finds out before training whether its snapshots can be written."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pycaffe_lite import files
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import CaffeError, FileError, located, require
from pycaffe_lite.files import backups, partials
from pycaffe_lite.graph import parameters
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.proto import hdf5, wire
from pycaffe_lite.proto.caffe_pb2 import SolverParameter
from pycaffe_lite.proto.weights import LayerWeights
from pycaffe_lite.solver import snapshots

BLOB_HEADER_BYTES = 64  # a generous allowance for a blob's shape, tags and lengths


def require_folder(prefix: str) -> None:
    folder = os.path.dirname(prefix) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise FileError(f"snapshots cannot be written to {folder!r}: {cause}") from None


def clear_partial_files(prefix: str) -> None:
    with suppress(ValueError):  # a null character
        partials.clear_abandoned(Path(os.path.realpath(os.path.dirname(prefix))))


def rehearse(
    param: SolverParameter,
    prefix: str,
    graph: Graph,
    history: Sequence[Blob],
    periodic: range,
    last: int,
) -> None:
    """Fail as the snapshots at the `periodic` iterations, or the `last` one of all, would."""
    require_folder(prefix)
    as_hdf5 = param.snapshot_format == SolverParameter.HDF5
    layers = list(parameters.for_saving(graph.nodes, False))
    sizes = (
        sum(_layer_bytes(layer, as_hdf5, param.snapshot_diff) for layer in layers),
        sum(blob.count * blob.dtype.itemsize + BLOB_HEADER_BYTES for blob in history),
    )
    last_paths = snapshots.file_names(prefix, last, as_hdf5)  # no others are longer
    try:
        for path, size in zip(last_paths, sizes, strict=True):
            with located(path):
                require(
                    as_hdf5 or size <= wire.MAX_MESSAGE_BYTES,
                    f"it would take {size / 2**30:.2f} GiB, and protobuf files hold 2 GiB at "
                    "most: use snapshot_format: HDF5",
                )
        for iteration in sorted({last, *_already_named(prefix, periodic)}):
            paths = snapshots.file_names(prefix, iteration, as_hdf5)
            for path, size in zip(paths, sizes, strict=True):
                files.require_replaceable(path, size, room=sum(sizes))
                if os.path.isfile(path):
                    _require_backup(path, backups.free_suffix(paths))
        if as_hdf5:
            _try_hdf5_names(last_paths[0], layers, param.snapshot_diff)
    except CaffeError as error:
        error.args = (f"the snapshot {error.file!r} cannot be written: {error.args[0]}",)
        error.file = None  # so that the solver's file is named
        raise


def _require_backup(path: str, suffix: str) -> None:
    with files.using(path) as earlier:
        earlier.open("rb").close()
    files.require_replaceable(path + suffix, 0, room=0)


def _layer_bytes(layer: LayerWeights, as_hdf5: bool, with_diffs: bool) -> int:
    total = layer.message.ByteSize()
    for position, (data, _) in enumerate(layer.blobs):
        has_data = not (as_hdf5 and position in layer.borrowed)
        total += data.nbytes * (has_data + with_diffs) + BLOB_HEADER_BYTES
    return total


def _already_named(prefix: str, iterations: range) -> Sequence[int]:
    """The iterations in whose way something may stand. A run can have too many to try each."""
    if len(iterations) <= 2:
        return iterations
    try:
        names = os.listdir(os.path.dirname(prefix) or ".")
    except OSError:  # a folder can be writable and not readable
        return []
    pattern = re.compile(re.escape(os.path.basename(prefix)) + r"_iter_(\d+)\.")
    numbers = (int(found[1]) for found in map(pattern.match, names) if found)
    return [number for number in numbers if number in iterations]


def _try_hdf5_names(path: str, layers: list[LayerWeights], with_diffs: bool) -> None:
    """The writer is the judge of names, so it is given these layers with one number a blob."""
    number = np.zeros(1, np.float32)
    blob = number, number if with_diffs else None
    small = [layer._replace(blobs=[blob] * len(layer.blobs)) for layer in layers]
    with files.using(path) as target, partials.beside(target) as trial:
        try:
            hdf5.write(trial, small)
        except CaffeError as error:
            error.file = path
            raise
