"""Each layer's export, in the runtimes that people move to."""

import importlib.util
import os
import shutil

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.testing import Harness
from tests.api.test_export import (
    EXPORTED_CASES,
    detector,
    net_for,
    normal,
    proposer,
    recurrent,
    yolo,
)
from tests.helpers import OPENCV5, ROOT, conv, inputs, layer, net_of, python, randomize
from tests.layers.cases import common

# OpenCV 4 lacks an operator for the first. It misreads some cases of the second, such as a batch
# of two or a dilation, so "Segmenter" stands for their usual use.
BEYOND_OPENCV4 = {
    "DetectionOutput",
    "Yolov3DetectionOutput",
    "Proposal",
    "ROIPooling",
    "PSROIPooling",
}
BEYOND_OPENCV4 |= {"ArgMax", "Crop", "Deconvolution", "Normalize", "Power", "Reduction", "Scale"}
BEYOND_OPENCV4 |= {"LRN", "MVN", "rare"}


def segmenter():
    text = inputs(x=(1, 3, 8, 8)) + conv("a", "x", 4, 3, "stride: 2 pad: 2")
    text += layer(
        "Normalize", "b", "a", "norm_param { across_spatial: false channel_shared: false }"
    )
    text += (
        layer("LRN", "n", "b", "lrn_param { local_size: 3 alpha: 2 }")
        + layer("Scale", "c", "n")
        + layer("Power", "d", "c", "power_param { power: 2 }")
    )
    text += conv("e", "d", 4, 4, "stride: 2", "Deconvolution")
    text += layer("Crop", "f", "e x", "crop_param { offset: 1 }")
    text += layer("ArgMax", "classes", "f", "argmax_param { axis: 1 }") + layer("Softmax", "y", "f")
    return randomize(net_of(text)), {"x": normal(1, 3, 8, 8)}


def sevenths():
    """Regions of every length, among them those whose bins' edges fall on whole numbers."""
    settings = "roi_pooling_param { pooled_h: 1 pooled_w: 7 }"
    text = inputs(x=(1, 2, 1, 99), rois=(99, 5)) + layer("ROIPooling", "y", "x rois", settings)
    return net_of(text), {"x": normal(1, 2, 1, 99), "rois": np.outer(range(99), [0, 0, 0, 1, 0])}


def subjects():
    for number, case in enumerate(EXPORTED_CASES):
        arrays = {f"x{i}": x for i, x in enumerate(case.arrays(Harness(np.float32)))}
        if case.settings.get("pool") != "STOCHASTIC" and arrays and arrays["x0"].ndim <= 5:
            is_rare = not any(case is other for other in common.CASES)
            yield f"{'rare-' * is_rare}{case.kind}-{number}", net_for(case, arrays), arrays
    yield "DetectionOutput-found", *detector("code_type: CENTER_SIZE keep_top_k: 15")
    yield "DetectionOutput-nothing", *detector("confidence_threshold: 50")
    yield "Yolov3DetectionOutput-found", *yolo()
    yield "ROIPooling-sevenths", *sevenths()
    yield "Segmenter", *segmenter()
    yield "Proposal-found", *proposer()
    yield "LSTM-restarting", *recurrent("LSTM")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    os.chdir(root)
    for name, net, arrays in subjects():
        (root / name).mkdir()
        caffe.export_onnx(net, root / name / "net.onnx")
        feed = {key: np.asarray(values, np.float32) for key, values in arrays.items()}
        np.savez(root / name / "inputs.npz", **feed)
        np.savez(root / name / "expected.npz", **net.forward(**feed))
    return root


def is_right(folder):
    if not (folder / "found.npz").exists():
        return False
    with np.load(folder / "found.npz") as found, np.load(folder / "expected.npz") as expected:
        pairs = [(found[name], expected[name]) for name in expected]
    return all(
        np.squeeze(got).shape == np.squeeze(wanted).shape
        and np.allclose(got.ravel(), wanted.ravel(), 0, 1e-4 * np.abs(wanted).max(initial=1e-3))
        for got, wanted in pairs
    )


@pytest.mark.parametrize("runtime", ["opencv4", "opencv5", "openvino"])
def test_each_layer(exports, runtime, tmp_path):
    if runtime == "opencv5" and not OPENCV5.exists():
        pytest.skip("`make test` installs OpenCV 5 into a folder of its own")
    if runtime == "openvino" and not importlib.util.find_spec("openvino"):
        pytest.skip("OpenVINO has no wheel for this system")
    folders = sorted(shutil.copytree(exports, tmp_path / "copy").glob("*/"))
    left_out = BEYOND_OPENCV4 if runtime == "opencv4" else ()
    folders = [f for f in folders if f.is_dir() and f.name.partition("-")[0] not in left_out]
    environment = os.environ | ({"PYTHONPATH": str(OPENCV5)} if runtime == "opencv5" else {})
    done = python(ROOT / "tests/runtimes.py", runtime.rstrip("45"), *folders, env=environment)
    refused = {folder.name for folder in folders if not (folder / "found.npz").exists()}
    wrong = {folder.name for folder in folders if not is_right(folder)} - refused
    assert (done.returncode, sorted(wrong), sorted(refused)) == (0, [], []), done.stderr
