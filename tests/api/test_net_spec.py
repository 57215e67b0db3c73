import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite import layers as L
from pycaffe_lite import params as P
from pycaffe_lite.coord_map import coord_map_from_to, crop
from pycaffe_lite.proto import caffe_pb2
from tests.helpers import written


def small_net(pad=0, stride=2):
    n = caffe.NetSpec()
    n.data, n.label = L.Input(shape=[{"dim": [2, 1, 40, 40]}, {"dim": [2]}], ntop=2)
    n.conv = L.Convolution(n.data, num_output=2, kernel_size=3, pad=pad, param=[{"lr_mult": 2}])
    n.relu = L.ReLU(n.conv, in_place=True)
    n.pool = L.Pooling(n.relu, pool=P.Pooling.AVE, kernel_size=2, stride=2)
    n.up = L.Deconvolution(
        n.pool, convolution_param={"num_output": 1, "kernel_size": 4, "stride": stride}
    )
    return n


def test_names_and_settings():
    n = small_net()
    n.quiet = L.Silence(L.TanH(n.label), ntop=0)
    message = n.to_proto()
    assert [layer.name for layer in message.layer] == [
        "data",
        "conv",
        "relu",
        "pool",
        "up",
        "TanH1",
        "quiet",
    ]
    assert (
        message.layer[2].top,
        message.layer[1].param[0].lr_mult,
        message.layer[3].pooling_param.pool,
    ) == (["conv"], 2, 1)
    assert caffe.Net(written("n.prototxt", str(message)), caffe.TEST).blobs["up"].shape == (
        2,
        1,
        40,
        40,
    )
    assert [layer.name for layer in n.relu.to_proto().layer] == ["Input1", "Convolution1", "ReLU1"]


def test_mistakes():
    with pytest.raises(TypeError, match="Silence input 0 is not a Top"):
        L.Silence(L.Input(ntop=2), ntop=0)
    with pytest.raises(caffe.CaffeError, match="did you mean 'num_output'"):
        L.InnerProduct(L.Input(), num_outputs=3).to_proto()


def test_a_long_chain():
    top = L.Input()
    for _ in range(3000):
        top = L.ReLU(top)
    assert len(caffe.to_proto(top).layer) == 3001


def test_crop_aligns_an_impulse():
    n = small_net(pad=4)
    assert [np.ravel(x).tolist() for x in coord_map_from_to(n.up, n.data)] == [[1], [1], [-4]]
    n.out = crop(n.up, n.data)
    net = caffe.Net(n.to_proto(), caffe.TEST)
    net.params["conv"][0].data[...] = net.params["up"][0].data[...] = 1
    net.blobs["data"].data[..., 20:22, 10:12] = 1
    y = net.forward()["out"][0, 0]
    assert [np.average(index, weights=y) for index in np.indices(y.shape)] == [20.5, 10.5]
    for n, complaint in (small_net(stride=4), "scale mismatch"), (small_net(pad=4), "negative"):
        with pytest.raises(AssertionError, match=complaint):
            crop(n.data, n.up)


ODD_NAME = 'a"]; x -> y [label="<b>&amp;{|}\\N\n'


@pytest.mark.parametrize("rankdir", ["LR", "BT"])
def test_drawing_keeps_names_as_text(rankdir):
    n = small_net()
    n[ODD_NAME] = L.Eltwise(n.up, n.data)
    message, shown = n.to_proto(), ODD_NAME.replace("\n", "\\n")
    svg = ElementTree.fromstring(caffe.draw.draw_net(message, rankdir, "svg"))
    assert {shown, "conv", "AVE, kernel 2"} <= {element.text for element in svg}
    bare = re.sub(r'"(\\.|[^"\\])*"', "", caffe.draw.draw_net(message, rankdir, "dot").decode())
    assert bare.count("->") == len(caffe.draw.get_pydot_graph(message, rankdir).get_edges()) == 6
    caffe.draw.draw_net_to_file(message, "net.png", rankdir)
    with Image.open("net.png") as picture:
        assert (picture.width > picture.height) == (rankdir == "LR")


@caffe.register_layer("Keeper")
class Keeper(caffe.Layer):
    pass


def with_own_block(block):
    n = caffe.NetSpec()
    n.y = L.Keeper(keeper_param=block)
    return n.to_proto()


def block_of(source):
    return caffe.Net(source, caffe.TEST).layers[0].extra_params["keeper_param"]


def test_an_own_block_is_written_as_any_other():
    message = with_own_block({"k": np.int64(2), "inner": {"on": True}, "sizes": [1, 2.5]})
    expected = "keeper_param { k: 2 inner { on: true } sizes: 1 sizes: 2.5 }"
    solver = caffe_pb2.SolverParameter(net_param=message)
    for text in str(message), str(message.layer[0]), str(solver):
        assert expected in " ".join(text.split())
        assert "unknown_field" not in text
    assert pickle.loads(pickle.dumps(message)) == message


@pytest.mark.parametrize(
    "block",
    [
        {},
        {"text": 'é"\\\n', "one": [1], "none": [], "x": -1e-9, "whole": 2.0, "far": float("inf")},
        {"each": [{"a": 1}, {"a": [2]}], "only": [{"a": {"b": "c"}}]},
        {"no text form": None, "rows": [[1], [2]]},
    ],
)
def test_an_own_block_reads_back_the_same(block):
    message = with_own_block(block)
    assert repr(block_of(message)) == repr(block)
    for text in str(message), text_format.MessageToString(message):
        assert repr(block_of(written("n", text))) == repr(block)


def test_an_own_block_as_the_first_release_wrote_it():
    text = r'layer { type: "Keeper" unknown_field { block: "keeper_param" json: "{\"k\": 2}" } }'
    assert block_of(written("n", text)) == {"k": 2}
    with pytest.raises(caffe.CaffeError, match="keeper_param"):
        block_of(written("n", text.replace("2}", "2")))
