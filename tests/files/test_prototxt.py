from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2, reading
from tests.helpers import conv, inputs, layer, net_of, written
from tests.recordings.player import cases

NET = inputs(x=(1, 2, 5, 5)) + "# a comment\n" + conv("y", "x", 3)


def test_the_parser_agrees_with_protobufs_on_every_recorded_file():
    texts = {
        entry["text"]
        for each in cases("layers", "nets")
        for entry in each.values[1]["files"].values()
        if "text" in entry
    }
    for text in (text for text in texts if "2.f" not in text):  # Python's parser lacks that form
        assert reading.parse_text(text.encode(), caffe_pb2.NetParameter()) == text_format.Parse(
            text, caffe_pb2.NetParameter()
        )


@pytest.mark.parametrize(
    "content",
    [
        NET.encode("utf-8-sig"),
        NET.replace("\n", "\r\n").encode(),
        NET.replace("\n", "\r").encode(),
        NET.replace(" ", "\t").replace('"', "'").encode(),
        NET.replace("a comment", "卷积").encode("gbk"),
        NET.replace("a comment", "café").encode("latin-1") + b"# no newline",
    ],
    ids=["bom", "crlf", "cr", "tabs_and_quotes", "gbk", "latin1"],
)
def test_ordinary_files_load(content):
    path = Path("réseau 网.prototxt")
    path.write_bytes(content)
    assert caffe.Net(path, caffe.TEST).blobs["y"].shape == (1, 3, 3, 3)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "empty"),
        ("<!DOCTYPE html><html>", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS"),
        ('net: "a.prototxt"\nbase_lr: 0.1', "solver, not a net"),
        (NET + 'layers { name: "r" type: RELU }', "mixed"),
        (NET + 'layers { name: "r" type: "ReLU" }', "write `layer`"),
        (
            NET.replace("kernel_size", "kernal_size"),
            r"layer 'y': line 3, column \d+.*did you mean 'kernel_size'",
        ),
        (NET.replace('"Convolution"', '"Convolusion"'), "did you mean 'Convolution'"),
        (NET.replace("convolution_param", "convolutoin_param"), "did you mean 'convolution_param'"),
        (NET.replace('bottom: "x"', 'bottom: "X"'), "did you mean 'x'"),
        (NET.replace("output: 3", "output: -3"), "out of range"),
        (NET.replace("output: 3", "output: 3 num_output: 4"), "given twice"),
        (NET[:-3], "end of the file"),
        (NET + 'name: "open', "does not end"),
        (layer("Data", "d", settings=r'data_param { source: "C:\data\mnist" }'), "backslash"),
        (layer("Data", "d", settings=r'data_param { source: "C:\new\train" }'), "backslash"),
        ("layer { a_param " + "{ a " * 100, "nested"),
        (inputs(x=(2**20, 2**20)), "limit"),
        (inputs(x=[1] * 33), "32 axes"),
        (inputs(x=(2, -1)), "negative"),
        ('input: "x" input_dim: 1 input_dim: 2', "four values"),
    ],
)
def test_mistakes_are_named(text, complaint):
    with pytest.raises(caffe.CaffeError, match=rf"net.prototxt: .*{complaint}"):
        net_of(text)


def test_all_unknown_names_are_listed_at_once():
    text = (
        NET.replace("kernel_size", "kernel")
        + layer("Bend", "a", "y", "bend_param { k: 1 }")
        + layer("Twist", "b", "a")
    )
    with pytest.raises(
        caffe.CaffeError, match=r"(?s)(?=.*'kernel')(?=.*'Bend')(?=.*'Twist').*register_layer"
    ):
        net_of(text)


def test_a_layer_of_another_phase_may_be_unknown():
    assert net_of(
        NET
        + layer(
            "MultiBoxLoss", "loss", "y", "include { phase: TRAIN } multibox_loss_param { a: 1 }"
        )
    ).outputs == ["y"]


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 100)
    with pytest.raises(caffe.CaffeError, match="may hold"):
        net_of(NET)


def test_a_very_deep_net():
    net = net_of(
        inputs(b0=(2,))
        + "".join(
            layer("Power", f"b{i + 1}", f"b{i}", "power_param { shift: 1 }") for i in range(3000)
        )
    )
    assert (
        net.forward(b0=[0, 1])["b3000"].tolist()
        == net.freeze().forward(b0=np.arange(2))["b3000"].tolist()
        == [3000, 3001]
    )


@pytest.mark.parametrize(
    ("head", "scale"), [('layer { type: "ImageData"', 1), ("layers { type: IMAGE_DATA", 0.5)]
)
def test_a_data_blocks_own_scale_counts_only_in_old_files(head, scale, caplog):
    """As in Caffe 1.0."""
    from PIL import Image

    Image.new("L", (2, 2), 10).save("p.png")
    settings = f'source: "{written("list", "p.png 0")}" batch_size: 1 scale: 0.5'
    net = net_of(f'{head} name: "d" top: "d" top: "l" image_data_param {{ {settings} }} }}')
    assert net.forward()["d"].max() == 10 * scale
    assert ("belongs in transform_param" in caplog.text) == (scale == 1)
