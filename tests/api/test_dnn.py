"""Against OpenCV 4 itself."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from tests.forks import test_signs as signs
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize, written

X = np.random.default_rng(0).normal(size=(2, 3, 9, 8)).astype(np.float32)
NET = (
    inputs(x=X.shape)
    + conv("conv", "x", 4)
    + layer("ReLU", "relu", "conv", tops="conv")
    + layer("Slice", "cut", "conv", tops="a b")
    + layer("Reshape", "flat", "a", "reshape_param { shape { dim: -1 } }")
    + layer("Silence", "end", "b", tops="")
)


def both(text):
    randomize(net_of(text)).save("w.caffemodel")
    return [module.readNetFromCaffe("net.prototxt", "w.caffemodel") for module in (dnn, cv2.dnn)]


@pytest.mark.parametrize("names", [(), ("conv",), ("cut",), ("flat",), (["flat", "conv", "relu"],)])
def test_forward(names):
    ours, theirs = both(NET)
    for x in X, X[:1, :, :5]:
        for net in ours, theirs:
            net.setInput(x, "x", 0.5, (1, 2))
        got, expected = ours.forward(*names), theirs.forward(*names)
        assert type(got) is type(expected)
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)


def test_queries():
    ours, theirs = both(NET)
    for name in "getLayerNames", "getUnconnectedOutLayersNames", "getUnconnectedOutLayers", "empty":
        assert np.array_equal(getattr(ours, name)(), getattr(theirs, name)())
    assert [ours.getLayerId(name) for name in ("cut", "no")] == [
        theirs.getLayerId(name) for name in ("cut", "no")
    ]
    assert [b.shape for b in ours.getLayer(1).blobs] == [b.shape for b in theirs.getLayer(1).blobs]
    ours.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    ours.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
    with pytest.raises(caffe.CaffeError, match="call setInput"):
        ours.forward()
    ours.setInput(X)
    ours.forward()
    total, each = ours.getPerfProfile()
    assert len(each) == 5 and total > each[0] > 0
    assert dnn.Net().empty()
    assert all(
        getattr(dnn, name) == getattr(cv2.dnn, name) for name in dnn.__all__ if name.isupper()
    )


def test_every_way_to_read_and_the_cuda_target():
    _, theirs = both(NET)
    theirs.setInput(X)
    text, weights = Path("net.prototxt"), Path("w.caffemodel")
    for net in (
        dnn.readNet(str(weights), str(text)),
        dnn.readNet(text, weights, "caffe"),
        dnn.readNet("caffe", weights.read_bytes(), text.read_bytes()),
        dnn.readNetFromCaffe(np.fromfile(text, np.uint8), bytearray(weights.read_bytes())),
    ):
        for target in dnn.DNN_TARGET_CPU, dnn.DNN_TARGET_CUDA:
            net.setPreferableTarget(target)
            net.setInput(X)
            assert_close(net.forward(), theirs.forward())


def test_blobs_assigned_after_loading():
    text = (
        inputs(x=X.shape)
        + layer("Scale", "gain", "x")
        + layer(
            "Convolution",
            "mix",
            "gain",
            "convolution_param { num_output: 2 kernel_size: 1 bias_term: false }",
        )
    )
    results = []
    for module in dnn, cv2.dnn:
        net = module.readNetFromCaffe(written("net.prototxt", text))
        net.getLayer(net.getLayerId("mix")).blobs = [X[:, :, :1, :1].copy()]
        net.getLayer(net.getLayerId("gain")).blobs = [np.full([1, 3], 2.606, np.float32)]
        net.setInput(X)
        results.append(net.forward())
    assert_close(*results)


def test_a_pass_needs_the_weights_of_the_layers_that_it_runs():
    body = inputs(x=X.shape) + conv("c", "x", 2)
    randomize(net_of(body + dense("old", "c", 2))).save("w")
    net = dnn.readNetFromCaffe(written("n", body + dense("new", "c", 2)), "w")
    net.setInput(X)
    assert net.getFLOPS(X.shape) and net.forward("c").shape == (2, 2, 7, 6)
    for call in (
        net.forward,
        lambda: net.getLayer("new").run([X]),
        lambda: caffe.export_onnx(net, "o"),
    ):
        with pytest.raises(caffe.CaffeError, match="no weights were given for 'new'"):
            call()
    net.getLayer("new").blobs = [np.zeros((2, 84)), np.array([3, 4])]
    assert net.forward().tolist() == [[3, 4], [3, 4]]


def test_a_filler_that_is_not_random_gives_weights():
    block = "scale_param { filler { value: 2 } }"
    net = dnn.readNetFromCaffe((inputs(x=X.shape) + layer("Scale", "y", "x", block)).encode())
    net.setInput(X)
    assert np.array_equal(net.forward(), 2 * X)


def test_an_empty_file_gives_no_weights():
    for text in layer("ReLU", "y", "x"), conv("y", "x", 1):
        net = dnn.readNetFromCaffe(written("n", inputs(x=X.shape) + text), written("w", ""))
        net.setInput(X)
        if "ReLU" in text:
            assert np.array_equal(net.forward(), np.maximum(X, 0))
            continue
        with pytest.raises(caffe.CaffeError, match="no weights were given for 'y'"):
            net.forward()


def test_heds_weights_align_its_crop():
    weights = signs.caffemodel("ImageLabelmapData", wide=signs.MOVING_BLOBS)
    net = dnn.readNetFromCaffe(written("n", signs.HED), weights)
    net.setInput(signs.X)
    assert_close(net.forward(), signs.X)


@pytest.mark.parametrize(("kinds", "axes"), [([], (1, 2, 3)), (["LabelSpecificAdd"], 1)])
def test_a_normalize_that_was_saved_without_a_scale(kinds, axes):
    text = inputs(x=X.shape) + layer("Normalize", "y", "x")
    net = dnn.readNetFromCaffe(written("n", text), signs.caffemodel(*kinds, y=[]))
    net.setInput(X)
    assert_close(net.forward(), X / np.sqrt(np.square(X).sum(axes, keepdims=True)))


def summing_net():
    text = inputs(x=(1, 1), k=(1, 1)) + layer("Eltwise", "sum", "x k")
    text += layer("Power", "twice", "sum", "power_param { scale: 2 }")
    net = dnn.readNetFromCaffe(text.encode())
    net.setInput([[100]], "k")
    return net


def test_each_thread_gets_the_result_of_its_own_input():
    net, all_set = summing_net(), threading.Barrier(4)

    def request(value):
        net.setInput([[value]], "x")
        all_set.wait(60)
        return net.forward("sum").item(), net.forward("twice").item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(request, range(12))) == [(100 + n, 200 + 2 * n) for n in range(12)]


def test_an_input_may_be_set_by_another_thread_and_is_copied():
    net = summing_net()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(net.setInput, [[1]], "x").result()
    assert net.forward().item() == 202
    alias, *copies = copy.copy(net), copy.deepcopy(net), pickle.loads(pickle.dumps(net))
    net.setInput([[2]], "x")
    assert [each.forward().item() for each in (alias, *copies)] == [204, 202, 202]


class CentreCrop:
    def __init__(self, params, blobs):
        self.axis = params["axis"]

    def getMemoryShapes(self, inputs):
        self.margins = [(a - b) // 2 for a, b in zip(*inputs, strict=True)][self.axis :]
        return [[*inputs[0][: self.axis], *inputs[1][self.axis :]]]

    def forward(self, inputs):
        top, left = self.margins
        return [inputs[0][:, :, top : top + inputs[1].shape[2], left : left + inputs[1].shape[3]]]


def test_a_custom_layer():
    dnn.registerLayer("Crop", CentreCrop)
    cv2.dnn_registerLayer("Crop", CentreCrop)
    try:
        nets = both(
            inputs(x=X.shape)
            + conv("c", "x", 2, 3, "pad: 3")
            + layer("Crop", "y", "c x", "crop_param { axis: 2 }")
        )
        for net in nets:
            net.setInput(X)
        assert_close(*(net.forward() for net in nets))
    finally:
        dnn.unregisterLayer("Crop")
        cv2.dnn_unregisterLayer("Crop")


@pytest.mark.parametrize("threshold", [0.6, 2])
def test_detections_are_padded_with_zeros(threshold):
    text = (
        inputs(x=X.shape)
        + conv("f", "x", 1, 7)
        + dense("offsets", "f", 24)
        + dense("raw", "f", 18)
        + layer("Sigmoid", "scores", "raw")
    )
    text += layer(
        "PriorBox", "priors", "f x", "prior_box_param { min_size: 4 clip: false variance: 0.1 }"
    )
    settings = f"""num_classes: 3 share_location: true background_label_id: 0 keep_top_k: 20
        confidence_threshold: {threshold} code_type: CENTER_SIZE
        nms_param {{ nms_threshold: 0.4 }}"""
    nets = both(
        text
        + layer(
            "DetectionOutput",
            "y",
            "offsets scores priors",
            f"detection_output_param {{ {settings} }}",
        )
    )
    for net in nets:
        net.setInput(X)
    got, expected = (net.forward() for net in nets)
    assert_close(got, expected)
    assert expected.any() == (threshold < 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "options",
    [{}, {"size": (20, 7), "swapRB": True}, {"size": (6, 9), "crop": True}, {"size": (12, 8)}],
)
def test_blob_from_image(dtype, options):
    image = np.random.default_rng(0).integers(256, size=(16, 24, 3)).astype(dtype)
    assert_close(
        *(module.blobFromImage(image, 0.5, mean=(1, 2, 3), **options) for module in (dnn, cv2.dnn)),
        1e-5,
    )


def test_nms_boxes():
    random = np.random.default_rng(0)
    arguments = random.integers(5, 30, (40, 4)).tolist(), random.random(40).tolist(), 0.2, 0.3
    assert np.array_equal(dnn.NMSBoxes(*arguments), cv2.dnn.NMSBoxes(*arguments))


def test_none_stands_for_the_default():
    image = np.full((4, 4, 3), 7, np.uint8)
    arguments = image, None, (4, 4), None
    assert np.array_equal(dnn.blobFromImage(*arguments), cv2.dnn.blobFromImage(*arguments))


@pytest.mark.parametrize(
    "call",
    [
        lambda: dnn.blobFromImage(X[0], 1, 30),
        lambda: dnn.blobFromImage(X[0], (1, 2)),
        lambda: dnn.readNetFromCaffe(7),
        lambda: both(NET)[0].forward("_input"),
    ],
)
def test_bad_calls(call):
    with pytest.raises(caffe.CaffeError):
        call()
