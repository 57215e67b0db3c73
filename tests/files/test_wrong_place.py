"""A sound file, given as a file of another kind, is called by what it is."""

import itertools
from pathlib import Path

import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import reading, states
from pycaffe_lite.proto.caffe_pb2 import BlobProto, NetParameter
from tests.helpers import ROOT, command

STORED = ROOT / "tests/stored/0.1.0"
READERS = {
    "net": reading.read_net,
    "solver": reading.read_solver,
    "weights": reading.read_weights,
    "state": states.read,
    "mean": reading.read_blob,
}
FILES = {  # the reader that each is for, and what the others call it
    STORED / "run_net.prototxt": ("net", "a net"),
    STORED / "run.prototxt": ("solver", "a solver[,']"),
    STORED / "run_iter_3.caffemodel": ("weights", "a caffemodel,"),
    STORED / "run_iter_3.caffemodel.h5": ("weights", "a caffemodel of HDF5 weights"),
    STORED / "run_iter_3.solverstate": ("state", "a solver state,"),
    STORED / "run_iter_3.solverstate.h5": ("state", "a solver state in HDF5"),
    STORED / "two_steps_on.npy": (None, "a NumPy array"),
    Path("v1"): ("weights", "a caffemodel,"),
    Path("mean"): ("mean", "a binaryproto"),
    Path("legacy_mean"): ("mean", "a binaryproto"),
    Path("dataset"): (None, "an HDF5 file"),
    Path("inline_solver"): ("solver", "a solver[,']"),
}


@pytest.fixture(autouse=True)
def other_files():
    blob = caffe.io.array_to_blobproto(np.full((1, 3, 200, 200), 100.1))
    Path("mean").write_bytes(blob.SerializeToString())
    legacy = BlobProto(num=1, channels=1, height=1, width=2, data=[1, 2])
    Path("legacy_mean").write_bytes(legacy.SerializeToString())
    old = NetParameter(name="n" * 35, layers=[{"name": "f", "blobs": [blob]}])
    Path("v1").write_bytes(old.SerializeToString())
    Path("inline_solver").write_text('# \x01\nnet_param { name: "n" layer {} } type: "SGD"')
    with h5py.File("dataset", "w") as file:
        file["data"] = file["label"] = [1.0]


@pytest.mark.parametrize(
    ("path", "place"), list(itertools.product(FILES, READERS)), ids=lambda x: getattr(x, "name", x)
)
def test_every_pair(path, place):
    own_place, name = FILES[path]
    if place == own_place:
        assert READERS[place](path)
        return
    with pytest.raises(caffe.CaffeError, match=f"{path.name}: this is {name}"):
        READERS[place](path)


def test_bytes_in_memory_and_upgrade():
    model, state = STORED / "run_net.prototxt", STORED / "run_iter_3.solverstate"
    with pytest.raises(caffe.CaffeError, match="this is a solver state"):
        caffe.dnn.readNetFromCaffe(model.read_bytes(), state.read_bytes())
    with pytest.raises(caffe.CaffeError, match="this is a solver state"):
        caffe.dnn.readNetFromCaffe(state.read_bytes())
    assert "this is a solver state" in command("upgrade", state, "new", succeeds=False)
