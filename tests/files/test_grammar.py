"""What protobuf's C++ parser reads. The expected values are that parser's."""

import math
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import reading, strings
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter
from tests.helpers import command, dense, inputs, layer, net_of, randomize

GBK = "测试".encode("gbk")


def parsed(fields):
    return reading.parse_text(b"layer { %s }\n" % fields, NetParameter()).layer[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"loss_weight: - 1", {"loss_weight": [-1]}),
        (b"loss_weight: -\n# why\n\t2.5e-1F", {"loss_weight": [-0.25]}),
        (b"loss_weight: [1., .5, 1.e1, 3f]", {"loss_weight": [1, 0.5, 10, 3]}),
        (b"loss_weight: - Infinity", {"loss_weight": [-math.inf]}),
        (b"loss_weight: 1" + b"0" * 60, {"loss_weight": [math.inf]}),
        (
            b"input_param < shape: [{dim: [0X1f, 010, - 0x2, 00]}] >",
            {"input_param": {"shape": [{"dim": [31, 8, -2, 0]}]}},
        ),
        (b"propagate_down: [t, False, 01, 0x0]", {"propagate_down": [True, False, True, False]}),
        (b"phase: 0x1; top: [],\v\fbottom:'a'bottom:'b'", {"phase": 1, "bottom": ["a", "b"]}),
        (b"# \x01\x1a\xff\n name: 'a'", {"name": "a"}),
        (b"# old\r name: 'a'\n", {}),
        (b"name: 'a\rb\x01#' \"c\" # d\n 'e'", {"name": "a\rb\x01#ce"}),
        (rb"name: '\x41\X42\103\?\'\u00e9\ud83d\ude00\U0001F600'", {"name": "ABC?'é😀😀"}),
        (b"name: '" + rb"a\n" * 3000 + b"'", {"name": "a\n" * 3000}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_forms(text, expected):
    assert parsed(text) == LayerParameter(**expected)


@pytest.mark.parametrize(
    "text", [b"loss_weight: - - 1", b"loss_weight: -", b"propagate_down: 2", b"phase: 08", b"\x01"]
)
def test_what_it_refuses(text):
    with pytest.raises(caffe.CaffeError, match="line 1, column"):
        parsed(text)


def test_a_character_may_be_split_between_strings():
    assert parsed(rb"name: '\303' '\251'").name == "é"


@pytest.fixture
def gbk_net():
    text = inputs(x=(1, 2)) + dense("N1", "x", 2) + dense("N2", "N1", 2)
    content = text.encode().replace(b"N1", GBK).replace(b"N2", GBK[::-1])
    Path("n.prototxt").write_bytes(b'name: "\xff" ' + content)
    return randomize(caffe.Net("n.prototxt", caffe.TEST))


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_names_that_are_not_utf8_keep_their_bytes(gbk_net, save):
    getattr(gbk_net, save)("w")
    assert GBK in Path("w").read_bytes()
    again = caffe.Net("n.prototxt", caffe.TEST, weights="w")
    (output,) = again.outputs
    assert len(again.params) == 2
    assert np.array_equal(again.forward(x=[[1, 2]])[output], gbk_net.forward(x=[[1, 2]])[output])


def test_such_names_in_a_message_and_through_upgrade(gbk_net):
    gbk_net.save("w")
    message = NetParameter.FromString(Path("w").read_bytes())
    assert list(caffe.Net(message, caffe.TEST).params) == list(gbk_net.params)
    command("upgrade", "n.prototxt", "new.prototxt")
    assert strings.serialized(reading.read_net("new.prototxt")).count(GBK) == 3
    assert "\\xb2\\xe2" in caffe.draw.draw_net("n.prototxt", ext="svg").decode()


@pytest.mark.parametrize("bare", ['input: "x"', 'input: "unread"', 'input: ["x", "y"]'])
def test_a_bare_input_that_no_layer_needs_is_dropped(bare):
    net = net_of(bare + inputs(x=(2, 3)) + layer("ReLU", "y", "x"))
    assert (net.inputs, list(net.blobs), net.blobs["y"].shape) == (["x"], ["x", "y"], (2, 3))


def test_a_bare_input_that_a_layer_needs_stays():
    message = NetParameter(input=["x"], layer=[{"type": "ReLU", "bottom": ["x"], "top": ["x"]}])
    assert reading.read_net(message).layer[0].top == ["x"]
    assert reading.read_net(message).layer[0].type == "Input"


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("input_dim: [1, 2, 3, 4, 5]", (1, 2, 3, 4)),
        ("input_dim: [1, 2, 3, 4] input_shape { dim: 7 }", (7,)),
        ("input_shape { dim: 7 } input_shape { dim: 8 }", (7,)),
        (
            'input_dim: [1, 2, 3, 4] layers { layer { type: "relu" k: 3 } bottom: "x" top: "y" }',
            (1, 2, 3, 4),
        ),
    ],
)
def test_what_caffe_ignores_is_ignored_with_a_warning(text, shape, caplog):
    assert net_of('input: "x" ' + text).blobs["x"].shape == shape
    assert "ignored" in caplog.text
