"""A command writes nothing that is wrong, and replaces only a file of the kind that it writes."""

import io
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.cli import main
from tests.helpers import command, conv, dense, inputs, layer, net_of, randomize, written

NET = inputs(x=(1, 3, 4, 4)) + conv("c", "x", 3, 1) + dense("y", "c", 2)
WRITERS = {
    "out.onnx": "export net.prototxt w",
    "out.npy": "run net.prototxt w p.png -o",
    "out.npz": "run net.prototxt w p.png -o",
    "out.txt": "run net.prototxt w p.png -o",
    "out.jpg": "run net.prototxt w p.png --blob c -o",
    "out.png": "draw net.prototxt",
    "out.dot": "draw net.prototxt",
    "out.svg": "plot log -o",
    "out.pdf": "plot log -o",
    "out.prototxt": "upgrade net.prototxt",
    "out.solver": "upgrade solver",
    "out.caffemodel": "upgrade w",
}
PICTURES = {"out.jpg", "out.png", "out.dot", "out.svg", "out.pdf"}


@pytest.fixture(autouse=True)
def files(monkeypatch):
    monkeypatch.setattr("pycaffe_lite.legacy.setup.Setup.apply", lambda _: None)
    randomize(net_of(NET)).save("w")
    Image.new("RGB", (4, 4), "red").save("p.png")
    written("log", "Iteration 1, loss = 2\n")
    written("solver", 'net: "net.prototxt" base_lr: 1 lr_policy: "fixed" snapshot_prefix: "s"')


def status(words, *more):
    return main([*words.split(), *more])


def foreign_files():
    caffe.SGDSolver("solver").snapshot()
    with h5py.File("data.h5", "w") as file:
        file["x"] = [1]
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("notes.txt", "mine")
    mean = caffe.proto.caffe_pb2.BlobProto(num=1, channels=1, height=1, width=1, data=[1])
    mean.shape.dim.append(1)
    stored = [Path(name).read_bytes() for name in ("s_iter_0.solverstate", "data.h5")]
    return [*stored, archive.getvalue(), mean.SerializeToString(), b"a year's work\n", b"\1\2\3"]


def test_an_output_replaces_its_own_kind_and_no_other(capsys):
    for name, words in WRITERS.items():
        written(name, "")
        assert status(words, name) == status(words, name) == 0, name
    contents = {name: Path(name).read_bytes() for name in WRITERS}
    foreign = foreign_files()
    for name, words in WRITERS.items():
        alike = PICTURES if name in PICTURES else {name}
        for content in [contents[other] for other in contents.keys() - alike] + foreign:
            Path(name).write_bytes(content)
            assert status(words, name) == 1, (name, content[:20])
            assert f"{name}: this file is" in capsys.readouterr().err
            assert Path(name).read_bytes() == content


def test_upgrade_keeps_the_model_that_it_replaces():
    randomize(net_of(NET), seed=1).save("second")
    before = Path("second").read_bytes()
    assert status("upgrade w second") == 0
    assert Path("second.1").read_bytes() == before != Path("second").read_bytes()


@pytest.mark.parametrize(
    ("more", "kept"),
    [
        ("p.png -o p.png", "p.png"),
        ("p-0.png p.png -o q/../p.png", "p.png"),
        ("p-0.png p-1.png -o p.png", "p-1.png"),
        ("p.png --mean mean.npy -o mean.npy", "mean.npy"),
    ],
)
def test_run_replaces_none_of_its_inputs(more, kept, capsys):
    os.mkdir("q")
    np.save("mean.npy", [1, 2, 3])
    for name in "p-0.png", "p-1.png":
        Image.new("RGB", (4, 4), "blue").save(name)
    before = Path(kept).read_bytes()
    assert status(f"run net.prototxt w --blob c {more}") == 1
    assert "this input" in capsys.readouterr().err
    assert Path(kept).read_bytes() == before


@pytest.mark.parametrize(
    "words",
    [
        "run renamed w p.png -o new.npy",
        "run renamed p.png -o new.npy",
        "export renamed w new.onnx",
        "export renamed new.onnx",
        "test -model renamed -weights w",
    ],
)
def test_a_layer_without_weights_is_an_error(words):
    written("renamed", NET.replace('"y"', '"fc8"'))
    error = command(*words.split(), succeeds=False).splitlines()[-1]
    assert "no weights were given" in error and "'fc8'" in error
    assert not list(Path().glob("new.*"))


def test_a_bilinear_filler_needs_no_weights():
    settings = """convolution_param { num_output: 3 group: 3 kernel_size: 4 stride: 2 pad: 1
        bias_term: false weight_filler { type: "bilinear" } }"""
    written("n", inputs(x=(1, 3, 4, 4)) + layer("Deconvolution", "y", "x", settings))
    assert status("run n p.png -o y.npy") == status("export n n.onnx") == 0
    assert np.load("y.npy")[0, :, 3, 3].tolist() == [0, 0, 255]
