"""Each micro-kernel of fast precision that this processor has, against sums in float64."""

import numpy as np
import pytest

from pycaffe_lite.backend.cpu._kernels import supported_isas
from pycaffe_lite.ir.options import process
from tests import references
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, pinned, randomize
from tests.random_nets import random_net

MICRO_KERNELS = {
    f"{isa.name}-{name}": (isa, name)
    for isa in supported_isas()
    for name in isa.micro_kernels()
    if name != "float32"
}
BOUND = 2e-3  # of the largest result; bfloat16's own rounding is 4e-3 of each value


@pytest.fixture(params=list(MICRO_KERNELS))
def narrowly(request):
    """Makes a context in which the micro-kernel is taken where it applies, with this algorithm."""
    isa, name = MICRO_KERNELS[request.param]
    return lambda algorithm=None: pinned(name, algorithm and f"nhwc {algorithm}", isa=isa)


def run(net, x):
    frozen = net.freeze(precision="fast")
    y = frozen.forward(x=x)["y"]
    names = [job.algorithm.split() for job in frozen.describe()]
    assert any(process.options.pinned.intersection(words) for words in names), names
    return y


@pytest.mark.parametrize("algorithm", ["direct", "winograd4", "winograd6"])
@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "window"),
    [
        ((2, 5, 9, 11), 7, 3, {"pad": 1}),
        ((1, 130, 7, 6), 83, 3, {"pad": 1}),
        ((1, 64, 30, 31), 64, 3, {}),
        ((3, 34, 12, 11), 66, 4, {"stride": 2, "pad": 1, "group": 2}),
        ((1, 17, 12, 12), 33, 5, {"dilation": 2, "pad": 3}),
        ((1, 9, 4, 6, 7), 18, 3, {"pad": 1}),
        ((1, 300, 5, 5), 290, 3, {"pad": 1}),
    ],
)
def test_convolutions(narrowly, algorithm, kind, shape, filters, kernel, window):
    settings = " ".join(f"{name}: {value}" for name, value in window.items())
    text = inputs(x=shape) + conv("y", "x", filters, kernel, settings, kind)
    net = randomize(net_of(text + layer("PReLU", "bend", "y", tops="y")))
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    reference = references.convolve if kind == "Convolution" else references.deconvolve
    sums = reference(x.astype(float), *(blob.data for blob in net.params["y"]), **window)
    slopes = net.params["bend"][0].data.reshape(-1, *[1] * len(shape[2:]))
    with narrowly(algorithm):
        assert_close(run(net, x), np.where(sums > 0, sums, sums * slopes), BOUND)


def product_net(rows, weights):
    net = net_of(inputs(x=(rows, weights.shape[1])) + dense("y", "x", len(weights)))
    net.params["y"][0].data[...] = weights
    return net


@pytest.mark.parametrize("depth", [1, 2, 31, 33, 64, 65, 1152, 1153, 5000])
@pytest.mark.parametrize(("rows", "filters"), [(1, 70), (7, 3), (37, 49)])
def test_products(narrowly, depth, rows, filters):
    random = np.random.default_rng(depth)
    x, weights = random.normal(size=(rows, depth)), random.normal(size=(filters, depth))
    with narrowly():
        assert_close(run(product_net(rows, weights), x), x @ weights.T, BOUND)


@pytest.mark.parametrize("depth", [2, 4, 5, 64, 1152])
@pytest.mark.parametrize("size", [1e-30, 1e-13, 1, 1e17, 1e19, 1e34])
def test_no_sum_overflows(narrowly, depth, size):
    """A sum is largest where a row and a filter are parallel. A digit is largest at 128 times n."""
    random = np.random.default_rng(0)
    ones = np.ones(depth)
    lows = np.r_[32600, np.full(depth - 1, 32384)] / 32600
    rows = np.array([ones, -ones, np.eye(depth)[0], random.choice([-1, 1], depth), lows, -lows])
    with narrowly():
        assert_close(run(product_net(6, rows), size * rows) / size, rows @ rows.T, BOUND)


def test_the_deepest_block(narrowly):
    net = net_of(inputs(x=(1, 2**14, 1, 3)) + conv("y", "x", 2, "[1, 2]"))
    net.params["y"][0].data[...], net.params["y"][1].data[...] = 1, 0
    with narrowly("direct"):
        assert_close(run(net, np.ones((1, 2**14, 1, 3))), np.full((1, 2, 1, 2), 2**15), BOUND)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 36])
def test_what_is_not_finite_stays_so_and_stays_in_its_row(narrowly, odd, place):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(6, 37)), random.normal(size=(20, 37))
    x[4], weights[5] = 0, 0
    expected = x @ weights.T
    x[2, place] = weights[3, place] = odd
    with narrowly():
        y = run(product_net(6, weights), x)
    is_spoiled = (np.arange(6) == 2)[:, None] | (np.arange(20) == 3)
    assert np.array_equal(np.isfinite(y), ~is_spoiled)
    assert_close(y[~is_spoiled], expected[~is_spoiled], BOUND)
    assert not np.nan_to_num(y[4]).any()


@pytest.mark.parametrize("algorithm", ["direct", "winograd6"])
def test_a_picture_ignores_its_neighbours_and_repeats(narrowly, algorithm):
    net = randomize(net_of(inputs(x=(3, 21, 9, 9)) + conv("y", "x", 40, 3, "pad: 1")))
    x = np.random.default_rng(0).normal(size=(3, 21, 9, 9))
    with narrowly(algorithm):
        first = run(net, x)[1]
        x[0], x[2] = 1e20 * x[0], np.nan
        assert np.array_equal(run(net, x)[1], first)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(narrowly, seed):
    random = np.random.default_rng(seed)
    text = random_net(random)
    net, exact = (randomize(net_of(text, dtype=dtype)) for dtype in (np.float32, np.float64))
    x = random.normal(size=net.blobs["x"].shape)
    with narrowly():
        found = net.freeze(precision="fast").forward(x=x)
    for name, expected in exact.forward(x=x).items():
        assert_close(found[name], expected, 10 * BOUND)
