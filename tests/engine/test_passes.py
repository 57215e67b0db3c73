"""The flow and its passes: what they make of a net, and that the numbers stay."""

import sys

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
    tolerance_of,
)
from tests.random_nets import random_net, resized

HEAD = inputs(x=(2, 8, 6, 6))
CONV = conv("a", "x", 8, 3, "pad: 1")
SCALE = "scale_param { bias_term: true }"


def on_a(*kinds):
    return "".join(
        layer(kind, f"{kind}{i}", "a", SCALE * (kind == "Scale"), tops="a")
        for i, kind in enumerate(kinds)
    )


# Each net, with the forms of the steps that are left.
NETS = {
    "line into weights": (CONV + on_a("BatchNorm", "Scale", "Dropout", "Bias"), "Convolution"),
    "line into groups of a transposed one": (
        conv("a", "x", 6, 3, "group: 2", "Deconvolution") + on_a("Scale", "ReLU"),
        "Convolution",
    ),
    "line into dense": (dense("a", "x", 5) + on_a("BatchNorm", "PReLU"), "Dense"),
    "fork's line": (CONV + layer("BN", "y", "a", "bn_param { frozen: true }"), "Convolution"),
    "line after an activation": (CONV + on_a("ReLU", "Scale"), "Convolution Elementwise"),
    "line on a value with two readers": (
        CONV + layer("Scale", "y", "a", SCALE) + layer("Softmax", "z", "a"),
        "Convolution Elementwise Softmax",
    ),
    "activation on a value with two readers": (
        CONV + layer("ReLU", "y", "a") + layer("TanH", "z", "a"),
        "Convolution Elementwise Elementwise",
    ),
    "two activations": (CONV + on_a("PReLU", "ReLU6"), "Convolution Elementwise"),
    "residual": (CONV + layer("Eltwise", "y", "x a") + layer("ReLU", "z", "y"), "Convolution"),
    "residual that is made later": (
        CONV + layer("Softmax", "b", "x") + layer("Eltwise", "y", "a b"),
        "Softmax Convolution",
    ),
    "residual after an activation": (
        CONV + on_a("ReLU") + layer("Eltwise", "y", "a x"),
        "Convolution Elementwise",
    ),
    "two residuals": (
        CONV + layer("Eltwise", "y", "a x") + layer("Eltwise", "z", "y x"),
        "Convolution Elementwise",
    ),
    "weighted sum": (
        CONV + layer("Eltwise", "y", "a x", "eltwise_param { coeff: [2, -1] }"),
        "Convolution Elementwise",
    ),
    "residual of a transposed one": (
        conv("s", "x", 8, 2, "stride: 2")
        + conv("a", "s", 8, 4, "stride: 2 pad: 1", "Deconvolution")
        + layer("Eltwise", "y", "a x")
        + layer("ReLU", "z", "y"),
        "Convolution Convolution",
    ),
    "formulas": (
        layer("TanH", "a", "x")
        + on_a("Scale", "ReLU")
        + layer("Sigmoid", "b", "x")
        + layer("Eltwise", "y", "a b x", "eltwise_param { coeff: [2, -3, 5] }"),
        "Elementwise",
    ),
    "work in place on a view": (
        layer("Power", "a", "x")
        + layer("Flatten", "f", "a")
        + layer("ReLU", "r", "f", tops="f")
        + layer("TanH", "y", "a"),
        "Elementwise View Elementwise ShapedLike Elementwise",
    ),
}


@pytest.mark.parametrize("algorithm", [None, "nhwc direct"])
@pytest.mark.parametrize("name", NETS)
def test_what_is_left_and_its_numbers(typed, name, algorithm):
    text, expected_forms = NETS[name]
    net = randomize(net_of(HEAD + text, dtype=typed.dtype))
    frozen, x = net.freeze(), typed.gaussian(2, 8, 6, 6, std=5)
    assert [type(step.form).__name__ for step in frozen._flow.steps] == expected_forms.split()
    if algorithm:
        with pinned(algorithm):
            found = frozen.forward(x=x)
    else:
        found = frozen.forward(x=x)
    for output, expected in net.forward(x=x).items():
        assert_close(found[output], expected, tolerance_of(typed.dtype))


def test_only_what_the_outputs_need_is_kept():
    frozen = net_of(HEAD + CONV + layer("Softmax", "y", "a") + conv("b", "x", 2)).freeze(["a"])
    assert [step.name for step in frozen._flow.steps] == ["a"]


def test_a_long_chain_of_formulas_is_cut_to_fit_the_kernels(typed):
    text = HEAD + layer("TanH", "a", "x") + on_a(*["Scale", "TanH"] * 40)
    net = randomize(net_of(text, dtype=typed.dtype))
    frozen, x = net.freeze(), typed.gaussian(2, 8, 6, 6)
    assert 1 < len(frozen._flow.steps) < 20
    assert_close(frozen.forward(x=x)["a"], net.forward(x=x)["a"], tolerance_of(typed.dtype))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (layer("Scale", "a", "x") + on_a("TanH"), "no longer fits"),
        (layer("Eltwise", "a", "x z") + on_a("TanH"), "shapes differ"),
    ],
)
def test_fused_formulas_do_not_start_to_broadcast(text, complaint):
    frozen = net_of(HEAD + inputs(z=(2, 8, 6, 6)) + text).freeze(["a"])
    with pytest.raises(caffe.CaffeError, match=f"layer 'a'.*{complaint}"):
        frozen.forward(x=np.ones((2, 1, 6, 6)), z=np.ones((2, 8, 6, 6)))


def test_a_frozen_axpy_refuses_what_its_net_does():
    text = HEAD + inputs(a=(2, 8, 1, 1), z=(2, 8, 6, 6)) + layer("Axpy", "y", "a x z")
    frozen = net_of(text).freeze()
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*shapes differ"):
        frozen.forward(a=np.ones((2, 8, 1, 1)), x=np.ones((2, 8, 6, 6)), z=np.ones((2, 8, 1, 6)))


@pytest.mark.parametrize("algorithm", [None, "nhwc direct", "nhwc winograd6", "nchw direct"])
@pytest.mark.parametrize("seed", range(15))
def test_the_planner_against_the_reference(seed, algorithm):
    random = np.random.default_rng(seed)
    frozen = randomize(net_of(random_net(random))).freeze()
    for shape in (2, 3, 10, 9), (1, 3, 61, 70), (3, 3, 1, 1):
        x = random.normal(size=shape).astype(np.float32)
        with pinned("reference"):
            expected = frozen.forward(x=x)
            assert "NHWC" not in {job.layout for job in frozen.describe()}
        with pinned(algorithm):
            for name, got in frozen.forward(x=x).items():
                assert_close(got, expected[name])


BLOCK = (
    inputs(x=(1, 32, 12, 12))
    + conv("a", "x", 32, 3, "pad: 1")
    + on_a("BatchNorm", "Scale")
    + layer("Eltwise", "sum", "x a")
    + layer("ReLU", "relu", "sum", tops="sum")
    + conv("b", "x", 4, 1)
    + layer("Concat", "y", "sum b")
)


def test_parts_are_written_straight_into_their_concat():
    frozen = net_of(BLOCK).freeze()
    with pinned("nhwc direct"):
        frozen.forward(x=np.ones((1, 32, 12, 12)))
    assert algorithms(frozen) == ["nhwc reorder", "nhwc direct", "nhwc direct", "nchw reorder"]


def algorithm_at(frozen, x):
    result = frozen.forward(x=x)["y"]
    ran = [name for name in algorithms(frozen) if not name.endswith("reorder")]
    return ran, result.tobytes()


def test_each_size_gets_its_own_algorithm_whatever_came_before():
    net = randomize(net_of(inputs(x=(1, 64, 8, 8)) + conv("c", "x", 64) + conv("y", "c", 64, 1)))
    large = np.random.default_rng(0).normal(size=(1, 64, 50, 50))
    expected = algorithm_at(net.freeze(), large)
    assert expected[0][0] == "nhwc winograd6"
    frozen = net.freeze()
    assert "nhwc winograd6" not in algorithm_at(frozen, np.ones((1, 64, 3, 3)))[0]
    assert algorithm_at(frozen, large) == expected


def test_a_new_size_packs_nothing_again(monkeypatch):
    frozen = net_of(BLOCK).freeze()
    with pinned("nhwc direct"):
        frozen.forward(x=np.ones((1, 32, 12, 12)))
        monkeypatch.setattr("pycaffe_lite.backend.cpu.inference._windows.host_zeros", None)
        assert frozen.forward(x=np.ones((2, 32, 90, 3)))["y"].shape == (2, 36, 90, 3)


def test_large_arrays_are_used_where_they_lie_and_stay_the_callers():
    text = inputs(x=(1, 8, 40, 40)) + conv("a", "x", 8) + layer("Flatten", "flat", "a")
    text += conv("b", "x", 8, 1) + layer("Flatten", "same", "x")
    net = randomize(net_of(text))
    block = np.random.default_rng(0).normal(size=20000).astype(np.float32)
    for outputs in ["a", "b"], ["a", "flat"], ["same", "b"]:
        frozen, kept = net.freeze(outputs), []
        for start in range(0, 1100, 37):  # some end too near a page's end to be read in place
            x = block[start : start + 12800].reshape(1, 8, 40, 40)
            for given in x, x[..., ::-1], x.astype(float):
                expected = {n: y.copy() for n, y in net.forward(outputs, x=given).items()}
                kept.append((frozen.forward(x=given), expected))
        for found, expected in kept:
            assert not np.shares_memory(*found.values())
            for name, got in found.items():
                assert not np.shares_memory(got, block)
                assert_close(got, expected[name])


def lines_run(function):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


def test_freezing_a_chain_of_views_is_linear():
    def work(length):
        text = inputs(v0=(2, 3))
        for i in range(length):
            text += layer("Flatten", f"v{i + 1}", f"v{i}")
            text += layer("ReLU", f"r{i}", f"v{i + 1}", tops=f"v{i + 1}")
        return lines_run(lambda: net_of(text).freeze().forward(v0=np.ones((2, 3))))

    work(2)
    assert work(120) < 4.2 * work(30)


def test_a_size_that_was_set_but_not_carried_through_is_frozen():
    net = randomize(net_of(HEAD + CONV + layer("Flatten", "y", "a")))
    x = np.ones((3, 8, 4, 5))
    found = resized(net, x).freeze().forward(x=x)["y"]
    assert_close(found, net.forward()["y"])
