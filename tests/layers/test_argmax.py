import numpy as np
import pytest

from tests.helpers import inputs, layer, net_of


@pytest.mark.parametrize("top_k", [2, 7, 40])
@pytest.mark.parametrize("axis", [1, 2])
def test_ranks_are_those_of_a_stable_sort_from_the_end(typed, axis, top_k):
    x = np.random.default_rng(top_k).integers(-9, 9, (3, 40, 41)).astype(typed.dtype)
    x[0, 5:9, 5:9] = np.inf
    x[1, 5:9, 5:9] = -np.inf
    settings = f"axis: {axis} top_k: {top_k}"
    text = inputs(x=x.shape) + layer("ArgMax", "at", "x", f"argmax_param {{ {settings} }}")
    text += layer("ArgMax", "best", "x", f"argmax_param {{ {settings} out_max_val: true }}")
    order = np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(top_k), axis)
    net = net_of(text, dtype=typed.dtype)
    for found in net.forward(x=x), net.freeze().forward(x=x):
        np.testing.assert_array_equal(found["at"], order)
        np.testing.assert_array_equal(found["best"], np.take_along_axis(x, order, axis))


def test_a_nan_is_passed_over(typed):
    text = inputs(x=(1, 4)) + layer("ArgMax", "y", "x", "argmax_param { top_k: 3 }")
    found = net_of(text, dtype=typed.dtype).forward(x=[[1, np.nan, 3, 2]])["y"]
    assert found.ravel().tolist() == [2, 3, 0]
