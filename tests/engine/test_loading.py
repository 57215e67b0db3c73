"""`Net` and `dnn` load weights by one route, and ConvolutionDepthwise loads both of its kinds."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize, written

SHARED = 'param { name: "w" } param { name: "b" }'
TWINS = inputs(x=(1, 3)) + dense("a", "x", 3, SHARED) + dense("y", "a", 3, SHARED)


def without_the_borrower(net):
    net.save("w")
    with open("w", "rb") as file:
        message = NetParameter.FromString(file.read())
    del message.layer[-1]
    with open("w", "wb") as file:
        file.write(message.SerializeToString())


@pytest.mark.parametrize("save", [lambda net: net.save_hdf5("w"), without_the_borrower])
def test_shared_weights_reach_every_layer(save, caplog):
    source = randomize(net_of(TWINS))
    save(source)
    weights, bias = (blob.data for blob in source.params["a"])
    x = np.float32([[1, 2, 3]])
    inner = x @ weights.T + bias
    reader = dnn.readNetFromCaffe("net.prototxt", "w")
    reader.setInput(x)
    for got in reader.forward(), net_of(TWINS, weights="w").forward(x=x)["y"]:
        assert_close(got, inner @ weights.T + bias)
    np.testing.assert_array_equal(reader.getLayer("y").blobs[0], weights)
    assert not caplog.records
    reader.getLayer("a").blobs = [np.eye(3), np.zeros(3)]
    assert_close(reader.forward(), inner)


def test_dnn_reads_a_missing_bias_as_zero():
    source = net_of(inputs(x=(1, 1, 3, 3)) + conv("y", "x", 2, 3, "bias_term: false"))
    source.save("w")
    reader = dnn.readNetFromCaffe(written("net", inputs(x=(1, 1, 3, 3)) + conv("y", "x", 2)), "w")
    reader.setInput(np.ones((1, 1, 3, 3)))
    assert_close(reader.forward().ravel(), source.params["y"][0].data.sum((1, 2, 3)))


def depthwise(kind, outputs):
    text = inputs(x=(1, 4, 5, 5)) + conv("d", "x", outputs, 3, kind=kind)
    return text + layer("Scale", "s", "d", tops="d") + dense("y", "d", 2)


@pytest.mark.parametrize("outputs", [0, 1, 6, 8])
def test_convolution_depthwise_ignores_num_output(outputs):
    assert net_of(depthwise("ConvolutionDepthwise", outputs)).blobs["d"].shape == (1, 4, 3, 3)


X = np.random.default_rng(0).normal(size=(1, 4, 5, 5))


def test_weights_with_num_output_filters_keep_their_meaning():
    source = randomize(net_of(depthwise("DepthwiseConvolution", 8)))
    source.save("w")
    expected = source.forward(x=X)["y"]
    net = net_of(depthwise("ConvolutionDepthwise", 8), weights="w")
    reader = dnn.readNetFromCaffe("net.prototxt", "w")
    reader.setInput(X)
    sharer = caffe.Net("net.prototxt", caffe.TEST)
    sharer.share_with(net)
    for runner in net, net.freeze(), sharer:
        assert_close(runner.forward(x=X)["y"], expected)
    assert_close(reader.forward(), expected)


def test_a_failed_load_of_such_weights_changes_nothing():
    net_of(depthwise("DepthwiseConvolution", 8).replace("num_output: 2", "num_output: 3")).save("w")
    net = randomize(net_of(depthwise("ConvolutionDepthwise", 8)))
    expected = net.forward(x=X)["y"].copy()
    with pytest.raises(caffe.CaffeError, match="layer 'y'"):
        net.copy_from("w")
    np.testing.assert_array_equal(net.forward(x=X)["y"], expected)


@pytest.mark.parametrize("resumes", [True, False])
def test_training_goes_on_from_such_weights(resumes):
    def solver_of(kind):
        written("net", depthwise(kind, 8) + layer("Reduction", "loss", "y", "loss_weight: 1"))
        settings = f"""net: "net" base_lr: 0.01 momentum: {0.9 if resumes else 0} lr_policy: "fixed"
            test_iter: 1 test_interval: 2"""
        solver = caffe.SGDSolver(written("solver", settings))
        solver.net.blobs["x"].data[...] = X
        return solver

    old = solver_of("DepthwiseConvolution")
    randomize(old.net)
    old.step(2)
    old.snapshot()
    old.step(2)
    new = solver_of("ConvolutionDepthwise")
    if resumes:
        new.restore("solver_iter_2.solverstate")
    else:
        new.net.copy_from("solver_iter_2.caffemodel")
    new.step(2)
    np.testing.assert_array_equal(new.net.params["d"][0].data, old.net.params["d"][0].data)
