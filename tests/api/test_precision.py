"""Where `precision="fast"` is offered, and where it is refused."""

import re

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.backend.cpu._kernels import supported_isas
from tests.helpers import (
    assert_close,
    command,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    randomize,
    written,
)

NET = inputs(x=(2, 2048)) + dense("y", "x", 1024)
X = np.random.default_rng(0).normal(size=(2, 2048)).astype(np.float32)
IS_NARROWED = len(supported_isas()[0].micro_kernels()) > 1


@pytest.fixture
def net():
    made = randomize(net_of(NET))
    made.save("weights")
    return made


def expected_of(net):
    weights, bias = (blob.data.astype(float) for blob in net.params["y"])
    return X @ weights.T + bias


def assert_fast(found, net):
    assert_close(found, expected_of(net), 2e-3)
    assert np.array_equal(found, net.freeze().forward(x=X)["y"]) != IS_NARROWED


def test_the_default_is_not_touched(net):
    before = net.freeze().forward(x=X)["y"]
    assert_fast(net.freeze(precision="fast").forward(x=X)["y"], net)
    assert np.array_equal(net.freeze(precision="full").forward(x=X)["y"], before)
    assert_close(before, expected_of(net), 1e-6)


def test_refusals(net):
    with pytest.raises(ValueError, match="fastest"):
        net.freeze(precision="fastest")
    with pytest.raises(ValueError, match="float64"):
        net_of(NET, dtype=np.float64).freeze(precision="fast")
    frozen = net.freeze(precision="fast")
    caffe.set_exact_math(True)
    try:
        for attempt in lambda: net.freeze(precision="fast"), lambda: frozen.forward(x=X):
            with pytest.raises(ValueError, match="exact math"):
                attempt()
    finally:
        caffe.set_exact_math(False)


def test_on_a_gpu_it_is_tf32(net, driver):
    with caffe.testing.Harness(np.float32, "gpu"):
        fast, full = (net.freeze(precision=name).forward(x=X)["y"] for name in ("fast", "full"))
    assert_close(full, expected_of(net), 1e-5)
    assert 1e-4 < np.abs(fast - full).max() / np.abs(full).max() < 3e-3


@pytest.mark.parametrize("target", [dnn.DNN_TARGET_CPU_FP16, dnn.DNN_TARGET_OPENCL_FP16])
def test_dnns_half_targets(net, target):
    reader = dnn.readNetFromCaffe("net.prototxt", "weights")
    reader.setInput(X)
    reader.setPreferableTarget(target)
    assert_fast(reader.forward(), net)
    reader.setPreferableTarget(dnn.DNN_TARGET_CPU)
    assert_close(reader.forward(), expected_of(net), 1e-6)


def test_the_commands(net):
    np.save("x.npy", X)
    command("run", "net.prototxt", "weights", "x.npy", "--precision", "fast", "-o", "y.npy")
    assert_fast(np.load("y.npy"), net)
    flags = "-model", "net.prototxt", "-weights", "weights", "-iterations", "2", "--input", "x.npy"
    log = command("time", *flags, "--precision", "fast")
    error = np.abs(np.load("y.npy") - expected_of(net)).max() / np.abs(expected_of(net)).max()
    assert float(re.search(r"Error of y against float32: (\S+)", log)[1]) == pytest.approx(
        error, 0.1, 1e-6
    )
    assert "Speed over float32" in log
    assert "exact math" in command("time", *flags, "--precision", "fast", "--exact", succeeds=False)


def test_time_frozen_shows_each_job():
    text = inputs(x=(1, 8, 20, 20)) + conv("wide", "x", 32) + layer("Softmax", "y", "wide")
    written("net.prototxt", text)
    output = command("time", "-model", "net.prototxt", "--frozen", "-iterations", "2")
    assert re.search(r"\] wide +\w+ +N[CH][HW][WC] +\d+\.\d{3}\n", output)
    assert re.search(r"\] total +\d+\.\d{3}\n", output)
