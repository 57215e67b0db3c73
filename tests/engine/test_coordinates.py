"""AutoCrop and coord_map, past every kind of layer that keeps its pixels in order."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import layers as L
from pycaffe_lite.coord_map import UndefinedMapException, coord_map, coord_map_from_to, crop
from pycaffe_lite.ir import coordinates, forms
from pycaffe_lite.ir.elementwise import as_formula
from pycaffe_lite.layer.overrides import form_of
from pycaffe_lite.testing import Harness
from tests.layers.cases import CASES

ONES = {"weight_filler": {"value": 1}}
X = np.random.default_rng(0).uniform(1, 2, (1, 4, 12, 12))


class Cube(caffe.FormulaLayer):
    def formula(self, x):
        return x * x * x


def start():
    """Its second top has the picture at (4, 4)."""
    x = L.Input(shape={"dim": X.shape})
    return x, L.Convolution(x, num_output=4, kernel_size=3, pad=5, **ONES)


def run(x, before, last):
    n = caffe.NetSpec()
    n.x, n.before, n.y = x, before, last
    return caffe.Net(n.to_proto(), caffe.TRAIN).forward(["before"], x=X)


def halved(top):
    return L.Pooling(top, kernel_size=2, stride=2)


def gated(top):
    return L.Axpy(L.Pooling(top, kernel_size=20), top, top)


def unpooled(top):
    return L.Upsample(*L.Pooling(top, kernel_size=2, stride=2, ntop=2))


# Each with the offset of the picture in its result.
PATHS = {
    "Mish": (L.Mish, 4),
    "ReLU6": (L.ReLU6, 4),
    "Insanity": (L.Insanity, 4),
    "Dropout": (L.Dropout, 4),
    "BN": (L.BN, 4),
    "Normalize": (L.Normalize, 4),
    "ChannelNorm": (L.ChannelNorm, 4),
    "Softmax": (L.Softmax, 4),
    "Axpy": (gated, 4),
    "Concat": (lambda top: L.Concat(top, L.TanH(top)), 4),
    "Slice": (lambda top: L.Slice(top, ntop=2)[1], 4),
    "ShuffleChannel": (lambda top: L.ShuffleChannel(top, group=2), 4),
    "ArgMax": (lambda top: L.ArgMax(top, axis=1), 4),
    "ConvolutionDepthwise": (lambda top: L.ConvolutionDepthwise(top, kernel_size=3), 3),
    "dilated": (
        lambda top: L.DepthwiseConvolution(top, num_output=4, kernel_size=3, dilation=3),
        1,
    ),
    "CropCenter": (lambda top: L.CropCenter(top, crop_size=[0, 0, 1, 1]), 3),
    "Upsample": (lambda top: L.Upsample(halved(top), scale=2), 4),
    "unpooling": (unpooled, 4),
    "Tiling": (lambda top: L.Tiling(halved(top), tile_dim=2), 4),
    "Interp": (lambda top: L.Interp(L.Pooling(top, kernel_size=3, stride=2), zoom_factor=2), 3),
}


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.parametrize("cropping", [L.AutoCrop, crop], ids=["AutoCrop", "coord_map"])
def test_a_crop_lines_up(name, cropping):
    path, at = PATHS[name]
    x, top = start()
    top = path(top)
    found = run(x, top, cropping(top, x))
    assert np.array_equal(found["y"], found["before"][..., at : at + 12, at : at + 12])


def test_a_crop_lines_up_after_a_users_formula():
    x, top = start()
    top = L.Python(top, module=__name__, layer="Cube")
    found = run(x, top, L.AutoCrop(top, x))
    assert np.array_equal(found["y"], found["before"][..., 4:16, 4:16])


def test_a_crop_of_the_width_alone_leaves_the_height():
    x, top = start()
    top = L.Crop(top, L.Convolution(x, num_output=1, kernel_size=1, pad=2), axis=3, offset=1)
    found = run(x, top, L.AutoCrop(top, x))
    assert np.array_equal(found["y"], found["before"][..., 4:16, 3:15])


@pytest.mark.parametrize(
    "path",
    [
        L.Flip,
        lambda top: L.Permute(top, order=[0, 1, 3, 2]),
        lambda top: L.Slice(top, axis=2, slice_point=1, ntop=2)[1],
        lambda top: L.Interp(top, height=20, width=20),
    ],
)
def test_no_offset_is_guessed_past_other_layers(path):
    x, top = start()
    top = path(top)
    with pytest.raises(UndefinedMapException):
        coord_map(top.fn)
    with pytest.raises(UndefinedMapException):
        coord_map_from_to(top, x)
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*no path"):
        run(x, top, L.AutoCrop(top, x))


def test_every_layer_with_such_a_form_has_a_map():
    with Harness(np.float32) as harness:
        for case in CASES:
            layer = harness.layer(case.kind, **case.settings)
            harness.set_up(layer, case.arrays(harness), case.tops)
            form = form_of(layer)
            if as_formula(form, 4) or isinstance(form, (forms.BatchNorm, forms.LocalResponse)):
                assert layer.coordinate_map()[:3] == coordinates.KEPT[:3], case.kind
            elif isinstance(form, (forms.Convolution, forms.Pool)) and form.kernel:
                assert layer.coordinate_map(), case.kind
