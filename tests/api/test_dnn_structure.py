"""What OpenCV 4 says of a net, and the nets that only it takes, against OpenCV 4 itself."""

import re

import cv2
import numpy as np
import pytest
from google.protobuf import text_format
from onnx import ModelProto

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from tests.api.test_dnn import both
from tests.helpers import assert_close, conv, dense, inputs, layer, written

SHAPE = (2, 4, 8, 6)
NET = (
    inputs(x=SHAPE)
    + conv("c", "x", 8, 3, "group: 2").replace('top: "c"', 'top: "t"')
    + layer("BatchNorm", "norm", "t", tops="t")
    + layer("Scale", "scale", "t", "scale_param { bias_term: true }", "t")
    + layer("PReLU", "act", "t", tops="t")
    + layer("Slice", "cut", "t", tops="a b")
    + layer("Pooling", "pool", "a", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    + dense("fc", "pool", 5)
    + layer("Dropout", "drop", "fc", "include { phase: TRAIN }", "fc")
    + layer("Softmax", "act", "fc", tops="prob")
    + layer("LRN", "lrn", "b", "lrn_param { local_size: 3 alpha: 1 }")
    + layer("Eltwise", "sum", "lrn b")
    + conv("up", "sum", 3, kind="Deconvolution")
)


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, shape).astype(np.float32)


def assert_same(got, expected):
    if isinstance(expected, (tuple, list)):
        assert isinstance(got, tuple) and len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert got.dtype == expected.dtype
        assert_close(got, expected)
    else:
        assert got == expected


def test_no_method_is_missing():
    ours, theirs = both(NET)
    public = {name for name in dir(theirs) if not name.startswith("_")}
    assert public <= set(dir(ours))
    public = {name for name in dir(theirs.getLayer(1)) if not name.startswith("_")}
    assert public - set(dir(ours.getLayer(1))) == {"read", "save", "write"}


def described(layer):
    return layer.name, layer.type, layer.blobs, layer.preferableTarget, layer.outputNameToIndex("x")


def after(change):
    return lambda net: (change(net), net.getUnconnectedOutLayersNames(), net.forward())


def renamed_input(net):
    net.setInputsNames(["picture"])
    net.setInput(normal(SHAPE, 1), "picture")


@pytest.mark.parametrize(
    "call",
    [
        lambda net: (net.getLayerNames(), net.getLayerTypes(), net.getUnconnectedOutLayers()),
        lambda net: tuple(map(net.getLayersCount, ["Slice", "No", "__NetInputLayer__"])),
        lambda net: tuple(described(net.getLayer(number)) for number in range(13)),
        lambda net: (net.getLayersShapes(SHAPE), net.getLayersShapes([(1, 4, 8, 6)])),
        lambda net: (net.getFLOPS(SHAPE), *(net.getFLOPS(n, [SHAPE]) for n in range(13))),
        lambda net: (net.getMemoryConsumption(SHAPE), net.getMemoryConsumption(1, SHAPE)),
        lambda net: (net.getParam("t"), net.getParam(1, 1), net.getParam("fc", 1)),
        lambda net: net.forwardAndRetrieve(["cut", "act_1"]),
        lambda net: (net.forward(None, "cut"), net.forward(["act_1", "up"], None)),
        lambda net: net.forward(outputBlobs=None, outputName="cut"),
        lambda net: net.getLayer("pool").run([normal(SHAPE)], [], [np.zeros((2, 4, 4, 3), "f")]),
        after(lambda net: net.setParam("up", 1, np.float32([[1], [2], [3]]))),
        after(lambda net: net.enableFusion(False)),
        after(lambda net: net.registerOutput("second half", net.getLayerId("cut"), 1)),
        after(lambda net: net.addLayerToPrev("leak", "ReLU", cv2.CV_32F, {"negative_slope": 0.5})),
        after(lambda n: (n.addLayer("z", "TanH", cv2.CV_32F, {}), n.connect("pool", "z"))),
        after(renamed_input),
    ],
)
def test_a_call(call):
    nets = both(NET.replace("include { phase: TRAIN }", ""))
    for net in nets:
        net.setInput(normal(SHAPE))
    assert_same(*map(call, nets))


def test_the_prototxts_names_serve_too():
    ours, theirs = both(NET)
    assert ours.getLayerNames() == theirs.getLayerNames()
    assert ours.getLayerId("c") == ours.getLayerId("t") == 1
    in_place = inputs(x=SHAPE) + conv("c", "x", 4) + conv("d", "c", 4).replace('p: "d"', 'p: "c"')
    assert dnn.readNetFromCaffe(in_place.encode()).getLayerNames() == ("c", "d")


def test_dumps():
    ours, _ = both(NET)
    assert '"cut" -> "pool"' in ours.dump() and "2 x 4 x 3 x 2" in ours.dump()
    ours.dumpToPbtxt("net.pbtxt")
    with open("net.pbtxt") as file:
        nodes = text_format.Parse(file.read(), ModelProto()).graph.node
    assert tuple(node.name for node in nodes) == ours.getLayerNames()


GATE = {"x": SHAPE, "s": (2, 4, 1, 1)}
PRIORS = "prior_box_param { min_size: 3.84 max_size: 7.6 clip: false variance: 0.1 }"
PROPOSALS = "proposal_param { ratio: [0.5, 1, 2] scale: [2, 4, 8] }"


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (layer("Eltwise", "y", "x s", "eltwise_param { operation: PROD }"), GATE),
        (layer("Eltwise", "y", "s x"), GATE),
        (layer("Eltwise", "y", "x s", "eltwise_param { coeff: [2, -1] }"), GATE),
        (layer("Scale", "y", "x s", "scale_param { axis: 0 }"), GATE),
        (layer("Scale", "y", "x s"), {"x": SHAPE, "s": (1, 4, 1, 1)}),
        (layer("Reshape", "y", "x", "reshape_param { shape { dim: [1, 4, 48] } }"), {"x": SHAPE}),
        (
            layer("ReLU", "y", "x", "quantization_param { bw: 8 } param { lr_mult: 1 }"),
            {"x": SHAPE},
        ),
        (
            "mem_param { optimize_test: true }"
            + layer("SoftMax", "y", "x", "softmax_param { axis: 1 }"),
            {"x": SHAPE},
        ),
        (
            layer("ReLU", "y", "x", "relu_param { fused: 1 }", "x") + layer("Identity", "z", "x"),
            {"x": SHAPE},
        ),
        (layer("PriorBox", "y", "x x", PRIORS), {"x": SHAPE}),
        (
            layer("Proposal", "y", "a b c", PROPOSALS),
            {"a": (1, 18, 4, 4), "b": (1, 36, 4, 4), "c": (1, 3)},
        ),
    ],
)
def test_what_only_opencv_takes(text, shapes):
    path = written("net.prototxt", inputs(**shapes) + text)
    results = []
    for net in dnn.readNetFromCaffe(path), cv2.dnn.readNetFromCaffe(path):
        for seed, (name, shape) in enumerate(shapes.items()):
            net.setInput(np.float32([[64, 64, 1]]) if name == "c" else normal(shape, seed), name)
        results.append((net.getLayerNames(), net.forward(None, net.getLayerNames()[-1])))
    assert_same(*results)


def test_a_setting_of_opencvs_own_is_not_passed_over():
    net = dnn.readNetFromCaffe(
        (inputs(x=SHAPE) + conv("c", "x", 2, 3, 'pad_mode: "SAME"')).encode()
    )
    net.setInput(normal(SHAPE))
    with pytest.raises(caffe.CaffeError, match=r"layer 'c'.*pad_mode"):
        net.forward()


def test_axpy_has_opencvs_two_names_and_senets_numbers():
    path = written("net.prototxt", inputs(**GATE) + layer("Axpy", "y", "s x x"))
    net = dnn.readNetFromCaffe(path)
    assert net.getLayerNames() == cv2.dnn.readNetFromCaffe(path).getLayerNames()
    assert net.getUnconnectedOutLayersNames() == ("y",)
    x, s = map(normal, GATE.values())
    net.setInput(x, "x")
    net.setInput(s, "s")
    assert_same(net.forward(["y/scale", "y"]), (s * x, s * x + x))


def test_a_type_may_be_registered_after_reading():
    class Twice:
        def __init__(self, params, blobs):
            self.factor = params["factor"]

        def getMemoryShapes(self, shapes):
            return shapes

        def forward(self, arrays):
            return [arrays[0] * self.factor]

    text = inputs(x=SHAPE) + layer("Twice", "y", "x", "twice_param { factor: 2 }")
    net = dnn.readNetFromCaffe(text.encode())
    net.setInput(normal(SHAPE))
    with pytest.raises(caffe.CaffeError, match="unknown layer type 'Twice'"):
        net.forward()
    dnn.registerLayer("Twice", Twice)
    try:
        assert_close(net.forward(), normal(SHAPE) * 2)
    finally:
        dnn.unregisterLayer("Twice")


def test_every_layers_output_from_one_copy_of_the_weights():
    text = inputs(t0=(1, 16, 6, 6))
    for n in range(1, 13):
        text += conv(f"t{n}", f"t{n - 1}", 16, 3, "pad: 1")
        text += layer("Scale", f"scale{n}", f"t{n}", tops=f"t{n}")
        text += layer("ReLU", f"relu{n}", f"t{n}", tops=f"t{n}")
    ours, theirs = both(text)
    for net in ours, theirs:
        net.setInput(normal((1, 16, 6, 6)))
    theirs.enableFusion(False)
    for name in ours.getLayerNames() * 2:
        assert_close(ours.forward(name), theirs.forward(name))
    steps = [step for each in ours._engines.values() for step in each._flow.steps]
    held = {step.form.weights.memory for step in steps if hasattr(step.form, "weights")}
    assert len(held) == 12


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda net: net.getParam("fc", 2), "layer 'fc': it has 2 blob(s)"),
        (lambda net: net.setInputShape("y", (1,)), "no input 'y'"),
        (lambda net: net.registerOutput("o", 5, 2), "no output 2"),
        (lambda net: net.addLayer("fc", "ReLU", 5, {}), "'fc' already"),
        (lambda net: net.connect("up", "fc"), "does not come before"),
        (lambda net: net.getFLOPS((1, 5, 8, 6)), "layer 't'"),
        (lambda net: net.quantize([], 5, 5), "no 8-bit mode"),
    ],
)
def test_bad_calls(call, complaint):
    with pytest.raises(caffe.CaffeError, match=re.escape(complaint)):
        call(both(NET)[0])
