"""A path that a prototxt names destroys nothing but the layer's own earlier output."""

import os
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import inputs, layer, net_of, written

PAIR = inputs(data=(2, 3), label=(2,))
LISTED = 'hdf5_data_param { source: "list" batch_size: 2 }'
READER = layer("HDF5Data", "in", "", LISTED, "data label")


def hdf5_output(name="o"):
    return layer("HDF5Output", name, "data label", 'hdf5_output_param { file_name: "out" }', "")


def flow_writer(settings='file: "out"'):
    writer = layer("FLOWriter", "w", "flow", f"writer_param {{ {settings} }}", "")
    return net_of(inputs(flow=(1, 2, 1, 1)) + writer)


def write_training_data():
    with h5py.File("out", "w") as file:
        file["data"], file["label"] = np.ones((2, 3, 1, 1)), np.ones((2, 1, 1, 1))


def write_and_add_notes():
    net_of(PAIR + hdf5_output()).forward()
    with h5py.File("out", "r+") as file:
        file["notes"] = [1]


def assert_spared(run, complaint):
    before = Path("out").read_bytes()
    with pytest.raises(caffe.CaffeError, match=complaint):
        run()
    assert Path("out").read_bytes() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: written("out", "a year's work"),
        write_training_data,
        write_and_add_notes,
        lambda: net_of(PAIR).save_hdf5("out"),
        lambda: net_of(PAIR + hdf5_output("another")).forward(),
    ],
)
def test_other_files_are_refused(make):
    running = net_of(PAIR + hdf5_output())
    running.forward()
    os.remove("out")
    make()
    for net in running, net_of(PAIR + hdf5_output()), flow_writer():
        assert_spared(net.forward, "out: layer '[ow]': .*not an earlier output")


def test_hdf5_output_replaces_its_own():
    for value in 1, 2:
        net_of(PAIR + hdf5_output()).forward(data=np.full((2, 3), value), label=[0, 0])
    with h5py.File("out") as file:
        assert file["data"][()].ravel().tolist() == [2] * 6
    assert sorted(os.listdir()) == ["net.prototxt", "out"]


def test_its_own_output_is_spared_once_the_net_reads_it():
    net_of(PAIR + hdf5_output()).forward()
    written("list", "./out")
    assert_spared(net_of(READER + hdf5_output()).forward, "an input of the net")


def test_a_test_net_spares_the_input_of_training():
    net_of(PAIR + hdf5_output()).forward()
    written("list", "out")
    nets = f"train_net_param {{ {READER} }} test_net_param {{ {PAIR + hdf5_output()} }}"
    solver = caffe.get_solver(written("solver", f"{nets} test_iter: 1 test_interval: 1"))
    assert_spared(solver.test_nets[0].forward, "an input of the net")


@pytest.mark.parametrize(
    ("settings", "path"), [('file: "out"', "out"), ('folder: "."', "0000000.flo")]
)
def test_a_flow_from_elsewhere_is_kept(settings, path):
    truth = struct.pack("<4s2i2f", b"PIEH", 1, 1, 7, 8)
    Path(path).write_bytes(truth)
    for value in 1, 2:
        flow_writer(settings).forward(flow=np.full((1, 2, 1, 1), value))
    assert Path(path).read_bytes() == struct.pack("<4s2i2f", b"PIEH", 1, 1, 2, 2)
    assert [each.read_bytes() for each in Path().glob(f"{path}.*")] == [truth]
