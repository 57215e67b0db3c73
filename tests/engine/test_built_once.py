"""Freezing and `dnn` set no layer up twice, and a frozen net keeps nothing of its Net."""

import gc
import weakref
from collections import Counter

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.testing import Harness
from tests.api.test_export import net_for
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize
from tests.layers.cases import CASES

X = np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype(np.float32)
NET = (
    inputs(x=X.shape)
    + conv("a", "x", 4)
    + layer("BatchNorm", "norm", "a", tops="a")
    + layer("ReLU", "relu", "a", tops="a")
    + conv("b", "a", 5)
    + dense("y", "b", 6)
)


@pytest.fixture
def setups(monkeypatch):
    """How often each layer was set up, by its name."""
    counts = Counter()
    setup = BuiltinLayer.setup

    def counted(self, bottom, top):
        counts[self.name] += 1
        setup(self, bottom, top)

    monkeypatch.setattr(BuiltinLayer, "setup", counted)
    return counts


def arrays_of(node):
    memories = [blob._data for blob in (*node.bottom, *node.top, *node.layer.blobs)]
    if node.computer:
        memories += node.computer._scratch._memories.values()
    return [memory.host.base for memory in memories if memory.current]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_a_frozen_layer_goes_on_alone_from_where_the_original_stood(case, setups):
    arrays = {f"x{i}": x for i, x in enumerate(case.arrays(Harness(np.float32)))}
    net = net_for(case, arrays)
    net.forward(**arrays)
    frozen = net.freeze()
    assert setups["subject"] == 1
    caffe.set_random_seed(1)
    expected = {name: y.copy() for name, y in net.forward(**arrays).items()}
    held = [weakref.ref(array) for node in net._graph.nodes for array in arrays_of(node)]
    del net
    if any(reference() is not None for reference in held):
        gc.collect()
    assert all(reference() is None for reference in held)
    caffe.set_random_seed(1)
    for name, y in frozen.forward(**arrays).items():
        assert_close(y, expected[name])


def test_dnn_builds_a_layer_once_for_all_outputs_and_sizes(setups):
    net = randomize(net_of(NET))
    net.save("w")
    net.forward(x=X)
    setups.clear()
    ours = dnn.readNetFromCaffe("net.prototxt", "w")
    ours.setInput(X[..., :5])
    assert ours.forward("relu").shape == (1, 4, 6, 3)
    assert setups.keys() == {"a", "norm", "relu"}
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*shape"):
        ours.forward()
    setups.clear()
    ours.setInput(X)
    for name in "y", "b":
        assert_close(ours.forward(name), net.blobs[name].data)
    assert ours.getLayersShapes([2, 3, 8, 8])[2][-1][0].tolist() == [2, 6]
    assert_close(ours.forward(["b", "y"])[1], net.blobs["y"].data)
    assert setups == {"b": 1, "y": 1}


def test_a_pass_of_dnn_leaves_its_weights_as_they_were():
    text = NET.replace('BatchNorm"', 'BatchNorm" batch_norm_param { use_global_stats: false }')
    for each in NET, text:
        net = randomize(net_of(each))
        net.save("w")
        ours = dnn.readNetFromCaffe("net.prototxt", "w")
        ours.setInput(X)
        ours.forward()
        for name in "a", "norm":
            assert np.array_equal(ours.getParam(name).ravel(), net.params[name][0].data.ravel())


@pytest.mark.parametrize("threshold", [0, 555, 10**6])
def test_the_garbage_collector_is_left_as_it_was_found(threshold):
    usual = gc.get_threshold()
    gc.set_threshold(threshold, 3, 4)
    expected = gc.get_threshold()
    try:
        net_of(NET).forward()
        with pytest.raises(caffe.CaffeError, match="no weights"):
            ours = dnn.readNetFromCaffe("net.prototxt")
            ours.forward()
        assert gc.get_threshold() == expected
    finally:
        gc.set_threshold(*usual)


@pytest.mark.parametrize("is_reshaped", [False, True])
def test_what_is_folded_and_fused_keeps_the_weights_of_the_moment(is_reshaped):
    text = (
        inputs(x=(1, 64, 6, 6))
        + conv("a", "x", 256)
        + layer("PReLU", "prelu", "a", tops="a")
        + layer("Scale", "scale", "a", "scale_param { bias_term: true }")
        + layer("TanH", "tanh", "scale")
        + layer("PReLU", "y", "tanh")
    )
    net = randomize(net_of(text))
    x = np.random.default_rng(0).normal(size=(1, 64, 5 if is_reshaped else 6, 6))
    net.blobs["x"].reshape(*x.shape)
    frozen = net.freeze()
    expected = net.forward(x=x)["y"].copy()
    for blobs in net.params.values():
        for blob in blobs:
            blob.data[...] = np.nan
    assert_close(frozen.forward(x=x)["y"], expected)


def test_both_directions_settle_into_one_replay():
    """An input in the middle cuts nothing, nor does a sum that lends its diff after a step."""
    text = (
        inputs(x=X.shape)
        + conv("a", "x", 4)
        + conv("b", "a", 4, 1)
        + layer("Eltwise", "sum", "a b")
        + layer("Input", "target", "", "input_param { shape { dim: [1, 4, 6, 6] } }")
        + layer("EuclideanLoss", "loss", "sum target")
    )
    net, twin = (randomize(net_of(text, caffe.TRAIN)) for _ in range(2))
    twin.after_forward(lambda position: None)
    for each in net, twin:
        each.blobs["x"].data[...] = X
        for _ in range(4):
            each._graph.forward_backward()
    (replay,) = net._graph._forward_backward.replays.values()
    assert replay.length == 2 * len(net.layers)
    assert_close(net.params["a"][0].diff, twin.params["a"][0].diff)
