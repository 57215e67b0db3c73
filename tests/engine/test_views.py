"""Work in place on a view changes its other views, and backward follows that."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import inputs, layer, net_of, randomize

SHAPE = 2, 3, 2, 2
SOURCE = inputs(x=SHAPE) + layer("Bias", "a", "x")
VIEW = layer("Flatten", "f", "a")
ON_VIEW = layer("Scale", "s", "f", tops="f") + layer("TanH", "t", "f", tops="f")


def loss(name, bottom):
    return layer("Reduction", name, bottom, "reduction_param { operation: SUMSQ } loss_weight: 1")


NETS = {
    "read later": VIEW + ON_VIEW + loss("l1", "f") + loss("l2", "a"),
    "read before and after": loss("l0", "a") + VIEW + ON_VIEW + loss("l1", "f") + loss("l2", "a"),
    "the view has no gradient": VIEW
    + ON_VIEW
    + loss("l", "a")
    + layer("Silence", "q", "f", tops=""),
    "two views, both in place": VIEW
    + layer("Flatten", "g", "a", "flatten_param { axis: 2 }")
    + ON_VIEW
    + layer("Sigmoid", "u", "g", tops="g")
    + loss("l1", "f")
    + loss("l2", "g"),
    "a shortcut": VIEW
    + ON_VIEW
    + layer("Sigmoid", "b", "x")
    + layer("Eltwise", "sum", "a b")
    + loss("l1", "f")
    + loss("l2", "sum"),
}


@pytest.mark.parametrize("force", [True, False])
@pytest.mark.parametrize("name", NETS)
def test_backward_gives_the_slope_of_forward(typed, name, force):
    text = f"force_backward: {force} " + SOURCE + NETS[name]
    exact = randomize(net_of(text, caffe.TRAIN, dtype=np.float64))
    net = randomize(net_of(text, caffe.TRAIN, dtype=typed.dtype))
    x = typed.gaussian(*SHAPE)
    for _ in range(3):  # nothing may pile up from one pass to the next
        net.clear_param_diffs()
        net.blobs["x"].data[...] = x
        net._graph.forward_backward()
    for name in "a", "s":
        slopes = []
        for index in range(exact.params[name][0].count):
            totals = []
            for change in 1e-6, -2e-6, 1e-6:
                exact.params[name][0].data.flat[index] += change
                totals.append(sum(exact.forward(x=x).values()))
            slopes.append((totals[0] - totals[1]) / 2e-6)
        np.testing.assert_allclose(net.params[name][0].diff, slopes, rtol=1e-4, atol=1e-5)


def test_gradients_that_the_caller_gives():
    tripled = layer("Power", "p", "f", "power_param { scale: 3 }", tops="f")
    text = inputs(a=(1, 1, 1)) + VIEW + tripled + layer("Power", "y", "a")
    net = net_of("force_backward: true " + text)
    assert net.forward(a=[[[1]]])["y"].item() == 3
    assert net.backward(f=[[1]], y=[[[10]]])["a"].item() == 33
