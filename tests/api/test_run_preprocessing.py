"""`run` prepares its input as the data layer in the caffemodel did, or asks for the flags."""

import os
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.cli import main
from pycaffe_lite.proto import wire
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from tests.helpers import assert_close, command, inputs, layer, net_of, written

RGB = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype=np.uint8)
X = RGB[None, ..., ::-1].transpose(0, 3, 1, 2).astype(float)
MEAN = np.reshape([10, 20, 30], (3, 1, 1))
TRANSFORM = "transform_param { mean_value: [10, 20, 30] scale: 0.5 }"
BODY = layer("Concat", "y", "x")


@pytest.fixture(autouse=True)
def files(monkeypatch):
    monkeypatch.setattr("pycaffe_lite.legacy.setup.Setup.apply", lambda _: None)
    Image.fromarray(RGB).save("p.png")
    written("n", inputs(x=X.shape) + BODY)


def store(text, path="w"):
    Path(path).write_bytes(text_format.Parse(text, NetParameter()).SerializeToString())


def data(settings=TRANSFORM, tops="x label", kind="Data"):
    return layer(kind, "source", settings=settings, tops=tops)


def save_mean(path, values):
    Path(path).write_bytes(caffe.io.array_to_blobproto(values).SerializeToString())


def result(words="n w p.png"):
    assert main(["run", *words.split(), "-o", "y.npy"]) == 0
    return np.load("y.npy")


def refusal(capsys, words="n w p.png"):
    assert main(["run", *words.split(), "-o", "y.npy"]) == 1
    error = capsys.readouterr().err
    assert "--mean" in error and "--scale" in error
    return error


def test_the_result_is_that_of_the_nets_own_data_layer():
    written("list", "p.png 0\n")
    source = data(
        TRANSFORM + ' image_data_param { source: "list" batch_size: 1 }', kind="ImageData"
    )
    net = net_of(source + BODY)
    net.save("w")
    said = command("run", "n", "w", "p.png", "-o", "y.npy")
    assert "--mean 10.0,20.0,30.0 --scale 0.5, from layer 'source' of w" in said
    assert_close(np.load("y.npy"), net.forward()["y"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("--mean 1", (X - 1) / 2), ("--scale 2", (X - MEAN) * 2), ("--mean 0 --scale 1", X)],
)
def test_each_flag_overrides(flags, expected):
    store(data())
    assert_close(result(f"n w p.png {flags}"), expected)


@pytest.mark.parametrize(
    "text",
    [
        data(tops="picture label"),
        data(kind="AForksOwnData"),
        data("include { phase: TRAIN }") + data(TRANSFORM + "include { phase: TEST }"),
        data("transform_param { scale: 9 }", tops="mask") + data(),
        f'layers {{ name: "d" type: DATA top: "x" {TRANSFORM} }}',
        'layers { name: "d" type: DATA top: "x" data_param { mean_file: "mean" scale: 0.5 } }',
        'layers { top: "x" layer { name: "d" type: "data" meanfile: "mean" scale: 0.5 } }',
    ],
)
def test_every_form_of_a_data_layer(text):
    save_mean("mean", MEAN + np.zeros(X.shape))
    store(text)
    assert_close(result(), (X - MEAN) / 2)


def test_a_forks_fields_do_not_matter():
    message = text_format.Parse(data(), NetParameter()).layer[0].SerializeToString()
    own = wire.delimited(100, wire.delimited(8, [b"\xff is no ResizeParameter"]))
    Path("w").write_bytes(b"".join(wire.delimited(100, [message, *own])))
    assert_close(result(), (X - MEAN) / 2)


@pytest.mark.parametrize(
    "text", [data(""), data(kind="Input"), data(tops="other x"), data("", "x") + data(tops="other")]
)
def test_what_was_not_transformed_is_not(text):
    store(text)
    assert_close(result(), X)


def test_each_input_has_its_own():
    written("n", inputs(x=X.shape, z=X.shape) + layer("Concat", "y", "x z"))
    store(data() + data("transform_param { scale: 3 }", "z"))
    assert_close(result("n w p.png p.png"), np.concatenate([(X - MEAN) / 2, 3 * X], 1))


def test_a_mean_file_may_lie_beside_the_weights(capsys):
    os.mkdir("model")
    store(data('transform_param { mean_file: "/their/disk/mean.binaryproto" }'), "model/w")
    assert "/their/disk/mean.binaryproto" in refusal(capsys, "n model/w p.png")
    assert_close(result("n model/w p.png --mean 1"), X - 1)
    save_mean("model/mean.binaryproto", X[..., ::-1])
    assert_close(result("n model/w p.png"), X - X[..., ::-1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (data() + data("transform_param { scale: 3 }"), "disagree"),
        (data("transform_param { mean_value: [1, 2] }"), "does not suit"),
        (data("transform_param { scale: 0 }"), "scale is 0"),
        (data(tops="raw") + layer("Power", "p", "raw", tops="x"), "came before"),
        (data("python_param { param_str: \"{'mean': 9}\" }", kind="Python"), "Python layer"),
    ],
)
def test_what_cannot_be_applied_needs_the_flags(text, cause, capsys):
    store(text)
    assert cause in refusal(capsys)
    assert_close(result("n w p.png --mean 1 --scale 2"), (X - 1) * 2)


def test_a_deploy_file_that_scales_by_itself_needs_the_flags(capsys):
    written("n", inputs(x=X.shape) + layer("Power", "y", "x", "power_param { scale: 0.5 }"))
    store(data())
    assert "'y' may do it already" in refusal(capsys)


def test_whole_numbers_are_pixels_and_floats_are_ambiguous(capsys):
    store(data())
    np.save("bytes.npy", X.astype(np.uint8))
    np.save("floats.npy", X)
    assert_close(result("n w bytes.npy"), (X - MEAN) / 2)
    assert "preprocessed already" in refusal(capsys, "n w floats.npy")
    assert_close(result("n w floats.npy --mean 0 --scale 1"), X)
