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
    command,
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


def with_opencv5(*words, succeeds=True):
    paths = filter(None, [str(OPENCV5), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = python("-m", "pycaffe_lite", "exec", *words, env=environment)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stdout if succeeds else done.stderr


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


def count_people():
    detect_faces()
    return "photo.png", "faces.caffemodel", "faces.prototxt"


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
@pytest.mark.parametrize("prepare", [detect_faces, count_people, age_gender, colorize, edges])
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


CLASSES = """
import cv2
import numpy as np

class Classifier(cv2.dnn_ClassificationModel):
    def __init__(self, *files):
        super().__init__(*files)

frame = np.full((2, 2, 3), (1, 5, 2), np.uint8)
for files in ("n.caffemodel", "n.prototxt"), ("n.onnx",):
    net = cv2.dnn.readNet(*files)
    assert isinstance(net, cv2.dnn.Net) and isinstance(net, cv2.dnn_Net)
    for model in Classifier(*files), cv2.dnn.ClassificationModel(net):
        model.setInputSize(1, 1)
        assert model.classify(frame) == (1, 5)
        assert isinstance(model, cv2.dnn_Model) and not isinstance(model, cv2.dnn.DetectionModel)
    print(type(net).__module__.partition(".")[0])
assert cv2.dnn.Net().empty() and not isinstance(frame, cv2.dnn.Net)
"""


@pytest.mark.parametrize("version", [4, pytest.param(5, marks=needs_opencv5)])
def test_the_classes_serve_caffe_models_and_others(version):
    caffe.export_onnx(model("n", inputs(x=(1, 3, 1, 1)) + layer("ReLU", "y", "x")), "n.onnx")
    script = written("classes.py", CLASSES)
    found = with_opencv5(script) if version == 5 else command("exec", "--replace-dnn", script)
    assert found.split()[:2] == ["pycaffe_lite", "cv2"]


@needs_opencv5
def test_installing_imports_no_engine():
    script = """
import sys, cv2, pycaffe_lite
pycaffe_lite.dnn.install_in_cv2()
assert not isinstance(0, cv2.dnn.Net)
print([name for name in sys.modules if name.startswith(("pycaffe_lite.graph", "google.protobuf"))])
"""
    assert with_opencv5(written("light.py", script)) == "[]\n"


@needs_opencv5
@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("dnn.readNet('face.pb', 'face.pbtxt')", "res10"),
        ("dnn_DetectionModel('face.pb', 'face.pbtxt')", "res10"),
        ("dnn.readNetFromTensorflow('face.pb')", "res10"),
        ("dnn.readNetFromDarknet('yolo.cfg')", "Darknet"),
        ("CascadeClassifier('face.xml')", "opencv-contrib-python"),
    ],
)
def test_other_losses_are_explained(call, advice):
    error = with_opencv5(written("old.py", f"import cv2\ncv2.{call}"), succeeds=False)
    assert error.splitlines()[-1].startswith("pycaffe-lite: OpenCV 5")
    assert advice in error.splitlines()[-1]
