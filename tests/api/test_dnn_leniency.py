"""Fields and weights that are out of place give OpenCV 4's result, or an error."""

import cv2
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from tests.helpers import assert_close, inputs, layer

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 6, 7)).astype(np.float32)
ROIS = np.float32([[0, 0, 0, 9, 9], [1, 2, 2, 11, 9]])


STRAYS = [
    ("ReLU", "negative_slope: 0.5"),
    ("ELU", "alpha: 2"),
    ("Power", "power: 2 scale: 3 shift: 1"),
    ("Exp", "base: 2 scale: 0.5 shift: 1"),
    ("Dropout", "scale_train: false dropout_ratio: 0.25"),
    ("Softmax", "axis: 2"),
    ("Flatten", "axis: 1 end_axis: 2"),
    ("LRN", "local_size: 3 alpha: 0.5 beta: 0.5 norm_region: WITHIN_CHANNEL"),
    ("MVN", "normalize_variance: false across_channels: 1"),
    ("Normalize", "across_spatial: false channel_shared: false eps: 0.5", "x", [(4, 1)]),
    ("ShuffleChannel", "group: 2"),
    ("Slice", "axis: 2 slice_point: 2"),
    ("Concat", "axis: 2", "x x"),
    ("Eltwise", "operation: PROD", "x x"),
    ("Crop", "axis: 3 offset: 1", "x small"),
    ("Pooling", "kernel_size: 3 stride: 2 pad: 1 pool: AVE ceil_mode: false"),
    ("Pooling", "kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 2 pad_h: 1 pad_w: 0"),
    ("ROIPooling", "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5", "x r"),
    ("PSROIPooling", "output_dim: 1 group_size: 2 spatial_scale: 0.5", "x r"),
    ("Scale", "axis: 2 bias_term: 1", "x", [(6, 1), (6, 1)]),
    ("BatchNorm", "eps: 0.5", "x", [(4, 1), (4, 1), (1, 1)]),
    (
        "Convolution",
        "num_output: 2 kernel_size: 3 pad: 1 stride: 2 dilation: 2 group: 2 bias_term: false",
        "x",
        [(2, 2, 3, 3)],
    ),
]


def result(module, kind, settings, bottoms="x", shapes=()):
    """OpenCV wants the blobs of some layers at once, so they go through a caffemodel."""
    random = np.random.default_rng(1)
    model = caffe.proto.caffe_pb2.NetParameter()
    blobs = [caffe.io.array_to_blobproto(random.uniform(0.5, 1, shape)) for shape in shapes]
    model.layer.add(name="y", blobs=blobs)
    given = {"x": X, "r": ROIS} if "r" in bottoms.split() else {"x": X}
    text = inputs(**{name: array.shape for name, array in given.items()})
    text += layer("Pooling", "small", "x", "pooling_param { kernel_size: 3 }")
    text += layer(kind, "y", bottoms, settings, "y z" if kind == "Slice" else "y")
    files = text.encode(), model.SerializeToString()
    net = module.readNetFromCaffe(*(np.frombuffer(each, np.uint8) for each in files))
    for name, array in given.items():
        net.setInput(array, name)
    return net.forward("y")


def assert_as_opencv(*case):
    assert_close(result(dnn, *case), result(cv2.dnn, *case))


@pytest.mark.parametrize("place", ["%s", "misspelt_parm { %s }", "a_param { b { %s } }"])
@pytest.mark.parametrize("case", STRAYS, ids=lambda case: case[0])
def test_stray_fields_count(case, place):
    kind, settings, *rest = case
    assert_as_opencv(kind, place % settings, *rest)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ReLU", "power_param { negative_slope: 0.5 }"),
        ("ReLU", "relu6_param { negative_slope: 0.5 }"),
        ("ReLU", "relu_param { inner { negative_slope: 0.5 } }"),
        ("ReLU", "relu_param { negative_slope: 0.1 } negative_slope: 0.1"),
        ("ReLU", "param { negative_slope: 0.5 }"),
        ("ReLU", "convolution_param { num_output: 3 engine: CAFFE }"),
        ("Power", "transform_param { scale: 2 }"),
        ("Softmax", "concat_param { axis: 2 }"),
        ("Pooling", "pooling_param { kernel_size: 2 } convolution_param { stride: 2 }"),
    ],
)
def test_fields_in_other_blocks(kind, settings):
    assert_as_opencv(kind, settings)


def test_only_what_opencv_ignores_is_said_to_be_ignored(caplog):
    assert_as_opencv("ReLU", "negative_slope: 0.5 fused: 1")
    assert "'fused', so it is ignored" in caplog.text
    assert "negative_slope" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "settings", "name"),
    [
        ("ReLU", "relu_param { negative_slope: 0.25 } negative_slope: 0.5", "negative_slope"),
        ("ReLU", "a_param { negative_slope: 0.25 negative_slope: 0.5 }", "negative_slope"),
        ("ReLU", "negative_slope: -0.5", "negative_slope"),
        ("MVN", "across_channels: true", "across_channels"),
        ("Permute", "order: 1 order: 0", "order"),
        ("Reshape", "reshape_parm { shape { dim: 0 dim: 168 } }", "dim"),
        ("Softmax", "other { log_softmax: 1 }", "log_softmax"),
        ("Pooling", "pooling_param { kernel_size: 3 } round_mode: FLOOR", "round_mode"),
        ("BatchNorm", "batch_norm_param { fused: 1 }", "use_global_stats"),
        ("Slice", "slice_param { fused: 1 }", "slice_point"),
        ("Swish", "swish_parm { beta: 2 }", "beta"),
    ],
)
def test_what_is_ambiguous_is_refused(kind, settings, name):
    with pytest.raises(caffe.CaffeError, match=f"layer 'y'.*'{name}'"):
        result(dnn, kind, settings)


def test_a_custom_layer_is_handed_stray_fields():
    class Gain:
        def __init__(self, params, blobs):
            self.gain = float(params["gain"]) + float(params["shift"])

        def getMemoryShapes(self, shapes):
            return shapes

        def forward(self, arrays):
            return [arrays[0] * self.gain]

    dnn.registerLayer("Gain", Gain)
    cv2.dnn_registerLayer("Gain", Gain)
    try:
        assert_as_opencv("Gain", "gain: 2 a { b { shift: 1 } }")
    finally:
        dnn.unregisterLayer("Gain")
        cv2.dnn_unregisterLayer("Gain")


@pytest.mark.parametrize("filler", ["value: 3", 'type: "gaussian"'])
def test_a_bias_that_the_file_lacks_is_not_added(filler):
    block = f"convolution_param {{ num_output: 2 kernel_size: 1 bias_filler {{ {filler} }} }}"
    assert_as_opencv("Convolution", block, "x", [(2, 4, 1, 1)])
