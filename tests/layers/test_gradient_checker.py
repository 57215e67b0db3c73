import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.testing import GradientChecker

MODES = ["check", "check_single", "check_eltwise", "check_exhaustive"]


class Square(caffe.Layer):
    factor = 2

    def reshape(self, bottom, top):
        top[0].reshape_like(bottom[0])

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data ** 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.factor * bottom[0].data * top[0].diff


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("factor", [2.1, 0, np.nan])
def test_a_wrong_gradient_fails(typed, mode, factor):
    layer, check = Square(), getattr(GradientChecker(), mode)
    blobs = typed.set_up(layer, [typed.uniform(2, 3, low=1, high=2)])
    check(layer, *blobs)
    layer.factor = factor
    with pytest.raises(AssertionError, match="bottom 0, element"):
        check(layer, *blobs)


def test_a_forgotten_parameter_fails(typed):
    class Shifted(Square):
        def setup(self, bottom, top):
            self.blobs.add_blob(1)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data ** 2 + self.blobs[0].data

    with pytest.raises(AssertionError, match="parameter 0"):
        typed.check_gradient(Shifted(), [typed.gaussian(3)])


def test_eltwise_refuses_a_layer_that_mixes_elements(typed):
    layer = typed.layer("Softmax")
    with pytest.raises(AssertionError):
        GradientChecker().check_eltwise(layer, *typed.set_up(layer, [typed.gaussian(2, 3)]))


def test_kinks_are_passed_over_on_request(typed):
    layer = typed.layer("ReLU")
    blobs = typed.set_up(layer, [[-1, 0.001, 1]])
    GradientChecker(kink=0, kink_range=0.01).check_eltwise(layer, *blobs)
    with pytest.raises(AssertionError, match="element 1"):
        GradientChecker().check_eltwise(layer, *blobs)
