import traceback

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import inputs, layer, net_of


class Gain(caffe.Layer):
    def __init__(self):
        self.calls, self.name, self.top, self.weights = [], 1, 2, 3

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[0] = float(self.param_str)

    def reshape(self, bottom, top):
        self.calls.append("reshape")
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        self.calls.append("forward")
        top[0].data[...] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[0] += np.vdot(top[0].diff, bottom[0].data)
        bottom[0].diff[...] = self.blobs[0].data * top[0].diff


def python_layer(cls, module=__name__, text="3"):
    return layer(
        "Python",
        "g",
        "t",
        f'python_param {{ module: "{module}" layer: "{cls}" param_str: "{text}" }}',
    )


def net_with(middle, **options):
    return net_of(
        "force_backward: true "
        + inputs(x=(2,))
        + layer("AbsVal", "t", "x")
        + middle
        + layer("AbsVal", "y", "g"),
        **options,
    )


def test_a_python_layer(typed):
    net = net_with(python_layer("Gain"), dtype=typed.dtype)
    gain = net.layer_dict["g"]
    assert (gain.type, gain.phase, gain.blobs[0].dtype) == ("Python", caffe.TEST, typed.dtype)
    assert net.forward(x=[1, -2])["y"].tolist() == [3, 6]
    assert gain.calls == ["reshape", "reshape", "forward"]
    assert net.backward(y=[1, 1])["x"].tolist() == [3, -3]
    assert net.params["g"][0].diff == 3
    net.params["g"][0].data[0] = 5
    net.save("w")
    assert net_with(python_layer("Gain"), weights="w").freeze().forward(x=[1, 2, 3])[
        "y"
    ].tolist() == [5, 10, 15]


def test_its_exception_keeps_its_traceback():
    with pytest.raises(ValueError, match="not a number") as caught:
        net_with(python_layer("Gain", text="not a number"))
    assert "float(self.param_str)" in "".join(traceback.format_tb(caught.tb))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (python_layer("Gain", "absent"), "PYTHONPATH"),
        (python_layer("Gian"), "did you mean 'Gain'"),
        (python_layer("Popen", "subprocess"), "not a subclass"),
    ],
)
def test_what_is_not_a_layer_is_refused(text, complaint):
    with pytest.raises(caffe.CaffeError, match=f"layer 'g'.*{complaint}"):
        net_with(text)


def test_the_switch():
    caffe.allow_python_layers(False)
    with pytest.raises(caffe.CaffeError, match="switched off"):
        net_with(python_layer("Gain"))


def test_a_registered_layer_gets_unknown_blocks():
    @caffe.register_layer("Blocky")
    class Blocky(Gain):
        def setup(self, bottom, top):
            pass

    block = 'blocky_param { a: 1 a: 2.5 b: "s" mode: FAST on: true one: [1] inner { c: -3 } }'
    expected = {"a": [1, 2.5], "b": "s", "mode": "FAST", "on": True, "one": [1], "inner": {"c": -3}}
    assert net_with(layer("Blocky", "g", "t", block)).layer_dict["g"].extra_params == {
        "blocky_param": expected
    }
    with pytest.raises(caffe.CaffeError, match="'botom'"):
        net_with(layer("Blocky", "g", "t", 'botom: "x"'))
