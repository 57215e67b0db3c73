import numpy as np
import pytest

from pycaffe_lite.testing import GradientChecker

SHAPE = 2, 3, 6, 5
SIZES = {
    "flatten_output_sizes": ([0, -1, 1, 1], {}, (2, 90, 1, 1)),
    "copy_dimensions": ([0, 0, 0, 0], {}, SHAPE),
    "inference_of_unspecified": ([0, 3, 10, -1], {}, (2, 3, 10, 3)),
    "inference_of_unspecified_with_start_axis": ([3, 10, -1], {"axis": 1}, (2, 3, 10, 3)),
    "insert_singleton_axes_start": ([1, 1, 1], {"axis": 0, "num_axes": 0}, (1, 1, 1, *SHAPE)),
    "insert_singleton_axes_middle": ([1, 1, 1], {"axis": 2, "num_axes": 0}, (2, 3, 1, 1, 1, 6, 5)),
    "insert_singleton_axes_end": ([1, 1, 1], {"axis": -1, "num_axes": 0}, (*SHAPE, 1, 1, 1)),
    "flatten_middle": ([-1], {"axis": 1, "num_axes": 2}, (2, 18, 5)),
}


@pytest.mark.parametrize(("sizes", "settings", "expected"), SIZES.values(), ids=SIZES)
def test_sizes(typed, sizes, settings, expected):
    _, (top,) = typed.set_up(
        typed.layer("Reshape", shape=sizes, **settings), [typed.gaussian(*SHAPE)]
    )
    assert top.shape == expected


def test_flatten_values(typed):
    x = typed.gaussian(*SHAPE)
    (y,) = typed.forward(typed.layer("Reshape", shape=[0, -1, 1, 1]), [x])
    for c in range(90):
        assert (y[:, c, 0, 0] == x[:, c // 30, c // 5 % 6, c % 5]).all()


def test_forward(typed):
    layer = typed.layer("Reshape", shape=[6, 2, 3, 5])
    bottom, top = typed.set_up(layer, [x := typed.gaussian(*SHAPE)])
    layer.forward(bottom, top)
    assert np.array_equal(top[0].data.ravel(), x.ravel())
    assert np.shares_memory(top[0].data, bottom[0].data)


def test_forward_after_reshape(typed):
    layer = typed.layer("Reshape", shape=[6, 2, 3, 5])
    bottom, top = typed.set_up(layer, [typed.gaussian(*SHAPE)])
    layer.forward(bottom, top)
    bottom[0].reshape(180)
    layer.reshape(bottom, top)
    bottom[0].data[...] = x = typed.gaussian(180)
    layer.forward(bottom, top)
    assert np.array_equal(top[0].data.ravel(), x)


def test_gradient(typed):
    layer = typed.layer("Reshape", shape=[6, 2, 3, 5])
    GradientChecker(1e-2, 1e-2).check_eltwise(layer, *typed.set_up(layer, [typed.gaussian(*SHAPE)]))
