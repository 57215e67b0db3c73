"""Each way to turn Winograd off gives plain sums, which count whole numbers without error."""

import numpy as np
import pytest
import scipy.ndimage

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from tests.helpers import inputs, layer, net_of, pinned

MASK = np.random.default_rng(0).random((24, 24)) < 0.03
COUNTS = 16 * scipy.ndimage.convolve(MASK.astype(int), np.ones((3, 3), int), mode="constant")
X = np.broadcast_to(MASK, (1, 16, 24, 24)).astype(np.float32)


def growing(kind="Convolution", more="pad: 1"):
    settings = f"num_output: 16 kernel_size: 3 bias_term: false weight_filler {{ value: 1 }} {more}"
    text = "force_backward: true " + inputs(x=X.shape)
    return net_of(text + layer(kind, "y", "x", f"convolution_param {{ {settings} }}"))


def is_exact(y):
    return np.array_equal(y[0, 0], COUNTS)


def passes(net, frozen):
    results = net.forward(x=X)["y"].copy(), net.backward(y=X)["x"], frozen.forward(x=X)["y"]
    return list(map(is_exact, results))


@pytest.fixture
def exact():
    yield lambda: caffe.set_exact_math(True)
    caffe.set_exact_math(False)


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_the_switch_reaches_nets_that_have_run(kind, exact):
    net = growing(kind)
    frozen = net.freeze()
    with pinned("nchw winograd6"):
        assert passes(net, frozen) == [False] * 3
        exact()
        assert passes(net, frozen) == [True] * 3
        caffe.set_exact_math(False)
        assert passes(net, frozen) == [False] * 3


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_engine_caffe(kind):
    net = growing(kind, "pad: 1 engine: CAFFE")
    with pinned("nchw winograd6"):
        assert passes(net, net.freeze()) == [True] * 3


def test_dnn_ignores_engine_and_has_its_own_switch():
    growing(more="pad: 1 engine: CAFFE")
    net = dnn.readNetFromCaffe("net.prototxt")
    net.setInput(X)
    with pinned("nhwc winograd6"):
        assert not is_exact(net.forward())
        net.enableWinograd(False)
        assert is_exact(net.forward())


def test_cudnn_is_not_asked(on_gpu, driver, exact):
    net = growing()
    net.forward(x=X)
    assert driver.counts["cudnn"] == 1
    exact()
    assert is_exact(net.forward(x=X)["y"])
    assert driver.counts["cudnn"] == 1
