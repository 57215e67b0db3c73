import logging

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize

NET = "force_backward: true " + inputs(x=(2, 3, 4, 5)) + conv("c", "x", 2) + dense("y", "c", 3)
X = np.random.default_rng(0).integers(9, size=(2, 3, 4, 5))


def test_inputs_of_any_ordinary_kind(typed):
    net = net_of(NET, dtype=typed.dtype)
    expected, read_only = (
        net.forward(x=X.astype(np.float32))["y"].copy(),
        np.broadcast_to(X, X.shape),
    )
    for x in X.tolist(), X.astype(np.uint8), X.astype(">f8"), np.asfortranarray(X), read_only:
        assert np.array_equal(net.forward(x=x)["y"], expected)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda net: net.forward(x=X[0].transpose(1, 2, 0)), "height x width x channels"),
        (lambda net: net.forward(x=X[:1]), "reshape first"),
        (lambda net: net.forward(X=X), "did you mean 'x'"),
        (lambda net: net.forward(x=X * 1j), "real numbers"),
        (lambda net: net.forward(X), "name=array"),
        (lambda net: net.forward(end="yy"), "no layer 'yy'"),
        (lambda net: net.forward(blobs=["cc"]), "no blob 'cc'"),
        (lambda net: net._forward(0, 9), "layers are 0 to 2"),
        (lambda net: (net.params["c"][0].reshape(1), net.forward()), "layer 'c'.*no longer fits"),
        (lambda net: net.set_input_arrays(X, X), "MemoryData"),
        (lambda net: caffe.NCCL(net, ""), "mpiexec"),
    ],
)
def test_bad_calls(call, complaint):
    with pytest.raises(caffe.CaffeError, match=complaint):
        call(net_of(NET))


def test_forward_backward_all():
    net, x = net_of(NET), np.random.default_rng(0).normal(size=(5, 3, 4, 5))
    outputs, diffs = net.forward_backward_all(blobs=["c"], x=x, y=np.ones((5, 3)))
    assert {name: len(values) for name, values in (outputs | diffs).items()} == {
        "y": 5,
        "c": 5,
        "x": 5,
    }
    assert_close(outputs["y"][3:], net.forward(x=x[3:])["y"])
    assert_close(diffs["x"][3:], net.backward(y=np.ones((2, 3)))["x"])


def test_callbacks_and_pycaffes_private_names():
    net, calls = net_of(NET + layer("Reduction", "loss", "y", "loss_weight: 2")), []
    for moment in "before_forward", "after_forward", "before_backward", "after_backward":
        getattr(net, moment)(lambda position, moment=moment: calls.append((moment, position)))
    assert net._forward(2, 3) == 2 * net.blobs["loss"].data
    net._backward(3, 3)
    assert calls == [
        (f"{when}_{way}", i)
        for way, i in (("forward", 2), ("forward", 3), ("backward", 3))
        for when in ("before", "after")
    ]
    assert list(net._layer_names) == list(net._blob_names) == ["x", "c", "y", "loss"]
    assert isinstance(net, caffe._caffe.Net)


def test_debug_info(caplog):
    net = net_of("debug_info: true " + NET)
    with caplog.at_level(logging.INFO, "pycaffe_lite"):
        net.forward(x=np.full(X.shape, -2))
        net.backward()
    assert "[Forward] Layer x, top blob x data: 2\n" in caplog.text
    assert "[Backward] Layer c, param blob 0 diff: 0\n" in caplog.text


def test_a_message_is_not_changed_by_its_net():
    message = caffe_pb2.NetParameter(
        input=["x"],
        input_dim=[1, 1, 1, 2],
        layer=[{"type": "AbsVal", "bottom": ["x"], "top": ["y"]}],
    )
    before = str(message)
    assert caffe.Net(message, caffe.TEST).forward(x=[[[[-1, 2]]]])["y"].sum() == 3
    assert str(message) == before


def test_in_place_on_a_blob_that_another_layer_reads():
    readers = layer("AbsVal", "a", "x") + layer("ReLU", "r", "x", tops="x")
    with pytest.raises(caffe.CaffeError, match="in place on the input"):
        net_of(inputs(x=(2,)) + readers)
    net = net_of(inputs(i=(2,)) + layer("Power", "x", "i") + readers)
    assert {k: v.tolist() for k, v in net.freeze().forward(i=[-1, 2]).items()} == {
        "a": [1, 2],
        "x": [0, 2],
    }
    assert {k: v.tolist() for k, v in net.forward(i=[-1, 2]).items()} == {"a": [1, 2], "x": [0, 2]}
    assert net.forward()["a"].tolist() == [1, 2]


def test_the_diffs_of_a_residual_block_at_changing_sizes(typed):
    text = layer("Power", "branch", "x", "power_param { scale: 3 }")
    text += layer("Eltwise", "y", "x branch") + layer("ReLU", "r", "y", tops="y")
    net = net_of(f"force_backward: true {inputs(x=(4,))} {text}", dtype=typed.dtype)
    shortcut = net.blobs[net.bottom_names["y"][0]]
    for size in 4, 9, 2, 30:
        x, dy = np.random.default_rng(size).normal(size=(2, size))
        net.blobs["x"].reshape(size)
        net.forward(x=x)
        for _ in range(2):
            typed.assert_close(net.backward(y=dy)["x"], 4 * dy * (x > 0))
        typed.assert_close(shortcut.diff, dy * (x > 0))
        assert np.shares_memory(shortcut.diff, net.blobs["y"].diff)


def test_targets_may_be_replaced_before_the_backward_pass(typed):
    text = inputs(x=(1,), t=(1,)) + layer("EuclideanLoss", "loss", "x t")
    net = net_of(f"force_backward: true {text}", dtype=typed.dtype)
    net.forward(x=[1], t=[0])
    net.blobs["t"].data[...] = 5
    assert {name: diff.item() for name, diff in net.backward().items()} == {"x": 1, "t": -1}


@pytest.mark.parametrize(("specs", "expected"), [("", 0.5), ("param { lr_mult: 0 } " * 3, 0)])
def test_a_first_batch_norm_gets_a_diff_where_caffe_gives_one(specs, expected):
    text = inputs(x=(2, 1), t=(2, 1)) + layer("BatchNorm", "b", "x", specs)
    net = net_of(text + layer("EuclideanLoss", "loss", "b t"), caffe.TRAIN)
    net.forward(x=[[1], [2]], t=[[0], [0]])
    net.backward()
    assert_close(net.blobs["b"].diff, np.array([[-expected], [expected]]))


def test_nets_and_passes_leak_nothing():
    import gc
    import tracemalloc

    def churn():
        for size in range(4, 24):
            net = randomize(net_of(inputs(x=(1, 3, 4, 4)) + conv("y", "x", 2)))
            net.blobs["x"].reshape(1, 3, size, 5)
            net.forward()
            net.freeze().forward(x=np.ones((1, 3, 6, size)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        sizes = [churn() for _ in range(4)]
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 20_000
