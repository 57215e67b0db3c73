"""Layers with kernels or nodes of their own in a frozen net: between NHWC steps, at new sizes."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import (
    algorithms,
    assert_close,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    pinned,
    randomize,
)
from tests.random_nets import resized

SQUEEZED = layer("Pooling", "mean", "a", "pooling_param { pool: AVE global_pooling: true }")
OTHER = conv("other", "x", 20, 1)


def normalize(shared):
    settings = f"norm_param {{ across_spatial: false channel_shared: {shared} }}"
    return layer("Normalize", "b", "a", settings)


def resample(kind, size):
    settings = f"resample_param {{ type: {kind} height: {size} width: {size + 3} }}"
    return layer("Resample", "b", "a", settings)


# From "a" to "b"; and the algorithm of the last job before the final convolution.
MIDDLES = {
    "Normalize": (normalize("false"), "normalize"),
    "shared scale": (normalize("true"), "normalize"),
    "zoom": (layer("Interp", "b", "a", "interp_param { zoom_factor: 3 pad_beg: -1 }"), "resample"),
    "shrink": (layer("Interp", "b", "a", "interp_param { shrink_factor: 2 }"), "resample"),
    "into a Concat": (
        conv("small", "a", 7, 3, "stride: 2")
        + layer("Interp", "large", "small a")
        + layer("Concat", "b", "a large"),
        "resample",
    ),
    "cubic": (resample("CUBIC", 30), "resample"),
    "antialias": (resample("LINEAR", 2), "resample"),
    "gaps": (
        layer(
            "Unpooling", "b", "a", "unpooling_param { kernel_size: 2 stride: 2 unpool_size: 19 }"
        ),
        "resample",
    ),
    "Upsample": (layer("Upsample", "b", "a", "upsample_param { scale: 2 }"), None),
    "CropCenter": (
        layer("CropCenter", "b", "a", "crop_center_param { crop_size: [0, 2, 1, 2] }"),
        None,
    ),
    "Axpy": (
        SQUEEZED
        + layer("Sigmoid", "gate", "mean")
        + OTHER
        + layer("TanH", "bent", "other")
        + layer("Axpy", "sum", "gate a bent")
        + layer("ReLU", "b", "sum"),
        None,
    ),
    "gate": (
        SQUEEZED
        + dense("gate", "mean", 20)
        + layer("TanH", "bent", "a")
        + layer("Scale", "gated", "bent gate", "scale_param { axis: 0 }")
        + layer("Eltwise", "b", "a gated"),
        None,
    ),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_between_convolutions_at_new_sizes(name):
    middle, algorithm = MIDDLES[name]
    text = inputs(x=(1, 3, 9, 8)) + conv("a", "x", 20, 3, "pad: 1") + middle + conv("y", "b", 9, 1)
    net = randomize(net_of(text))
    frozen = net.freeze()
    random = np.random.default_rng(0)
    for shape in (1, 3, 9, 8), (3, 3, 7, 12), (2, 3, 41, 37), (0, 3, 6, 6):
        x = random.normal(size=shape)
        with pinned("nhwc direct"):
            found = frozen.forward(x=x)["y"]
        assert_close(found, resized(net, x).forward()["y"])
        if algorithm and len(x):
            assert f"nhwc {algorithm}" in algorithms(frozen)


@pytest.mark.parametrize("name", ["Axpy", "gate"])
def test_a_gate_takes_the_formulas_around_it(name):
    net = randomize(net_of(inputs(x=(1, 3, 9, 8)) + conv("a", "x", 20, 1) + MIDDLES[name][0]))
    frozen = net.freeze()
    frozen.forward(x=np.ones((1, 3, 9, 8)))
    names = {job.layer for job in frozen.describe()}
    assert len(names & {"bent", "sum", "gated"}) == 1


def test_a_gate_must_suit_its_images():
    text = inputs(x=(2, 3, 4, 4), g=(2, 3)) + layer("Scale", "y", "x g", "scale_param { axis: 0 }")
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*\(1, 3\).*\(2, 3, 4, 4\)"):
        net_of(text).freeze().forward(x=np.ones((2, 3, 4, 4)), g=np.ones((1, 3)))


def test_a_permutation_of_many_axes():
    order = [9, 7, 5, 3, 1, 8, 6, 4, 2, 0]
    text = inputs(x=(2,) * 10) + layer("Permute", "y", "x", f"permute_param {{ order: {order} }}")
    x = np.random.default_rng(0).normal(size=(3, *[2] * 9))
    assert_close(net_of(text).freeze().forward(x=x)["y"], x.transpose(order))


def test_a_nan_without_weight_stays_out_of_a_resized_image():
    net = net_of(
        inputs(x=(1, 1, 2, 2)) + layer("Interp", "y", "x", "interp_param { zoom_factor: 2 }")
    )
    found = net.forward(x=np.array([[[[1, 3], [5, np.nan]]]]))["y"]
    np.testing.assert_array_equal(
        found[0, 0], [[1, 2, 3], [3, np.nan, np.nan], [5, np.nan, np.nan]]
    )


def detector(more=""):
    text = inputs(x=(1, 3, 9, 8)) + layer(
        "PriorBox", "priors", "x x", "prior_box_param { min_size: 3 }"
    )
    for name, filters in ("offsets", 4), ("scores", 3):
        text += conv(f"{name}1", "x", filters, 1)
        text += layer("Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", name, f"{name}2")
    settings = """detection_output_param { num_classes: 3 code_type: CENTER_SIZE keep_top_k: 6
        confidence_threshold: 0.1 nms_param { nms_threshold: 0.4 } }"""
    text += layer("DetectionOutput", "y", "offsets scores priors x", settings)
    return randomize(net_of(text + more))


def test_boxes_are_found_inside_the_plan():
    net = detector()
    frozen = net.freeze()
    random = np.random.default_rng(0)
    for shape in (1, 3, 9, 8), (5, 3, 4, 11), (0, 3, 2, 2), (1, 3, 1, 1):
        x = random.normal(size=shape)
        assert_close(frozen.forward(x=x)["y"], resized(net, x).forward()["y"])
        assert algorithms(frozen)[-1] == "nchw detect"


def test_a_layer_may_read_the_boxes():
    net = detector(layer("Power", "z", "y", "power_param { scale: 2 }"))
    x = np.random.default_rng(0).normal(size=(2, 3, 5, 5))
    assert_close(net.freeze().forward(x=x)["z"], resized(net, x).forward()["z"])
