"""Solver states, in both of Caffe's formats."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import FileError, InvalidInputError, require
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.proto import arrays, hdf5, reading, recognise, weights, wire
from pycaffe_lite.proto.caffe_pb2 import SolverParameter, SolverState

HISTORY_FIELD = 3
RESUME_STATE = "resume_state"  # a field, or a dataset, that Caffe does not look at
RESUME_VERSION = 1


class State(NamedTuple):
    iteration: int
    steps: int
    weights_file: str
    resume: dict[str, Any]


def prefix_of(param: SolverParameter, solver_file: str) -> str:
    """With no prefix, or only a folder, snapshots are named after the solver's file."""
    prefix, stem = param.snapshot_prefix, os.path.splitext(solver_file)[0] or "solver"
    return os.path.join(prefix, os.path.basename(stem)) if os.path.isdir(prefix) else prefix or stem


def require_writable(prefix: str) -> None:
    folder = os.path.dirname(prefix) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(f"snapshots cannot be written to {folder!r}: {error.strerror}") from None


def write(path: str, state: State, history: Sequence[Array], as_hdf5: bool) -> None:
    resume = json.dumps({"version": RESUME_VERSION, **state.resume})
    if not as_hdf5:
        header = SolverState(
            iter=state.iteration,
            learned_net=state.weights_file,
            current_step=state.steps,
            resume_state=resume,
        )
        blobs = (wire.delimited(HISTORY_FIELD, arrays.encode(values)) for values in history)
        weights.write(
            path, [header.SerializeToString(), *(chunk for blob in blobs for chunk in blob)]
        )
        return
    with hdf5.writing(path) as file:
        file["iter"], file["current_step"] = np.array([[state.iteration], [state.steps]], np.int32)
        # Caffe reads a string of fixed length that includes its terminator.
        name = os.fsencode(state.weights_file)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")
        file[RESUME_STATE] = resume
        group = file.create_group("history")
        for index, values in enumerate(history):
            group[str(index)] = values


def _read_hdf5(path: FilePath) -> tuple[SolverState, list[arrays.StoredBlob]]:
    with hdf5.reading(path) as file:
        require(
            "iter" in file and "history" in file, "this is not a solver state: is it the weights?"
        )
        header = SolverState(
            iter=int(file["iter"][()].item()), current_step=int(file["current_step"][()].item())
        )
        for name in filter(file.__contains__, ["learned_net", RESUME_STATE]):
            setattr(header, name, bytes(file[name][()]).decode())
        return header, [hdf5.stored_blob(file[f"history/{i}"]) for i in range(len(file["history"]))]


def _read_binary(path: FilePath) -> tuple[SolverState, list[arrays.StoredBlob]]:
    content, header, history = reading.content_of(path, reading.MAX_BINARY_BYTES), SolverState(), []
    recognise.refuse_impostors(content)
    for number, kind, payload in wire.fields(memoryview(content)):
        require(
            number != weights.LAYER, "this is a caffemodel, not a solver state: give it as weights"
        )
        if (number, kind) == (HISTORY_FIELD, wire.DELIMITED):
            history.append(arrays.decode(payload))
            continue
        try:
            header.MergeFromString(wire.field(number, kind, payload))
        except DecodeError:
            raise InvalidInputError("this is not a solver state") from None
    require(
        header.HasField("iter") and isinstance(header.learned_net, str),
        "this is not a solver state",
    )
    return header, history


def read(path: FilePath) -> tuple[State, list[arrays.StoredBlob]]:
    """The weights are looked for beside the state first, so that the pair can be moved."""
    with using(path) as source:
        header, history = (_read_hdf5 if reading.is_hdf5(path) else _read_binary)(path)
        require(min(header.iter, header.current_step) >= 0, "the iteration is negative")
        try:
            resume = dict(json.loads(header.resume_state or "{}"))
        except (ValueError, TypeError, RecursionError):
            raise InvalidInputError(f"its {RESUME_STATE} is damaged") from None
        require(resume.get("version", 1) == RESUME_VERSION, "a newer pycaffe_lite wrote this state")
        beside = source.parent / os.path.basename(header.learned_net)
        weights_file = str(beside) if beside.is_file() else header.learned_net
    return State(header.iter, header.current_step, weights_file, resume), history
