"""Randomness, state, bad values, and what Caffe gets wrong."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.testing import GradientChecker, Harness
from tests.helpers import inputs, layer, net_of, written


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, 4 / 3),
        ({"scale_train": False}, 1),
        ({"sample_weights_test": True, "phase": "TEST"}, 4 / 3),
    ],
)
def test_dropout(typed, settings, kept):
    dropout = typed.layer("Dropout", dropout_ratio=0.25, **settings)
    first, second = (typed.forward(dropout, [np.ones(20000)])[0] for _ in range(2))
    typed.assert_close(np.unique(first), [0, kept])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.015)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)
    typed.check_gradient(dropout, [typed.gaussian(4, 5)])


def test_dropout_draws_the_same_mask_on_either_device(on_gpu):
    masks = []
    for device in "cpu", on_gpu.device:
        with Harness(on_gpu.dtype, device) as harness:
            masks += harness.forward(harness.layer("Dropout"), [np.ones(999)])
    np.testing.assert_array_equal(*masks)


def test_stochastic_pooling_picks_in_proportion(typed):
    pooling, x = (
        typed.layer("Pooling", pool="STOCHASTIC", kernel_size=2, stride=2),
        np.tile([[1, 2, 5], [3, 4, 0]], (3000, 1, 1, 1)),
    )
    bottom, top = typed.set_up(pooling, [x])
    pooling.forward(bottom, top)
    y = top[0].data[:, 0, 0]
    assert np.bincount(y[:, 0].astype(int)) / 3000 == pytest.approx(
        [0, 0.1, 0.2, 0.3, 0.4], abs=0.03
    )
    assert (y[:, 1] == 5).all()
    top[0].diff[...] = 1
    pooling.backward(top, [True], bottom)
    assert np.array_equal(bottom[0].diff, (x == y[:, :1, None, None]) | (x == 5))


def test_contrastive_gradient(typed):
    """Caffe adds 1e-4 to the distance in its gradient, which bounds the agreement."""
    loss = typed.layer("ContrastiveLoss", margin=3)
    blobs = typed.set_up(loss, [typed.gaussian(4, 2), typed.gaussian(4, 2), [0, 1, 0, 1]])
    GradientChecker(1e-2, 1e-3).check(loss, *blobs)


def test_bn_keeps_running_statistics(typed):
    bn, x = typed.layer("BN", momentum=0.75), typed.gaussian(6, 2)
    typed.forward(bn, [x])
    typed.assert_close(bn.blobs[2].data.ravel(), x.astype(float).mean(0) / 4)
    typed.assert_close(bn.blobs[3].data.ravel(), x.astype(float).var(0) / 4)


def test_a_frozen_bn_neither_learns_nor_decays():
    settings = "param { lr_mult: 1 } bn_param { frozen: true bias_filler { value: 0.5 } }"
    text = inputs(x=(1, 2)) + layer("Bias", "a", "x") + layer("BN", "bn", "a", settings)
    written("net", text + layer("Reduction", "loss", "bn", "loss_weight: 1"))
    solver = caffe.SGDSolver(
        written("solver", 'net: "net" base_lr: 1 lr_policy: "fixed" weight_decay: 0.1')
    )
    solver.step(1)
    assert solver.net.params["a"][0].data.tolist() == pytest.approx([-1, -1], 1e-4)
    values = [blob.data.ravel().tolist() for blob in solver.net.params["bn"]]
    assert values == [[1, 1], [0.5, 0.5], [0, 0], [1, 1]]


def test_a_bare_bn_takes_its_kind_from_the_weights():
    text = inputs(x=(1, 2)) + layer("BN", "bn", "x", "KIND")
    four = net_of(text.replace("KIND", "bn_param { frozen: true eps: 1e-5 }"))
    four.params["bn"][2].data[...], four.params["bn"][3].data[...] = 1, 4
    four.save("bn.caffemodel")
    bare = net_of(text.replace("KIND", ""), weights="bn.caffemodel")
    assert bare.forward(x=[[3, 7]])["bn"].tolist()[0] == pytest.approx([1, 3], 1e-5)


@pytest.mark.parametrize(
    "kind", ["SoftmaxWithLoss", "HingeLoss", "MultinomialLogisticLoss", "Accuracy"]
)
@pytest.mark.parametrize("label", [3, -1, np.nan, -np.inf])
def test_a_label_out_of_range(typed, kind, label):
    subject = typed.layer(kind, name="judge")
    with pytest.raises(caffe.CaffeError, match=r"judge.*label.*out of range"):
        typed.forward(subject, [np.ones((2, 3)), [0, label]])
    assert np.isfinite(typed.forward(subject, [np.ones((2, 3)), [0, 2]]))


def test_accuracy_with_nothing_to_count_or_with_nan(typed):
    typed.check_forward(typed.layer("Accuracy", ignore_label=1), [np.ones((2, 3)), [1, 1]], [0])
    typed.check_forward(typed.layer("Accuracy"), [np.full((2, 3), np.nan), [0, 2]], [0])


def test_relu_gradient_when_a_later_layer_overwrites_its_blob(typed):
    text = "force_backward: true " + inputs(x=(4,)) + layer("ReLU", "relu", "x", tops="y")
    net = net_of(
        text + layer("Power", "shift", "y", "power_param { shift: -5 }", "y"), dtype=typed.dtype
    )
    net.forward(x=[-1, 2, -3, 4])
    assert net.backward(y=np.ones(4))["x"].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("size", "ramp"), [(3, [0.5, 1, 0.5]), (6, np.array([1, 3, 5, 5, 3, 1]) / 6)]
)
def test_the_bilinear_filler_is_centred(typed, size, ramp):
    blob = caffe.Blob((1, 1, size, size), dtype=typed.dtype)
    caffe.fill(blob, "bilinear")
    typed.assert_close(blob.data[0, 0], np.outer(ramp, ramp))


def test_dummy_data_refills_only_what_is_random(typed):
    settings = """dummy_data_param { shape { dim: 500 }
        data_filler { value: 2 } data_filler { type: "gaussian" } }"""
    net = net_of(layer("DummyData", "d", settings=settings, tops="a b"), dtype=typed.dtype)
    first = {name: values.copy() for name, values in net.forward().items()}
    net.blobs["a"].data[0] = 7
    assert net.forward()["a"][:2].tolist() == [7, 2]
    assert abs(np.corrcoef(first["b"], net.blobs["b"].data)[0, 1]) < 0.2


def test_an_empty_batch(typed):
    text = "force_backward: true " + inputs(x=(0, 2, 4, 4))
    text += layer("Convolution", "c", "x", "convolution_param { num_output: 2 kernel_size: 3 }")
    text += layer("BatchNorm", "n", "c") + layer(
        "Pooling", "p", "n", "pooling_param { kernel_size: 2 }"
    )
    text += layer("InnerProduct", "f", "p", "inner_product_param { num_output: 3 }") + layer(
        "Softmax", "y", "f"
    )
    net = net_of(text, caffe.TRAIN, dtype=typed.dtype)
    assert (
        net.forward()["y"].shape
        == net.freeze().forward(x=np.ones((0, 2, 4, 4)))["y"].shape
        == (0, 3)
    )
    assert net.backward()["x"].shape == (0, 2, 4, 4)
    assert not net.params["f"][0].diff.any()
