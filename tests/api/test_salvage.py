"""What the commands make of a caffemodel whose prototxt is lost."""

from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli import main
from pycaffe_lite.proto.caffe_pb2 import NetParameter, V1LayerParameter
from pycaffe_lite.proto.reading import read_net
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize, written

TEXT = (
    'name: "lost"\n'
    + inputs(data=(1, 3, 6, 6))
    + conv("first", "data", 2)
    + layer("ReLU", "relu", "first", "loss_weight: 0.5", tops="first")
    + layer("Dropout", "drop", "first")
    + layer("Split", "own", "first", tops="a b")
    + layer("Eltwise", "sum", "a b drop")
    + dense("fc", "sum", 4)
)


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(words) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def process_is_left_alone(monkeypatch):
    monkeypatch.setattr("pycaffe_lite.cli._set_up", lambda *arguments, **options: None)


def saved(net):
    Path("net.caffemodel").write_bytes(net.SerializeToString())
    return "net.caffemodel"


def test_the_text_comes_back_as_it_was_written(run):
    randomize(net_of(TEXT, caffe.TRAIN)).save("net.caffemodel")
    assert run("upgrade", "net.caffemodel", "found.prototxt") == ""
    assert read_net("found.prototxt") == read_net("net.prototxt")
    run("upgrade", "net.caffemodel", "found.prototxt")
    assert "another name" in run("upgrade", "net.caffemodel", "net.prototxt", status=1)
    assert Path("net.prototxt").read_text() == TEXT


def test_a_training_net_loads_in_the_other_phase(run):
    source = "dummy_data_param { shape { dim: [1, 2] } } include { phase: TRAIN }"
    net_of(layer("DummyData", "x", "", source) + dense("fc", "x", 3), caffe.TRAIN).save("n.bin")
    assert "Layer 'x': it reads the training data" in run("upgrade", "n.bin", "found.prototxt")
    assert caffe.Net("found.prototxt", "n.bin", caffe.TEST).blobs["fc"].shape == (1, 3)


def test_the_old_syntax_with_no_input_size(run):
    old = NetParameter(input=["x"])
    fc = old.layers.add(name="fc", type=V1LayerParameter.INNER_PRODUCT, bottom=["x"], top=["y"])
    fc.inner_product_param.num_output = 1
    fc.blobs.add(num=1, channels=1, height=1, width=2, data=[2, 3])
    fc.blobs.add(num=1, channels=1, height=1, width=1, data=[1])
    assert "InnerProduct  1 x 1 x 1 x 2, 1 x 1 x 1 x 1" in run("summary", saved(old))
    assert "input's shape" in run("upgrade", "net.caffemodel", "found.prototxt")
    net = caffe.dnn.readNet("found.prototxt", "net.caffemodel")
    net.setInput(np.float32([[1, 10]]))
    assert_close(net.forward(), [[33]])


@pytest.mark.parametrize("number", [149, 166, 204], ids=["another block's", "free", "unfit"])
def test_a_forks_field_is_neither_lost_nor_misread(run, number):
    net = NetParameter()
    message = net.layer.add(name="zoom", type="Interp", bottom=["x"], top=["y"])
    tag = bytes([(number << 3 | 2) & 0x7F | 0x80, number >> 4])
    message.MergeFromString(tag + b"\x02\x18\x08")  # a block whose field 3 is 8
    assert "Layer 'zoom': a fork's fields" in run("upgrade", saved(net), "found.prototxt")
    assert f"  {number} {{\n    3: 8\n  }}\n" in Path("found.prototxt").read_text()
    with pytest.raises(caffe.CaffeError):
        read_net("found.prototxt")


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_summary(run, save):
    getattr(net_of(TEXT), save)("weights")
    rows = {
        line.split()[0]: " ".join(line.split()) for line in run("summary", "weights").splitlines()
    }
    assert rows["first"].endswith("2 x 3 x 3 x 3, 2 56")
    assert rows["Total"] == "Total 188"
    assert not any(name.endswith("_split") for name in rows)


def test_draw(run):
    net_of(TEXT).save("net.caffemodel")
    run("draw", "net.caffemodel", "found.dot")
    assert Path("found.dot").read_bytes() == caffe.draw.draw_net("net.prototxt", ext="dot")


def test_weights_without_a_net(run):
    net = NetParameter()
    net.layer.add(name="fc").blobs.add(data=[1]).shape.dim.append(1)
    assert "fc" in run("summary", saved(net))
    assert "weights alone" in run("upgrade", "net.caffemodel", "found.prototxt", status=1)
    net_of(TEXT).save_hdf5(written("net.h5", ""))
    assert "settings" in run("draw", "net.h5", "found.dot", status=1)
