"""Reads solver states, in both of Caffe's formats."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from pycaffe_lite import names
from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import arrays, hdf5_vetting, reading, strings, wire
from pycaffe_lite.proto.caffe_pb2 import SolverState
from pycaffe_lite.proto.recognise import Kind

HISTORY_FIELD = 3

Stored = tuple[SolverState, list[arrays.StoredBlob]]


def read(path: FilePath, expected_values: int = 0) -> Stored:
    """The state without its history, and the history. `expected_values` is as for weights."""
    with using(path):
        if reading.is_hdf5(path):
            return _read_hdf5(path, expected_values)
        return _read_binary(path)


def _whole_number(datasets: dict[str, Any], name: str) -> int:
    is_sound = name in datasets and hdf5_vetting.numbers(datasets[name]).size == 1
    require(is_sound, f"this solver state lacks the number {name!r}")
    return int(datasets[name][()].item())


def _read_hdf5(path: FilePath, expected_values: int) -> Stored:
    with hdf5_vetting.vetted(path, Kind.STATE) as root:
        datasets = hdf5_vetting.contents(root).datasets
        hdf5_vetting.require_modest(datasets.values(), expected_values)
        header = SolverState(
            iter=_whole_number(datasets, "iter"),
            current_step=_whole_number(datasets, "current_step"),
        )
        for name in datasets.keys() & {"learned_net", "resume_state"}:
            value = datasets[name][()]
            require(isinstance(value, bytes), f"its {name} is not a string")
            setattr(header, name, names.from_bytes(value))
        wanted = [f"history/{index}" for index in range(len(root.get("history", ())))]
        for index, name in enumerate(wanted):
            require(name in datasets, f"its history lacks blob {index}")
        return header, [hdf5_vetting.stored_blob(datasets[name]) for name in wanted]


def _read_binary(path: FilePath) -> Stored:
    header = SolverState()
    history = []
    for number, kind, payload in wire.fields(memoryview(reading.binary_content(path, Kind.STATE))):
        if (number, kind) == (HISTORY_FIELD, wire.DELIMITED):
            history.append(payload)
            continue
        try:
            strings.merge(wire.field(number, kind, payload), header)
        except DecodeError:
            raise InvalidInputError("this is not a solver state") from None
    require(header.HasField("iter"), "this is not a solver state")
    return header, list(map(arrays.decode, history))
