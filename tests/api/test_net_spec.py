import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite import layers as L
from pycaffe_lite import params as P
from pycaffe_lite.coord_map import coord_map_from_to, crop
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
