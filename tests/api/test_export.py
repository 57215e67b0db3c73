import os

import numpy as np
import onnx
import onnxruntime
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import forms
from pycaffe_lite.export import builder
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.testing import Harness
from tests.helpers import assert_close, conv, dense, inputs, layer, net_of, randomize
from tests.layers.cases import CASES
from tests.random_nets import random_net, resized

REFUSED = {"Im2col", "Filter", "Accuracy", "LSTM", "LSTMUnit", "RNN"}


def exported(net, **options):
    caffe.export_onnx(net, "net.onnx", **options)
    onnx.checker.check_model("net.onnx", full_check=True)
    assert {node.domain for node in onnx.load("net.onnx").graph.node} == {""}
    session = onnxruntime.InferenceSession("net.onnx")
    return lambda **feed: dict(
        zip(
            net.outputs,
            session.run(net.outputs, {k: np.asarray(v, np.float32) for k, v in feed.items()}),
            strict=True,
        )
    )


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if c.kind not in REFUSED and "Loss" not in c.kind],
    ids=lambda case: case.kind,
)
def test_each_layer_against_its_reference(case):
    arrays = {f"x{i}": x for i, x in enumerate(case.arrays(Harness(np.float32)))}
    subject = caffe.create_layer(
        case.kind,
        name="subject",
        bottom=list(arrays),
        top=[f"y{i}" for i in range(case.tops)],
        **case.settings,
    )
    message = caffe_pb2.NetParameter(
        input=arrays,
        input_shape=[{"dim": x.shape} for x in arrays.values()],
        layer=[subject.layer_param],
    )
    message.layer[0].blobs.extend(blob.to_proto() for blob in subject.blobs)
    net = caffe.Net(message, caffe.TEST)
    if case.settings.get("pool") == "STOCHASTIC" or (
        "onvolution" in case.kind and arrays["x0"].ndim > 5
    ):
        with pytest.raises(caffe.CaffeError, match="layer 'subject'"):
            exported(net)
        return
    if case.kind in ("BN", "BatchNorm") and "phase" not in case.settings:
        message.layer[0].phase = caffe.TRAIN
        net = caffe.Net(message, caffe.TEST)
    expected = case.reference(
        *(np.array(x, float) for x in arrays.values()),
        *(b.data.astype(float) for b in net.params.get("subject", [])),
    )
    for pair in zip(
        exported(net)(**arrays).values(), expected if case.tops > 1 else [expected], strict=True
    ):
        assert_close(*pair)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_at_other_sizes(seed):
    random = np.random.default_rng(seed)
    net, x = randomize(net_of(random_net(random))), random.normal(size=(5, 3, 13, 6))
    found = exported(net, dynamic_size=True)(x=x)
    for name, expected in resized(net, x).forward().items():
        assert_close(found[name], expected)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(
    "window", [(3, 2, 0), (3, 2, 1), (2, 3, 1), (1, 3, 0), (2, 4, 0), (5, 3, 4)]
)
def test_pooling_edges_at_every_size(method, window):
    settings = "pooling_param {{ pool: {} kernel_size: {} stride: {} pad: {} }}".format(
        method, *window
    )
    net = net_of(
        inputs(x=(1, 2, 9, 9))
        + layer("Pooling", "y", "x", settings, "y mask" if method == "MAX" else "y")
    )
    run = exported(net, dynamic_size=True)
    for size in range(5, 10):
        x = np.random.default_rng(size).normal(size=(2, 2, size, size + 1))
        for name, expected in resized(net, x).forward().items():
            assert_close(run(x=x)[name], expected)


@pytest.mark.parametrize(
    "more",
    [
        "code_type: CENTER_SIZE keep_top_k: 15",
        "code_type: CORNER_SIZE clip: true",
        "confidence_threshold: 5",
    ],
)
def test_a_detector(more):
    text = inputs(x=(1, 3, 8, 8)) + conv("f", "x", 4, 3, "stride: 2")
    for name, width in ("offsets", 12), ("scores", 9):
        text += conv(f"{name}1", "f", width, 1) + layer(
            "Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }"
        )
        text += layer("Flatten", name, f"{name}2")
    text += layer("PriorBox", "priors", "f x", "prior_box_param { min_size: 4 aspect_ratio: 2 }")
    text += layer(
        "DetectionOutput",
        "y",
        "offsets scores priors",
        f"detection_output_param {{ num_classes: 3 nms_param {{ top_k: 20 }} {more} }}",
    )
    net, x = randomize(net_of(text)), np.random.default_rng(0).normal(size=(3, 3, 12, 9))
    assert_close(exported(net, dynamic_size=True)(x=x)["y"], resized(net, x).forward()["y"])


def test_what_cannot_be_exported_is_refused_by_name(monkeypatch):
    head = inputs(x=(2, 3, 4, 4))
    with pytest.raises(caffe.CaffeError, match=r"(?s)layer 'a'.*Im2col.*layer 'b'"):
        exported(
            net_of(
                head
                + layer("Im2col", "a", "x", "convolution_param { kernel_size: 2 }")
                + layer("EuclideanLoss", "b", "a a")
            )
        )
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*fix the height"):
        exported(net_of(head + dense("y", "x", 2)), dynamic_size=True)
    monkeypatch.setitem(
        builder.EXPORTERS,
        forms.Softmax,
        lambda onnx, layer, x, shapes: onnx("Softmax", x[0], axis=2),
    )
    with pytest.raises(caffe.CaffeError, match=r"layer 'wrong'.*other results"):
        exported(net_of(head + layer("Softmax", "wrong", "x") + layer("TanH", "y", "wrong")))
    assert os.listdir() == ["net.prototxt"]
