"""Solver states, in both of Caffe's formats."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.files import FilePath, backups, using
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.names import as_path
from pycaffe_lite.net import Net
from pycaffe_lite.proto import arrays, hdf5, reading, states, weights, wire
from pycaffe_lite.proto.caffe_pb2 import SolverParameter, SolverState

WEIGHTS_FILE_FIELD = 2
RESUME_STATE = "resume_state"  # a field, or a dataset, that Caffe does not look at
RESUME_VERSION = 1


class State(NamedTuple):
    iteration: int
    steps: int
    weights_file: str
    resume: dict[str, Any]


def prefix_of(param: SolverParameter, solver_file: str) -> str:
    """With no prefix, or only a folder, snapshots are named after the solver's file."""
    prefix = as_path(os.fsdecode(param.snapshot_prefix))
    stem = os.path.splitext(solver_file)[0] or "solver"
    return os.path.join(prefix, os.path.basename(stem)) if os.path.isdir(prefix) else prefix or stem


def file_names(prefix: str, iteration: int, as_hdf5: bool) -> tuple[str, str]:
    """Of the weights and of the state."""
    stem = f"{prefix}_iter_{iteration}"
    ending = ".h5" if as_hdf5 else ""
    return f"{stem}.caffemodel{ending}", f"{stem}.solverstate{ending}"


def _name_weights(header: SolverState, name: bytes) -> None:
    """A file's name may be any bytes, which protobuf takes only by parsing."""
    header.MergeFromString(wire.field(WEIGHTS_FILE_FIELD, wire.DELIMITED, memoryview(name)))


def write(path: str, state: State, history: Sequence[Array], as_hdf5: bool) -> None:
    resume = json.dumps({"version": RESUME_VERSION, **state.resume})
    if not as_hdf5:
        header = SolverState(iter=state.iteration, current_step=state.steps, resume_state=resume)
        _name_weights(header, os.fsencode(state.weights_file))
        blobs = (wire.delimited(states.HISTORY_FIELD, arrays.encode(values)) for values in history)
        weights.write(
            path, [header.SerializeToString(), *(chunk for blob in blobs for chunk in blob)]
        )
        return
    room = sum(values.nbytes + hdf5.ROOM_FOR_AN_ITEM for values in history) + 2 * len(resume)
    with hdf5.writing(path, room) as file:
        file["iter"], file["current_step"] = np.array([[state.iteration], [state.steps]], np.int32)
        # Caffe reads a string of fixed length that includes its terminator.
        name = os.fsencode(state.weights_file)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")
        file[RESUME_STATE] = resume
        group = file.create_group("history")
        for index, values in enumerate(history):
            group[str(index)] = values


def read(path: FilePath, expected_values: int = 0) -> tuple[State, list[arrays.StoredBlob]]:
    """The weights are looked for beside the state first, so that the pair can be moved."""
    with using(path) as source:
        header, history = states.read(path, expected_values)
        require(min(header.iter, header.current_step) >= 0, "the iteration is negative")
        try:
            resume = dict(json.loads(header.resume_state or "{}"))
        except (ValueError, TypeError, RecursionError):
            raise InvalidInputError(f"its {RESUME_STATE} is damaged") from None
        require(resume.get("version", 1) == RESUME_VERSION, "a newer pycaffe_lite wrote this state")
        resume.setdefault("plateau", [header.minimum_loss, header.iter_last_event])  # SSD's
        named = as_path(header.learned_net)
        require("\0" not in named, "the name of its weights is damaged")
        if named and ".solverstate." in source.name:
            named += backups.suffix_of(source.name)  # the plain name is a later run's by now
        beside = source.parent / os.path.basename(named)
        weights_file = str(beside) if beside.is_file() else named
    return State(header.iter, header.current_step, weights_file, resume), history


def _owners(net: Net) -> list[Node]:
    return [node for node in net._graph.nodes if len(node.layer.blobs) > len(node.borrowed)]


def load_weights(net: Net, path: str, check: Callable[[], None]) -> None:
    """As `copy_from`, but a layer that is left out is an error: it would go on from its filler.

    `check` runs just before anything is loaded, when the weights have their final shapes.
    """
    if not path:
        require(
            all(node.has_weights for node in _owners(net)),
            "it names no weights: load them first, with solver.net.copy_from",
        )
        check()
        return
    room = sum(blob.count for node in net._graph.nodes for blob in node.layer.blobs)
    with using(path):
        stored = reading.read_weights(path, room)

    def check_all() -> None:
        wanted = Counter(node.name for node in _owners(net))
        missing = wanted - Counter(layer.name for layer in stored if layer.blobs)
        require(
            not missing,
            f"it has no weights for {', '.join(map(repr, missing))}, and a resume needs all: "
            "it is cut short, or another net's. To start from a part, give it as weights",
        )
        check()

    with using(path):
        net._load(stored, path, check_all)
