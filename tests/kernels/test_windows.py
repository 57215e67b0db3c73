"""Under every algorithm, a result depends on its own window alone. The reference is float64."""

import numpy as np
import pytest

from pycaffe_lite import dnn
from tests.helpers import conv, inputs, layer, net_of, pinned, randomize, written
from tests.kernels.test_algorithms import KINDS, TILED, random_convolution

MARKS = np.nan, np.inf, -3e38, 1e10
ALGORITHMS = [None, *(f"nchw {name}" for name in ("direct", "im2col_gemm", "reordered", *TILED))]
ALGORITHMS += [f"nhwc {name}" for name in ("direct", "lines", *TILED)]


def uneven(random, shape, mark):
    """Pixels of ordinary size, with areas that are zero or faint, and a few that are marked."""
    x = random.normal(size=shape)
    for factor in 0, 1e-6, 0:
        starts = random.integers(shape[2:])
        x[(..., *(slice(start, start + 9) for start in starts))] *= factor
    for _ in range(2 if mark else 0):
        x[tuple(random.integers(shape))] = mark
    return x.astype(np.float32)


def assert_accurate(found, expected, magnitudes, tolerance=1e-4):
    """`magnitudes` are each window's sum of sizes times a usual weight, so 0 allows no error."""
    assert np.array_equal(np.isnan(found), np.isnan(expected))
    assert np.array_equal(found[np.isinf(expected)], expected[np.isinf(expected)])
    is_plain = np.isfinite(expected) & np.isfinite(magnitudes)
    errors = np.abs(found[is_plain] - expected[is_plain])
    assert (errors / np.maximum(magnitudes[is_plain], 1e-300)).max(initial=0) <= tolerance


def three_directions(net, x, dy):
    net.clear_param_diffs()
    y = net.forward(x=x)["y"].copy()
    return y, net.backward(y=dy)["x"].copy(), net.params["y"][0].diff.copy()


class Trial:
    def __init__(self, text):
        text = f"force_backward: true {text}"
        self.net, self.exact, self.sizes = (net_of(text, dtype=t) for t in ("f4", "f8", "f8"))
        weights, bias = randomize(self.net).params["y"]
        weights.data[...] = np.clip(weights.data, -0.4, 0.4)  # two marks cannot overflow a sum
        bias.data[...] = 0
        for net, values in (self.exact, weights.data), (self.sizes, np.abs(weights.data).mean()):
            net.params["y"][0].data[...] = values
            net.params["y"][1].data[...] = 0

    def references(self, x, dy):
        expected = three_directions(self.exact, x, dy)
        return list(zip(expected, three_directions(self.sizes, abs(x), abs(dy)), strict=True))


@pytest.mark.parametrize("mark", [0, *MARKS])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_convolutions(isa, algorithm, mark):
    random = np.random.default_rng([ALGORITHMS.index(algorithm), len(str(mark))])
    for kind in KINDS * 3:
        trial = Trial(random_convolution(random, kind, (algorithm or "any").split()[-1]))
        x, dy = (uneven(random, tuple(trial.net.blobs[name].shape), mark) for name in "xy")
        forward, backward, _ = trial.references(x, dy)
        with pinned(algorithm, isa=isa):
            y, dx, _ = three_directions(trial.net, x, dy)
            frozen = trial.net.freeze().forward(x=x)["y"]
        for found, expected in (y, forward), (frozen, forward), (dx, backward):
            assert_accurate(found, *expected)


@pytest.mark.parametrize("algorithm", [None, "direct", "im2col_gemm", *TILED])
@pytest.mark.parametrize("more", ["pad: 1", "stride: 2", "group: 2 dilation: 2"])
@pytest.mark.parametrize("mark", [0, *MARKS])
def test_a_weight_gradient_under_a_masked_loss(isa, algorithm, more, mark):
    """The gradient is 0 wherever a window holds anything but faint pixels."""
    kernel = [1, 5] if algorithm == "winograd_line" else 3
    trial = Trial(inputs(x=(3, 20, 21, 30)) + conv("y", "x", 18, kernel, more))
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 20, 21, 30)).astype(np.float32)
    x[..., 5:16, 7:22] *= 1e-9 if mark else 0
    x[0, 0, 0, 0] = x[1, 3, 4, 9] = mark
    is_faint = trial.sizes.forward(x=abs(x))["y"].max(axis=1, keepdims=True) < 1e-6
    dy = (random.normal(size=trial.net.blobs["y"].shape) * is_faint).astype(np.float32)
    assert dy.any()
    with pinned(algorithm and f"nchw {algorithm}", isa=isa):
        assert_accurate(three_directions(trial.net, x, dy)[2], *trial.references(x, dy)[2])


@pytest.mark.parametrize("algorithm", TILED[:2])
def test_a_weight_gradient_of_single_pixels(isa, algorithm):
    net = net_of("force_backward: true " + inputs(x=(1, 16, 24, 24)) + conv("y", "x", 16, 3))
    x, dy = np.zeros((1, 16, 24, 24)), np.zeros((1, 16, 22, 22))
    x[..., 6, 8] = dy[..., 5, 7] = 1
    with pinned(algorithm and f"nchw {algorithm}", isa=isa):
        assert three_directions(net, x, dy)[2][3, 5].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("precision", ["full", "fast"])
@pytest.mark.parametrize("algorithm", [None, "nhwc winograd4", "nhwc winograd6"])
@pytest.mark.parametrize("shape", [(1, 32, 60, 80), (1, 200, 9, 11)])
def test_a_window_of_zeros_gives_its_epilogue_the_bias(shape, algorithm, precision):
    text = inputs(x=shape) + conv("c", "x", shape[1], 3, "pad: 1") + layer("Eltwise", "y", "c x")
    net = randomize(net_of(text + layer("ReLU", "relu", "y", tops="y")))
    x = np.random.default_rng(0).uniform(0, 255, shape)
    x[:, :, :7] = 0
    with pinned(algorithm):
        y = net.freeze(precision=precision).forward(x=x)["y"]
    assert (y[0, :, :6] == np.maximum(net.params["c"][1].data, 0)[:, None, None]).all()


@pytest.mark.parametrize("mark", [0, *MARKS[2:]])
@pytest.mark.parametrize(("kind", "stride"), [(KINDS[0], 1), (KINDS[0], 2), (KINDS[1], 2)])
def test_fast_precision(kind, stride, mark):
    trial = Trial(inputs(x=(1, 64, 30, 34)) + conv("y", "x", 64, 3, f"stride: {stride}", kind))
    x = uneven(np.random.default_rng(1), (1, 64, 30, 34), mark)
    forward = trial.references(x, np.zeros(trial.net.blobs["y"].shape))[0]
    for algorithm in None, "nhwc winograd6":
        with pinned(algorithm):
            y = trial.net.freeze(precision="fast").forward(x=x)["y"]
        assert_accurate(y, *forward, tolerance=2e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("size", [(5, 7), (13, 19), (32, 47), (64, 96)])
@pytest.mark.parametrize("filters", [3, 17, 64])
def test_plain_sums_of_equal_windows_are_equal(isa, dtype, kernel, size, filters):
    text = inputs(x=(2, 70, *size)) + conv("y", "x", filters, kernel, "engine: CAFFE")
    net = randomize(net_of(text, dtype=dtype))
    pixel = np.random.default_rng(0).normal(size=(70, 1, 1))
    x = np.broadcast_to(pixel, (2, 70, *size))
    weights, bias = (blob.data for blob in net.params["y"])
    with pinned(isa=isa):
        for route in net, net.freeze():
            y = route.forward(x=x)["y"]
            assert (y == y[:1, :, :1, :1]).all()
            np.testing.assert_allclose(
                y[0, :, 0, 0], (weights * pixel).sum((1, 2, 3)) + bias, atol=1e-4
            )


def test_ties_before_a_mask_go_to_the_first_position(isa):
    text = inputs(x=(1, 3, 32, 48)) + conv("a", "x", 64, 3) + conv("b", "a", 64, 3)
    text += layer("Pooling", "p", "b", "pooling_param { kernel_size: 2 stride: 2 }", "p mask")
    net = net_of(text)
    net.save("net.caffemodel")
    x = np.full((1, 3, 32, 48), 255, np.float32)
    first = 2 * 44 * np.arange(14)[:, None] + 2 * np.arange(22)
    reader = dnn.readNetFromCaffe(written("net.prototxt", text), "net.caffemodel")
    reader.setInput(x)
    assert (reader.forward(None, "p")[1] == first).all()
    with pinned(isa=isa):
        for route in net, net.freeze(), net.freeze(precision="fast"):
            assert (route.forward(x=x)["mask"] == first).all()
