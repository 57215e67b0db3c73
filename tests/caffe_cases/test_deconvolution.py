import numpy as np
import pytest

from pycaffe_lite.testing import GradientChecker
from tests.helpers import FILLED, pinned

SHAPE = 2, 3, 6, 4
both_engines = pytest.mark.parametrize("engine", ["CAFFE", "CUDNN"])


@both_engines
@pytest.mark.parametrize(("outputs", "group"), [(4, 1), (3, 3)])
def test_setup(typed, engine, outputs, group):
    layer = typed.layer(
        "Deconvolution", kernel_size=3, stride=2, num_output=outputs, group=group, engine=engine
    )
    _, top = typed.set_up(layer, [typed.gaussian(*SHAPE)] * 2, tops=2)
    assert [blob.shape for blob in top] == [(2, outputs, 13, 9)] * 2


@both_engines
def test_simple_deconvolution(typed, engine):
    fillers = {"weight_filler": {"value": 1}, "bias_filler": {"value": 0.1}}
    layer = typed.layer(
        "Deconvolution", kernel_size=3, stride=2, num_output=4, engine=engine, **fillers
    )
    for y in typed.forward(layer, [np.ones(SHAPE)] * 2, tops=2):
        for h, w in np.ndindex(13, 9):
            overlaps = (h % 2 == 0 and 0 < h < 12) + (w % 2 == 0 and 0 < w < 8)
            np.testing.assert_allclose(y[:, :, h, w], 3.1 + (0, 3, 9)[overlaps], rtol=0, atol=1e-4)


@both_engines
def test_gradient(typed, engine):
    layer = typed.layer(
        "Deconvolution", kernel_size=2, stride=1, num_output=1, engine=engine, **FILLED
    )
    blobs = typed.set_up(layer, [typed.gaussian(*SHAPE), typed.gaussian(*SHAPE)], tops=2)
    GradientChecker(1e-2, 1e-3).check_exhaustive(layer, *blobs)


def test_gradient_3d(typed):
    layer = typed.layer(
        "Deconvolution", kernel_size=2, stride=2, pad=1, num_output=2, engine="CAFFE", **FILLED
    )
    GradientChecker(1e-2, 1e-3).check_exhaustive(
        layer, *typed.set_up(layer, [typed.gaussian(2, 3, 2, 3, 2)])
    )


def compare_nd_with_2d(typed, engine):
    """Caffe's own test never reads the layer's weight gradient. This one does."""
    x, w, dy = (
        typed.gaussian(15, 12, 22, 26),
        typed.gaussian(12, 3, 11, 13),
        typed.gaussian(15, 18, 32, 38),
    )
    results = []
    for force_nd in False, True:
        settings = {"kernel_h": 11, "kernel_w": 13, "force_nd_im2col": force_nd, "engine": engine}
        layer = typed.layer("Deconvolution", num_output=18, bias_term=False, group=6, **settings)
        bottom, top = typed.set_up(layer, [x])
        assert len(layer.blobs) == 1
        layer.blobs[0].data[...] = w
        layer.forward(bottom, top)
        top[0].diff[...] = dy
        layer.backward(top, [True], bottom)
        results.append([top[0].data, bottom[0].diff, layer.blobs[0].diff])
    for two_d, nd in zip(*results, strict=True):
        assert two_d.all()
        np.testing.assert_array_equal(nd, two_d)


@both_engines
def test_nd_against_2d(typed, engine):
    compare_nd_with_2d(typed, engine)


def test_nd_against_2d_through_im2col(on_cpu):
    with pinned("reference"):
        compare_nd_with_2d(on_cpu, "CAFFE")
