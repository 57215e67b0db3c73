"""The model classes, shrinkCaffeModel and the limits on threads, beside OpenCV 4's."""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.proto.caffe_pb2 import NetParameter, V1LayerParameter
from tests.helpers import (
    assert_close,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    python,
    randomize,
    written,
)

FILES = "net.caffemodel", "net.prototxt"
TRUNK = inputs(data=(1, 3, 12, 16)) + conv("maps", "data", 5)
FRAME = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)


def both(kind, text):
    randomize(net_of(text)).save(FILES[0])
    return getattr(dnn, kind)(*FILES), getattr(cv2.dnn, kind)(*FILES)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, cv2.UMat):
        assert_same(ours.get(), theirs.get())
    else:
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        assert_close(ours, theirs, 1e-4)


def ssd(takes_info=False):
    text = inputs(data=(1, 3, 24, 32)) + conv("f", "data", 8, 4, "stride: 4")
    if takes_info:
        text += inputs(im_info=(1, 3)) + dense("gain", "im_info", 8)
        text += layer("Power", "less", "gain", "power_param { scale: 0.1 }")
        text += layer("Scale", "scaled", "f less", "scale_param { axis: 0 }", tops="f")
    for name, width in ("loc", 12), ("conf", 9):
        text += conv(f"{name}1", "f", width, 1)
        text += layer("Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", name, f"{name}2")
    sizes = "min_size: 9 aspect_ratio: 2 clip: false variance: [0.1, 0.1, 0.2, 0.2]"
    text += layer("PriorBox", "priors", "f data", f"prior_box_param {{ {sizes} }}")
    text += layer("Sigmoid", "chances", "conf")
    block = """detection_output_param { num_classes: 3 share_location: true keep_top_k: 20
        background_label_id: 0 code_type: CENTER_SIZE confidence_threshold: 0.1
        nms_param { nms_threshold: 0.3 top_k: 40 } }"""
    return text + layer("DetectionOutput", "out", "loc chances priors", block)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda model: None,
        lambda model: model.setInputParams(0.01, (9, 7), (10, 50, 90), True, True),
        lambda model: model.setInputParams(size=(20, 8), mean=127.5),
        lambda model: model.setInputSize(7, 9).setInputScale(0.5).setInputCrop(True),
        lambda model: model.setInputSize(width=7, height=9).enableWinograd(False),
        lambda model: model.setInputScale((1, 2, 3)).setInputMean((90, 5, 40)).setInputSwapRB(True),
        lambda model: model.setOutputNames(["b", "maps"]).setPreferableTarget(0),
    ],
)
def test_predict(prepare):
    ours, theirs = both("Model", TRUNK + conv("b", "maps", 2) + conv("a", "maps", 1))
    prepare(ours)
    prepare(theirs)
    for frame in FRAME, FRAME.astype(np.float32):
        assert_same(ours.predict(frame), theirs.predict(frame))


@pytest.mark.parametrize("softmax", [False, True])
def test_classify(softmax):
    results = []
    for model in both("ClassificationModel", TRUNK + dense("fc", "maps", 7)):
        assert not model.getEnableSoftmaxPostProcessing()
        model.setEnableSoftmaxPostProcessing(softmax).setInputScale(1 / 255)
        results.append(model.classify(FRAME))
    assert_same(*results)


@pytest.mark.parametrize("threshold", [0, 0.62, 1])
@pytest.mark.parametrize("takes_info", [False, True])
def test_detect(threshold, takes_info):
    results = []
    for model in both("DetectionModel", ssd(takes_info)):
        model.setNmsAcrossClasses(True).setInputScale(1 / 255)
        results.append(model.detect(FRAME, confThreshold=threshold, nmsThreshold=0.1))
    assert_same(*results)
    assert bool(len(results[0][0])) == (threshold < 1)


def test_boxes_that_are_in_pixels_already():
    class Rows:
        def __init__(self, params, blobs):
            pass

        def getMemoryShapes(self, inputs):
            return [[1, 1, 3, 7]]

        def forward(self, inputs):
            corners = [[4.9, 5.2, 20.7, 30.1], [-3, -2, 90, 90], [0.5, 0.5, 0.6, 9]]
            return [np.float32([[[[0, 1, 0.9, *box] for box in corners]]])]

    both("Model", ssd())
    dnn.registerLayer("DetectionOutput", Rows)
    try:
        boxes = dnn.DetectionModel(*FILES).detect(FRAME)[2]
    finally:
        dnn.unregisterLayer("DetectionOutput")
    assert sorted(boxes.tolist()) == [[0, 0, 53, 37], [4, 5, 17, 26], [26, 18, 6, 19]]


def test_segment():
    ours, theirs = both("SegmentationModel", TRUNK)
    for model in ours, theirs:
        model.setInputMean((128, 128, 128))
    for frame in FRAME, cv2.UMat(FRAME):
        assert_same(ours.segment(frame), theirs.segment(frame))
    mask = np.zeros((10, 14), np.uint8)
    ours.segment(FRAME, mask)
    assert_same(mask, theirs.segment(FRAME))


@pytest.mark.parametrize("threshold", [-1e3, 100, 1e3])
@pytest.mark.parametrize(
    "end", ["", layer("Reshape", "points", "maps", "reshape_param { shape { dim: [1, -1, 2] } }")]
)
def test_estimate(threshold, end):
    ours, theirs = both("KeypointsModel", TRUNK + end)
    assert_same(ours.estimate(FRAME, threshold), theirs.estimate(FRAME, threshold))


def test_a_model_shares_the_net_that_it_is_given():
    both("Model", TRUNK)
    net = dnn.readNet(*FILES)
    model = dnn.Model(net)
    net.setParam("maps", 0, np.zeros((5, 3, 3, 3)))
    assert_close(model.predict(FRAME)[0][0, :, 0, 0], net.getParam("maps", 1).ravel())


@pytest.mark.parametrize(
    ("kind", "text", "call", "cause"),
    [
        ("DetectionModel", TRUNK, "detect", "not in Convolution"),
        ("ClassificationModel", TRUNK + conv("b", "data", 1), "classify", "setOutputNames"),
        ("SegmentationModel", TRUNK + dense("fc", "maps", 2), "segment", r"\(1, 2\)"),
        ("KeypointsModel", TRUNK + dense("fc", "maps", 2), "estimate", r"\(1, 2\)"),
        ("Model", inputs(x=(1, 3)) + layer("ReLU", "y", "x"), "predict", "setInputSize"),
    ],
)
def test_a_net_that_does_not_suit(kind, text, call, cause):
    model, _ = both(kind, text)
    with pytest.raises(caffe.CaffeError, match=f"net.prototxt: .*{cause}"):
        getattr(model, call)(FRAME)


def test_a_umat_is_an_array():
    both("Model", TRUNK)
    ours, theirs = dnn.readNet(*FILES), cv2.dnn.readNet(*FILES)
    blob = dnn.blobFromImage(cv2.UMat(FRAME))
    assert_same(blob, cv2.dnn.blobFromImage(cv2.UMat(FRAME)))
    for net in ours, theirs:
        net.setInput(cv2.UMat(blob))
    assert_same(ours.forward(), theirs.forward())


def parsed(path):
    return NetParameter.FromString(Path(path).read_bytes())


@pytest.mark.parametrize("types", [(), (["PReLU", "InnerProduct"],)])
def test_shrinking(types):
    both("Model", TRUNK + layer("PReLU", "p", "maps") + dense("fc", "p", 3))
    dnn.shrinkCaffeModel(FILES[0], "ours.caffemodel", *types)
    cv2.dnn.shrinkCaffeModel(FILES[0], "theirs.caffemodel", *types)
    assert parsed("ours.caffemodel") == parsed("theirs.caffemodel") != parsed(FILES[0])


def test_shrinking_the_old_syntax():
    old = NetParameter()
    fc = old.layers.add(name="fc", type=V1LayerParameter.INNER_PRODUCT, bottom=["x"], top=["fc"])
    fc.blobs.add(num=1, channels=1, height=1, width=2, data=[0.1, 3])
    fc.blobs.add(num=1, channels=1, height=1, width=1, data=[0])
    Path("old.caffemodel").write_bytes(old.SerializeToString())
    dnn.shrinkCaffeModel("old.caffemodel", "old.caffemodel")
    prototxt = written("n.prototxt", inputs(x=(1, 2)) + dense("fc", "x", 1))
    for module in dnn, cv2.dnn:
        net = module.readNetFromCaffe(prototxt, "old.caffemodel")
        assert net.getParam("fc").ravel().tolist() == [float(np.float16(0.1)), 3]


def test_a_weight_too_large_to_shrink():
    net = net_of(TRUNK)
    net.params["maps"][1].data[0] = 1e5
    net.save(FILES[0])
    with pytest.raises(caffe.CaffeError, match=r"net\.caffemodel: layer 'maps': half"):
        dnn.shrinkCaffeModel(FILES[0], "half.caffemodel")
    assert not Path("half.caffemodel").exists()


LIMITED = """
import sys
import numpy as np
import pycaffe_lite as caffe
from pycaffe_lite.freeze.frozen import FrozenNet
run = FrozenNet._run
FrozenNet._run = lambda *a: (print(a[3].threads), run(*a))
caffe.set_num_threads(4)
net = caffe.dnn.readNet("net.prototxt", "net.caffemodel")
net.setInput(np.ones((1, 3, 12, 16)))
net.forward()
assert "cv2" not in sys.modules
import cv2
for count in 2, 0, 9:
    cv2.setNumThreads(count)
    net.forward()
print(caffe.get_num_threads())
"""


@pytest.mark.skipif(sys.platform == "darwin", reason="OpenCV takes no number of threads there")
def test_opencvs_limits_on_threads():
    both("Model", TRUNK)
    done = python("-c", LIMITED, env=os.environ | {"OPENCV_FOR_THREADS_NUM": "3"})
    assert done.stdout.split() == ["3", "2", "1", "4", "4"], done.stderr
