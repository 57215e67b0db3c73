"""Each script gives with OpenCV 5, under `exec`, what it gives with OpenCV 4 alone."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from tests.helpers import (
    OPENCV5,
    assert_close,
    conv,
    dense,
    inputs,
    layer,
    python,
    randomize,
    written,
)

SCRIPTS = Path(__file__).with_name("opencv")
needs_opencv5 = pytest.mark.skipif(
    not OPENCV5.exists(), reason="`make test` installs OpenCV 5 into a folder of its own"
)


def with_opencv5(*words):
    paths = filter(None, [str(OPENCV5), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = python("-m", "pycaffe_lite", "exec", *words, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def model(name, text, trained=None):
    net = randomize(caffe.Net(written(f"{name}.prototxt", trained or text), caffe.TEST))
    net.save(f"{name}.caffemodel")
    written(f"{name}.prototxt", text)
    return net


def detect_faces():
    text = inputs(data=(1, 3, 24, 24)) + conv("f", "data", 8, 4, "stride: 4")
    for name, width in ("loc", 12), ("conf", 6):
        text += conv(f"{name}1", "f", width, 1)
        text += layer("Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", name, f"{name}2")
    sizes = "min_size: 5.5 aspect_ratio: 2 clip: false variance: [0.1, 0.1, 0.2, 0.2]"
    text += layer("PriorBox", "priors", "f data", f"prior_box_param {{ {sizes} }}")
    text += layer("Sigmoid", "chances", "conf")
    settings = """num_classes: 2 share_location: true background_label_id: 0 keep_top_k: 20
        code_type: CENTER_SIZE confidence_threshold: 0.1
        nms_param { nms_threshold: 0.3 top_k: 40 }"""
    block = f"detection_output_param {{ {settings} }}"
    model("faces", text + layer("DetectionOutput", "out", "loc chances priors", block))
    return "-i", "photo.png", "-p", "faces.prototxt", "-m", "faces.caffemodel"


def age_gender():
    trunk = inputs(data=(1, 3, 16, 16)) + conv("c", "data", 4) + layer("ReLU", "r", "c", tops="c")
    for name, classes in ("age", 8), ("gender", 2), ("face", 9):
        net = model(name, trunk + dense("fc", "c", classes) + layer("Softmax", "prob", "fc"))
    caffe.export_onnx(net, "face.onnx")
    return ()


def colorize():
    trunk = inputs(data_l=(1, 1, 16, 16)) + conv("conv8", "data_l", 7, 3, "dilation: 2")
    text = trunk + layer("Scale", "conv8_rh", "conv8") + layer("Softmax", "chances", "conv8_rh")
    text += layer(
        "Convolution", "class8_ab", "chances", "convolution_param { num_output: 2 kernel_size: 1 }"
    )
    model("colour", text + layer("Silence", "end", "class8_ab", tops=""), trained=trunk)
    np.save("centres", np.random.default_rng(0).integers(-90, 90, (7, 2)))
    return ()


def edges():
    text = inputs(data=(1, 3, 50, 50)) + conv("c", "data", 4, 3, "pad: 5 stride: 2")
    text += conv("up", "c", 1, 4, "stride: 2", "Deconvolution") + layer("Crop", "crop", "up data")
    model("hed", text + layer("Sigmoid", "fuse", "crop"))
    return ()


@needs_opencv5
@pytest.mark.parametrize("prepare", [detect_faces, age_gender, colorize, edges])
def test_a_script(prepare):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize(
        (40, 30), Image.BICUBIC
    ).save("photo.png")
    words = SCRIPTS / f"{prepare.__name__}.py", *prepare()
    done = python(*words)
    assert done.returncode == 0, done.stderr
    expected = np.load("result.npy")
    os.remove("result.npy")
    with_opencv5(*words)
    assert expected.size > 4
    assert_close(np.load("result.npy"), expected, 2e-3)


SPAWNING = """
import multiprocessing
import cv2

def read(path):
    return cv2.dnn.readNetFromCaffe(path).getLayerNames()

def main():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(read, ["n.prototxt"]))
        try:
            pool.map(read, ["absent.prototxt"])
        except cv2.error as error:
            print("%s %s" % (isinstance(error, FileNotFoundError), error.msg))

if __name__ == "__main__":
    main()
"""


@needs_opencv5
@pytest.mark.parametrize("words", [["tool.py"], ["-m", "tool"], ["--python2", "tool.py"]])
def test_modules_and_their_spawned_workers(words):
    written("n.prototxt", inputs(x=(1,)) + layer("ReLU", "y", "x"))
    written("tool.py", SPAWNING)
    found, error = with_opencv5(*words).splitlines()
    assert found == "[('y',)]"
    assert error.startswith("True absent.prototxt: ")


def test_an_opencv_that_reads_caffe_is_left_alone():
    import cv2

    theirs = cv2.dnn.readNetFromCaffe
    caffe.dnn.install_in_cv2()
    assert cv2.dnn.readNetFromCaffe is theirs
