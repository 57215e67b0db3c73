"""Telling one fork's layer from another's, and what the forks' files may say."""

import logging

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of

X = np.random.default_rng(0).normal(size=(2, 3, 4, 4))
HEAD = inputs(x=X.shape)


def weights_file(*blobs, name="y", extra=b""):
    stored = caffe_pb2.LayerParameter(name=name, blobs=map(caffe.io.array_to_blobproto, blobs))
    body = stored.SerializeToString() + extra
    assert len(body) < 2**14
    with open("weights", "wb") as file:
        file.write(b"\xa2\x06" + bytes([len(body) & 127 | 128, len(body) >> 7]) + body)
    return "weights"


@pytest.mark.parametrize("shape", [(3,), (1, 3, 1, 1)])
@pytest.mark.parametrize(
    "order",
    ["mean variance one scale shift", "scale shift mean variance one", "scale shift mean variance"],
)
def test_weights_show_a_batch_norm_with_a_scale(order, shape):
    values = dict(
        zip(
            ["mean", "variance", "scale", "shift"],
            np.arange(1.0, 13).reshape(4, 3, 1, 1),
            strict=True,
        )
    )
    blobs = [values[n].reshape(shape) if n in values else np.zeros(1) for n in order.split()]
    net = net_of(HEAD + layer("BatchNorm", "y", "x"), weights=weights_file(*blobs))
    expected = (X - values["mean"]) / np.sqrt(values["variance"] + 1e-5) * values["scale"]
    for runner in net, net.freeze():
        assert_close(runner.forward(x=X)["y"], expected + values["shift"])


def test_weights_show_a_normalize_without_a_scale():
    text = HEAD + layer("Normalize", "y", "x")
    by_pixel = net_of(text, weights=weights_file()).forward(x=X)["y"]
    assert_close(by_pixel, X / np.linalg.norm(X, axis=1, keepdims=True))
    by_sample = net_of(text).forward(x=X)["y"]
    assert_close(by_sample, X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True)))


@pytest.mark.parametrize("number", [147, 200, 201, 205, 214, 6661])
@pytest.mark.parametrize("payload", [b"\x0a\x02ab", b"\x0d\x00\x00\x80\x3f", b"\xff"])
def test_field_numbers_of_other_forks_do_not_stop_weights(number, payload):
    tag, key = number << 3 | 2, b""
    while tag > 127:
        tag, key = tag >> 7, key + bytes([tag & 127 | 128])
    file = weights_file(np.arange(3.0), extra=key + bytes([tag, len(payload)]) + payload)
    assert net_of(HEAD + layer("Bias", "y", "x"), weights=file).params["y"][0].data.tolist() == [
        0,
        1,
        2,
    ]


def test_the_user_may_choose_a_fork():
    def loss(net="", own=""):
        text = net + inputs(x=(1, 4), t=(1, 4)) + layer("SigmoidCrossEntropyLoss", "y", "x t", own)
        return net_of(text).forward(x=np.zeros((1, 4)), t=np.eye(1, 4))["y"] / np.log(2)

    hed = 'fork: "hed" '
    assert [loss(), loss(hed), loss(own=hed), loss(hed, 'fork: "none"')] == pytest.approx(
        [4, 1.5, 1.5, 4]
    )
    caffe.set_fork("hed")
    try:
        assert loss() == pytest.approx(1.5)
    finally:
        caffe.set_fork(None)
    with pytest.raises(caffe.CaffeError, match="hedd"):
        loss('fork: "hedd"')


@pytest.mark.parametrize("count", [1, 2])
def test_the_heads_tell_whose_priors_they_are(count):
    text = HEAD + conv("loc", "x", 4 * count, 1) + conv("conf", "x", 2 * count, 1)
    text += layer("Flatten", "a", "loc") + layer("Flatten", "b", "conf")
    text += layer("PriorBox", "priors", "x x", "prior_box_param { min_size: 2 }")
    settings = "detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.5 } }"
    net = net_of(text + layer("DetectionOutput", "y", "a b priors", settings))
    assert net.blobs["priors"].shape == (1, 2, 4 * 16 * count)


def test_a_grid_tells_an_absolute_warp():
    text = HEAD + layer("Grid", "grid", "x") + layer("Warp", "y", "x grid")
    assert_close(net_of(text).forward(x=X)["y"], X)


def test_a_crop_finds_its_offset():
    text = HEAD + conv("a", "x", 1, 3, "pad: 35")
    text += layer("Pooling", "b", "a", "pooling_param { kernel_size: 2 stride: 2 }")
    text += conv("c", "b", 1, 4, "stride: 2", "Deconvolution")
    found = net_of(text + layer("AutoCrop", "y", "c x")).forward(["c"], x=X)
    assert np.array_equal(found["y"], found["c"][:, :, 35:39, 35:39])


def test_the_old_syntax_takes_the_forks_types():
    net = net_of("""input: "x" input_dim: [2, 3, 4, 4]
        layers { name: "p" type: POOLING bottom: "x" top: "p" top: "mask"
                 pooling_param { kernel_size: 2 stride: 2 } }
        layers { name: "u" type: UNPOOLING bottom: "p" bottom: "mask" top: "u"
                 unpooling_param { kernel_size: 2 stride: 2 unpool_size: 4 } }
        layers { name: "y" type: INTERP bottom: "u" top: "y" interp_param { zoom_factor: 1 } }""")
    windows = X.reshape(2, 3, 2, 2, 2, 2)
    kept = windows * (windows == windows.max((3, 5), keepdims=True))
    assert_close(net.forward(x=X)["y"], kept.reshape(X.shape))


@pytest.mark.parametrize(
    ("net", "own", "warns"),
    [
        ("default_forward_type: FLOAT16 mem_param { optimize_test: true }", "", False),
        (
            'engine: "MKLDNN"',
            'forward_math: FLOAT engine: "CAFFE" relu_param { engine: MKL2017 }',
            False,
        ),
        ("quantize: true", "", True),
        ("", "quantization_param { qparam_w { bitwidth: 8 } }", True),
    ],
)
def test_hints(net, own, warns, caplog):
    with caplog.at_level(logging.WARNING):
        found = net_of(f"{net} {HEAD}" + layer("ReLU", "y", "x", own)).forward(x=X)
    assert_close(found["y"], X.clip(0))
    assert ("is ignored" in caplog.text) == warns


def test_all_missing_types_are_listed():
    text = (
        HEAD
        + layer("DeformableConvolution", "a", "x", "some_param { a: 1 }")
        + layer("Mine", "b", "a")
    )
    with pytest.raises(caffe.CaffeError, match=r"(?s)DeformableConvolution.*Mine.*register_layer"):
        net_of(text)


def test_an_own_type_gets_the_fields_that_its_fork_added():
    @caffe.register_layer("MaskedPooling")
    class MaskedPooling(caffe.Layer):
        def reshape(self, bottom, top):
            known = self.layer_param.pooling_param.kernel_size
            top[0].reshape(known, self.extra_params["pooling_param"]["holes"])

    text = HEAD + layer("MaskedPooling", "y", "x", "pooling_param { kernel_size: 2 holes: 5 }")
    assert net_of(text).blobs["y"].shape == (2, 5)


def test_one_use_of_a_shared_weight_may_give_no_gradient():
    def gradient(more):
        text = HEAD + dense("a", "x", 1, 'param { name: "w" } loss_weight: 1')
        net = net_of(text + dense("b", "x", 1, f'param {{ name: "w" {more} }} loss_weight: 1'))
        net.forward(x=X)
        net.backward()
        return net.params["a"][0].diff

    assert_close(gradient(""), 2 * X.sum(0).reshape(1, -1))
    assert_close(gradient("param_propagate_down: false"), X.sum(0).reshape(1, -1))


def test_segnets_bn_shows_its_statistics():
    found = net_of(HEAD + layer("BN", "bn", "x", "", "y mean variance"), caffe.TRAIN).forward(x=X)
    assert_close(found["mean"], X.mean((0, 2, 3), keepdims=True))
    assert_close(found["variance"], X.var((0, 2, 3), keepdims=True))


def test_segnets_accuracy_takes_the_void_label_for_a_miss(typed):
    text = inputs(x=(1, 2, 4), t=(1, 4)) + layer("Accuracy", "a", "x t", "", "y each")
    data = {"x": [[[-1, -1, -1, -1], [-2, -2, -2, -2]]], "t": [[0, 2, 1, 0]]}
    found = net_of('fork: "segnet"\n' + text, dtype=typed.dtype).forward(**data)
    assert found["y"] == 0.5
    assert found["each"].ravel().tolist() == [1, 0]
    with pytest.raises(ValueError, match="the label 2 is out of range"):
        net_of(text, dtype=typed.dtype).forward(**data)
