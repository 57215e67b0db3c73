"""Bands, elastic plans and merged heads, each against the plain lowering."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CpuBackend
from pycaffe_lite.backend.cpu.channels_last import bands
from pycaffe_lite.backend.cpu.channels_last import ops as last
from pycaffe_lite.backend.cpu.machine import machine_for
from pycaffe_lite.freeze.elastic import ElasticExecutable
from tests.helpers import assert_close, conv, inputs, layer, net_of, operations, pinned, randomize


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
    with pinned("general"):
        return frozen.forward(x=x)


@pytest.fixture
def eager_bands(monkeypatch):
    """Joins small images too, a line or two at a time."""
    settings = {"SMALLEST_IMAGE": 0, "MOST_WASTE": 99, "WEIGHTS_SHARE": 99, "STEPS_PER_THREAD": 9}
    for name, value in settings.items():
        monkeypatch.setattr(bands, name, value)


def run_on(backend, net, x):
    frozen = net.freeze()
    with mode.running_on(backend):
        y = frozen.forward(x=x)["y"]
    return y, any(isinstance(op, last.Bands) for op in operations(frozen))


@pytest.mark.parametrize(
    "algorithm", ["last direct", "last lines", "last winograd4", "last winograd6"]
)
@pytest.mark.parametrize("seed", range(4))
def test_bands_give_the_same_bits(eager_bands, monkeypatch, seed, algorithm):
    random = np.random.default_rng([seed, ord(algorithm[-1])])
    backend = CpuBackend(machine_for(None, algorithm))
    banded = 0
    for _ in range(5):
        shape = int(random.choice([1, 3])), 3, *map(int, random.integers(90, 130, 2))
        net = randomize(net_of(random_chain(random, shape)))
        x = random.normal(size=shape).astype(np.float32)
        y, has_bands = run_on(backend, net, x)
        banded += has_bands
        with monkeypatch.context() as apart:
            apart.setattr(bands, "MOST_STAGES", 1)
            np.testing.assert_array_equal(y, run_on(backend, net, x)[0])
        assert_close(y, plainly(net.freeze(), x)["y"])
    assert banded >= 2


def test_bands_take_a_residual_and_leave_what_is_read_twice(eager_bands):
    text = inputs(x=(2, 3, 40, 30)) + conv("a", "x", 16, 1) + conv("b", "a", 48, 1)
    text += conv("c", "b", 48, 3, "group: 48 pad: 1") + conv("d", "c", 16, 1)
    frozen = randomize(net_of(text + layer("Eltwise", "y", "a d"))).freeze()
    x = np.random.default_rng(0).normal(size=(2, 3, 40, 30)).astype(np.float32)
    expected = plainly(frozen, x)["y"]
    with pinned("last direct"):
        assert_close(frozen.forward(x=x)["y"], expected)
    assert [len(op.stages) for op in operations(frozen) if isinstance(op, last.Bands)] == [3]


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


def test_one_plan_serves_a_class_of_sizes():
    net = randomize(net_of(PYRAMID_NET))
    frozen = net.freeze()
    random = np.random.default_rng(0)
    plans = set()
    for size in (8, 8), (64, 64), (9, 61), (33, 8), (64, 64):
        x = random.normal(size=(2, 3, *size)).astype(np.float32)
        found = frozen.forward(x=x)
        plans.update(frozen._last_run)
        for name, expected in plainly(net.freeze(), x).items():
            assert_close(found[name], expected)
            np.testing.assert_array_equal(found[name], net.freeze().forward(x=x)[name])
    assert list(map(type, plans)) == [ElasticExecutable]


def test_an_elastic_plan_refuses_too_small_an_image_and_goes_on():
    frozen = randomize(net_of(PYRAMID_NET)).freeze()
    x = np.random.default_rng(0).normal(size=(1, 3, 20, 20))
    expected = frozen.forward(x=x)["y"]
    with pytest.raises(caffe.CaffeError, match=r"layer 'c'.*larger than the input"):
        frozen.forward(x=x[..., :5])
    np.testing.assert_array_equal(frozen.forward(x=x)["y"], expected)


@pytest.mark.parametrize("seed", range(12))
def test_elastic_plans_of_random_nets(seed, monkeypatch):
    monkeypatch.setattr("pycaffe_lite.backend.cpu.elastic.MOST_PRODUCTS", 1e12)
    random = np.random.default_rng(seed)
    more = f"stride: 2 pad: {random.integers(2)}"
    ending = conv("z", "y", 6, random.choice([2, 3, 4]), more, "Deconvolution")
    frozen = randomize(net_of(random_chain(random, (1, 3, 200, 200)) + ending)).freeze()
    for _ in range(3):
        x = random.normal(size=(2, 3, *random.integers(70, 128, 2))).astype(np.float32)
        found = frozen.forward(x=x)["z"]
        assert isinstance(frozen._last_run[0], ElasticExecutable)
        assert_close(found, plainly(frozen, x)["z"])


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_softmax_along_any_axis_at_a_new_size(axis):
    text = inputs(x=(2, 3, 9, 9)) + conv("a", "x", 5, 3)
    text += layer("Softmax", "y", "a", f"softmax_param {{ axis: {axis} }}")
    frozen = randomize(net_of(text)).freeze()
    x = np.random.default_rng(0).normal(size=(2, 3, 20, 31))
    assert_close(frozen.forward(x=x)["y"], plainly(frozen, x)["y"])


def test_a_deconvolution_to_few_channels_scatters_from_where_its_input_lies():
    text = inputs(x=(2, 64, 40, 37)) + conv("a", "x", 128, 3)
    text += conv("y", "a", 3, 4, "stride: 2 pad: 3", "Deconvolution")
    frozen = randomize(net_of(text + layer("ReLU", "y_on", "y", tops="y"))).freeze(["y"])
    x = np.random.default_rng(0).normal(size=(2, 64, 40, 37))
    with pinned("backward_data unfolded"):
        found = frozen.forward(x=x)["y"]
    assert any(isinstance(op, last.Scatter) for op in operations(frozen))
    assert_close(found, plainly(frozen, x)["y"])


def test_what_is_kept_for_sizes_is_bounded(monkeypatch):
    monkeypatch.setattr("pycaffe_lite.freeze.executable.MOST_EXECUTABLES", 5)
    frozen = net_of(inputs(x=(1, 4)) + layer("TanH", "y", "x")).freeze()
    for batch in range(40, 0, -1):
        frozen.forward(x=np.ones((batch, 4)))
    (workspace,) = frozen._idle[mode.active.backend]
    assert len(workspace.executables) == 5


def test_only_heads_that_read_the_same_windows_are_merged(typed):
    text = inputs(x=(2, 8, 6, 6)) + conv("a", "x", 4, 3, "pad: 1") + conv("b", "x", 5, 3)
    text += conv("c", "x", 6, 3, "pad: 1 bias_term: false") + conv("d", "x", 7, 3, "pad: 1")
    net = randomize(net_of(text + layer("ReLU", "d_on", "d", tops="d"), dtype=typed.dtype))
    frozen = net.freeze()
    kinds = [type(step.form).__name__ for step in frozen._flow.steps]
    assert kinds == ["Convolution", "Part", "Part", "Convolution", "Convolution"]
    x = typed.gaussian(2, 8, 6, 6)
    found = frozen.forward(x=x)
    for name, expected in net.forward(x=x).items():
        typed.assert_close(found[name], expected)
