import numpy as np
import pytest

from pycaffe_lite.testing import GradientChecker
from tests.helpers import FILLED

SHAPE = 2, 3, 4, 5
POSITIVE = {
    "weight_filler": {"type": "uniform"},
    "bias_filler": {"type": "uniform", "min": 1, "max": 2},
}


@pytest.mark.parametrize(
    ("settings", "weights"),
    [({}, (10, 60)), ({"transpose": False}, (10, 60)), ({"transpose": True}, (60, 10))],
)
def test_set_up(typed, settings, weights):
    layer = typed.layer("InnerProduct", num_output=10, **settings)
    _, (top,) = typed.set_up(layer, [typed.uniform(*SHAPE)])
    assert (top.num, top.channels, top.height, top.width) == (2, 10, 1, 1)
    assert layer.blobs[0].shape == weights


@pytest.mark.parametrize("shape", [SHAPE, (1, 2, 3, 4)], ids=["batch", "no_batch"])
def test_forward(typed, shape):
    layer, x = typed.layer("InnerProduct", num_output=10, **POSITIVE), typed.uniform(*shape)
    assert typed.forward(layer, [x])[0].min() >= 1
    typed.check_forward(layer, [x], lambda x, w, b: x.reshape(len(x), -1) @ w.T + b)


@pytest.mark.parametrize(("outputs", "transpose"), [(10, False), (11, True)])
def test_gradient(typed, outputs, transpose):
    layer = typed.layer("InnerProduct", num_output=outputs, transpose=transpose, **FILLED)
    GradientChecker(1e-2, 1e-3).check_exhaustive(
        layer, *typed.set_up(layer, [typed.uniform(*SHAPE)])
    )


def both_ways(typed):
    """The output, weight gradient and input gradient, without and with `transpose`."""
    x, dy, w, b = (
        typed.uniform(*SHAPE),
        typed.uniform(2, 10),
        typed.uniform(10, 60),
        typed.uniform(10, low=1, high=2),
    )
    for transpose in False, True:
        layer = typed.layer("InnerProduct", num_output=10, transpose=transpose)
        bottom, top = typed.set_up(layer, [x])
        layer.blobs[0].data[...], layer.blobs[1].data[...] = w.T if transpose else w, b
        layer.forward(bottom, top)
        top[0].diff[...] = dy
        layer.backward(top, [True], bottom)
        yield (
            top[0].data,
            layer.blobs[0].diff.T if transpose else layer.blobs[0].diff,
            bottom[0].diff,
        )


# Caffe's 4 ULP depends on the order of summation, so these two use a relative 1e-6.
def test_forward_transpose(typed):
    plain, transposed = both_ways(typed)
    np.testing.assert_allclose(transposed[0], plain[0], rtol=1e-6)


def test_backward_transpose(typed):
    plain, transposed = both_ways(typed)
    for expected, got in zip(plain[1:], transposed[1:], strict=True):
        assert expected.all()
        np.testing.assert_allclose(got, expected, rtol=1e-6)
