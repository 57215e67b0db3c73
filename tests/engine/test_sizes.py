"""Bands, new sizes and merged heads, each against the reference path."""

import tracemalloc

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from tests.helpers import algorithms, assert_close, conv, inputs, layer, net_of, pinned, randomize


def random_chain(random, shape):
    text, source, channels = inputs(x=shape), "x", shape[1]
    for name in "a", "b", "c", "d", "y":
        kind = random.choice(["dense", "dense", "pointwise", "depthwise", "pool", "lrn"])
        kernel = random.choice([2, 3, 3, 5])
        window = f"stride: {random.choice([1, 1, 2])} pad: {random.integers(kernel)}"
        if name == "a" or kind == "dense":
            channels = random.choice([5, 16, 20])
            text += conv(name, source, channels, kernel, window)
            text += layer(random.choice(["ReLU", "PReLU"]), f"{name}_on", name, tops=name)
        elif kind == "pointwise":
            channels = random.choice([8, 24, 70])
            text += conv(name, source, channels, 1)
        elif kind == "depthwise":
            text += conv(name, source, channels, kernel, f"{window} group: {channels}")
        elif kind == "pool":
            settings = f"pool: {random.choice(['MAX', 'AVE'])} kernel_size: {kernel} {window}"
            text += layer("Pooling", name, source, f"pooling_param {{ {settings} }}")
        else:
            text += layer("LRN", name, source)
        source = name
    return text


def plainly(frozen, x):
    with pinned("reference"):
        return frozen.forward(x=x)


def banded_layers(frozen):
    return [job.layer for job in frozen.describe() if job.algorithm.endswith("in bands")]


@pytest.mark.parametrize(
    "algorithm", ["nhwc direct", "nhwc lines", "nhwc winograd4", "nhwc winograd6"]
)
@pytest.mark.parametrize("seed", range(4))
def test_bands_give_the_same_bits(seed, algorithm):
    random = np.random.default_rng([seed, ord(algorithm[-1])])
    banded = 0
    for _ in range(5):
        shape = int(random.choice([1, 3])), 3, *map(int, random.integers(90, 130, 2))
        frozen = randomize(net_of(random_chain(random, shape))).freeze()
        x = random.normal(size=shape).astype(np.float32)
        with pinned(algorithm, "bands"):
            y = frozen.forward(x=x)["y"]
        banded += bool(banded_layers(frozen))
        with pinned(algorithm, "no bands"):
            np.testing.assert_array_equal(y, frozen.forward(x=x)["y"])
        assert not banded_layers(frozen)
        assert_close(y, plainly(frozen, x)["y"])
    assert banded >= 2


def test_bands_take_a_residual_and_leave_what_is_read_twice():
    text = inputs(x=(2, 3, 40, 30)) + conv("a", "x", 16, 1) + conv("b", "a", 48, 1)
    text += conv("c", "b", 48, 3, "group: 48 pad: 1") + conv("d", "c", 16, 1)
    frozen = randomize(net_of(text + layer("Eltwise", "y", "a d"))).freeze()
    x = np.random.default_rng(0).normal(size=(2, 3, 40, 30)).astype(np.float32)
    expected = plainly(frozen, x)["y"]
    with pinned("nhwc direct", "bands"):
        assert_close(frozen.forward(x=x)["y"], expected)
    assert banded_layers(frozen) == ["b", "c", "d"]


PYRAMID_NET = (
    inputs(x=(1, 3, 12, 12))
    + conv("a", "x", 10, 3)
    + layer("PReLU", "a_on", "a", tops="a")
    + layer("Pooling", "b", "a", "pooling_param { kernel_size: 2 stride: 2 }")
    + conv("c", "b", 16, 3)
    + conv("scores", "c", 2, 1)
    + conv("boxes", "c", 4, 1)
    + layer("Softmax", "y", "scores")
)


def test_the_bits_ignore_the_sizes_that_came_before():
    net = randomize(net_of(PYRAMID_NET))
    frozen = net.freeze()
    random = np.random.default_rng(0)
    for size in (8, 8), (64, 64), (9, 61), (33, 8), (64, 64):
        x = random.normal(size=(2, 3, *size)).astype(np.float32)
        found = frozen.forward(x=x)
        for name, expected in plainly(net.freeze(), x).items():
            assert_close(found[name], expected)
            np.testing.assert_array_equal(found[name], net.freeze().forward(x=x)[name])


GATED_NET = (
    layer("Power", "gate", "g", "power_param { scale: 0.7 }")
    + layer("Power", "p", "a", "power_param { scale: 0.3 }")
    + layer("Bias", "y", "p gate", "bias_param { axis: 0 }")
)


@pytest.mark.parametrize("first", [(3, 3), (50, 70)])
def test_dnn_gives_the_same_bits_whichever_size_it_met_first(first):
    text = inputs(x=(1, 3, 12, 12)) + conv("a", "x", 10, 3)
    text += layer("Pooling", "m", "a", "pooling_param { pool: AVE global_pooling: true }")
    text += layer("Flatten", "g", "m")
    randomize(net_of(text + GATED_NET)).save("net.caffemodel")
    x = np.random.default_rng(0).normal(size=(1, 3, 20, 20))

    def last_result(*images):
        net = dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
        for image in images:
            net.setInput(image)
            result = net.forward()
        return result

    np.testing.assert_array_equal(last_result(np.ones((1, 3, *first)), x), last_result(x))


def test_a_frozen_net_refuses_too_small_an_image_and_goes_on():
    frozen = randomize(net_of(PYRAMID_NET)).freeze()
    x = np.random.default_rng(0).normal(size=(1, 3, 20, 20))
    expected = frozen.forward(x=x)["y"]
    with pytest.raises(caffe.CaffeError, match=r"layer 'c'.*larger than the input"):
        frozen.forward(x=x[..., :5])
    np.testing.assert_array_equal(frozen.forward(x=x)["y"], expected)


@pytest.mark.parametrize("seed", range(12))
def test_new_sizes_of_random_nets(seed):
    random = np.random.default_rng(seed)
    more = f"stride: 2 pad: {random.integers(2)}"
    ending = conv("z", "y", 6, random.choice([2, 3, 4]), more, "Deconvolution")
    frozen = randomize(net_of(random_chain(random, (1, 3, 200, 200)) + ending)).freeze()
    for _ in range(3):
        x = random.normal(size=(2, 3, *random.integers(70, 128, 2))).astype(np.float32)
        found = frozen.forward(x=x)["z"]
        assert_close(found, plainly(frozen, x)["z"])


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_softmax_along_any_axis_at_a_new_size(axis):
    text = inputs(x=(2, 3, 9, 9)) + conv("a", "x", 5, 3)
    text += layer("Softmax", "y", "a", f"softmax_param {{ axis: {axis} }}")
    frozen = randomize(net_of(text)).freeze()
    x = np.random.default_rng(0).normal(size=(2, 3, 20, 31))
    assert_close(frozen.forward(x=x)["y"], plainly(frozen, x)["y"])


def test_a_deconvolution_to_few_channels_scatters_from_where_its_input_lies():
    text = inputs(x=(2, 40, 37, 64))
    text += layer("Permute", "a", "x", "permute_param { order: [0, 3, 1, 2] }")
    text += conv("y", "a", 3, 4, "stride: 2 pad: 3", "Deconvolution")
    frozen = randomize(net_of(text + layer("ReLU", "y_on", "y", tops="y"))).freeze(["y"])
    x = np.random.default_rng(0).normal(size=(2, 40, 37, 64))
    with pinned("nchw im2col_gemm"):
        found = frozen.forward(x=x)["y"]
    assert algorithms(frozen) == ["nhwc im2col_gemm", "nhwc elementwise"]
    assert_close(found, plainly(frozen, x)["y"])


def test_what_is_kept_for_sizes_is_bounded():
    frozen = net_of(PYRAMID_NET).freeze()
    held = []
    tracemalloc.start()
    try:
        for heights in range(40, 30, -1), range(30, 10, -1):
            for height in heights:
                for width in range(10, 30):
                    frozen.forward(x=np.ones((1, 3, height, width)))
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 100_000  # 400 more plans would take several megabytes


def test_only_heads_that_read_the_same_windows_are_merged(typed):
    text = inputs(x=(2, 8, 6, 6)) + conv("a", "x", 4, 3, "pad: 1") + conv("b", "x", 5, 3)
    text += conv("c", "x", 6, 3, "pad: 1 bias_term: false") + conv("d", "x", 7, 3, "pad: 1")
    net = randomize(net_of(text + layer("ReLU", "d_on", "d", tops="d"), dtype=typed.dtype))
    frozen = net.freeze()
    kinds = [type(step.form).__name__ for step in frozen._flow.steps]
    assert kinds == ["Convolution", "Slice", "Convolution", "Convolution"]
    x = typed.gaussian(2, 8, 6, 6)
    found = frozen.forward(x=x)
    for name, expected in net.forward(x=x).items():
        typed.assert_close(found[name], expected)
