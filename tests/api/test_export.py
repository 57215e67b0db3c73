import os
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.export import builder, detection
from pycaffe_lite.ir import forms
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.testing import Harness
from tests.helpers import (
    assert_close,
    command,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    python,
    randomize,
    written,
)
from tests.layers.cases import CASES
from tests.random_nets import random_net, resized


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


def serves_training(case):
    is_scoring = case.kind == "CTCGreedyDecoder" and case.inputs[1:]
    return is_scoring or any(word in case.kind for word in ("Loss", "Accuracy", "OHEM"))


REFUSED_CASES = [c for c in CASES if serves_training(c) or c.kind in ("Im2col", "Filter")]
EXPORTED_CASES = [c for c in CASES if not any(c is other for other in REFUSED_CASES)]


def net_for(case, arrays, dtype=np.float32):
    wiring = {"bottom": list(arrays), "top": [f"y{i}" for i in range(case.tops)]}
    subject = caffe.create_layer(case.kind, name="subject", **(case.settings | wiring))
    message = caffe_pb2.NetParameter(
        input=arrays,
        input_shape=[{"dim": x.shape} for x in arrays.values()],
        layer=[subject.layer_param],
    )
    message.layer[0].blobs.extend(blob.to_proto() for blob in subject.blobs)
    if case.kind in ("BN", "BatchNorm", "DenseBlock") and "phase" not in case.settings:
        message.layer[0].phase = caffe.TRAIN
    return caffe.Net(message, caffe.TEST, dtype=dtype)


@pytest.mark.parametrize("case", EXPORTED_CASES, ids=lambda case: case.kind)
def test_each_layer_against_its_reference(case):
    arrays = {f"x{i}": x for i, x in enumerate(case.arrays(Harness(np.float32)))}
    net = net_for(case, arrays)
    if case.settings.get("pool") == "STOCHASTIC" or (
        "onvolution" in case.kind and arrays["x0"].ndim > 5
    ):
        with pytest.raises(caffe.CaffeError, match="layer 'subject'"):
            exported(net)
        return
    expected = case.reference(
        *(np.array(x, float) for x in arrays.values()),
        *(b.data.astype(float) for b in net.params.get("subject", [])),
    )
    for pair in zip(
        exported(net)(**arrays).values(), expected if case.tops > 1 else [expected], strict=True
    ):
        assert_close(*pair)


@pytest.mark.parametrize("case", REFUSED_CASES, ids=lambda case: case.kind)
def test_the_rest_are_refused_by_name(case):
    arrays = {f"x{i}": x for i, x in enumerate(case.arrays(Harness(np.float32)))}
    with pytest.raises(caffe.CaffeError, match=r"layer 'subject'.*exported"):
        exported(net_for(case, arrays))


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


def detector(more):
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
    return randomize(net_of(text)), {"x": normal(1, 3, 8, 8)}


def yolo(more=""):
    text = inputs(x=(1, 3, 8, 12))
    channels = 2 * (4 * (1 + bool(more)) + 1 + 3)
    text += conv("fine", "x", channels, 2, "stride: 2") + conv(
        "coarse", "x", channels, 4, "stride: 4"
    )
    settings = f"""num_classes: 3 num_box: 2 mask_group_num: 2 anchors_scale: [2, 4] {more}
        mask: [0, 1, 2, 3] biases: [3, 4, 5, 3, 6, 7, 9, 5] confidence_threshold: 0.15"""
    block = f"yolov3_detection_output_param {{ {settings} }}"
    text += layer("Yolov3DetectionOutput", "y", "fine coarse", block)
    return randomize(net_of(text)), {"x": normal(1, 3, 8, 12)}


def proposer():
    text = (
        inputs(x=(1, 3, 6, 7), info=(1, 3))
        + conv("scores", "x", 12, 1)
        + conv("deltas", "x", 24, 1)
    )
    block = "proposal_param { ratio: [0.5, 1, 2] scale: [2, 4] pre_nms_topn: 90 post_nms_topn: 20 }"
    text += layer("Proposal", "y", "scores deltas info", block, "rois chances")
    text += layer(
        "ROIPooling",
        "z",
        "x rois",
        "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.0625 }",
    )
    return randomize(net_of(text)), {
        "x": normal(1, 3, 6, 7) / 2,
        "info": np.float32([[96, 112, 1]]),
    }


def recurrent(kind, steps=4, batch=2):
    text = inputs(x=(steps, batch, 3), cont=(steps, batch))
    text += layer(kind, "y", "x cont", "recurrent_param { num_output: 5 }")
    cont = np.ones((steps, batch))
    cont[0] = cont[2, 1] = 0
    return randomize(net_of(text)), {"x": normal(steps, batch, 3), "cont": cont}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(
    "more",
    [
        "code_type: CENTER_SIZE keep_top_k: 15",
        "code_type: CORNER_SIZE clip: true",
        "confidence_threshold: 5",
    ],
)
def test_a_detector(more):
    net, _ = detector(more)
    x = normal(3, 3, 12, 9)
    assert_close(exported(net, dynamic_size=True)(x=x)["y"], resized(net, x).forward()["y"])


@pytest.mark.parametrize("more", ["", "gaussian_box: true"])
@pytest.mark.parametrize("shape", [(2, 3, 8, 12), (1, 3, 16, 8)])
def test_yolo(more, shape):
    net, _ = yolo(more)
    run = exported(net, dynamic_size=shape[2] != 8)
    expected = resized(net, normal(*shape)).forward()["y"]
    assert expected.shape[2] > 5
    assert_close(run(x=normal(*shape))["y"], expected)


@pytest.mark.parametrize("dynamic_size", [False, True])
def test_proposals_and_their_pooling(dynamic_size):
    net, feed = proposer()
    found = exported(net, dynamic_size=dynamic_size)(**feed)
    for name, expected in net.forward(**feed).items():
        assert len(expected) == 20
        assert_close(found[name], expected)


def test_regions_of_every_size_and_place():
    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 1 }"
    net = net_of(
        inputs(x=(2, 3, 17, 32), rois=(400, 5)) + layer("ROIPooling", "y", "x rois", settings)
    )
    random = np.random.default_rng(0)
    rois = np.c_[random.integers(2, size=400), random.integers(-25, 55, (400, 4))]
    feed = {"x": normal(2, 3, 17, 32), "rois": rois}
    assert_close(exported(net)(**feed)["y"], net.forward(**feed)["y"])


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
@pytest.mark.parametrize("steps", [4, 7])
def test_sequences_restart_midway_at_any_batch(kind, steps):
    run = exported(recurrent(kind)[0], dynamic_size=steps != 4)
    net, feed = recurrent(kind, steps, batch=3)
    assert_close(run(**feed)["y"], net.forward(**feed)["y"])


def declared(values):
    dims = {value.name: value.type.tensor_type.shape.dim for value in values}
    return {name: [d.dim_param or d.dim_value or None for d in each] for name, each in dims.items()}


@pytest.mark.parametrize(
    ("dynamic_size", "image", "smaller"),
    [(False, [6, 8], [4, 6]), (True, ["height", "width"], [None, None])],
)
def test_known_sizes_are_declared(dynamic_size, image, smaller):
    text = inputs(x=(2, 3, 6, 8)) + conv("same", "x", 4, 1) + conv("valid", "x", 5)
    text += layer("Pooling", "mean", "x", "pooling_param { pool: AVE global_pooling: true }")
    exported(net_of(text + dense("scores", "mean", 10)), dynamic_size=dynamic_size)
    assert declared(onnx.load("net.onnx").graph.output) == {
        "same": ["batch", 4, *image],
        "valid": ["batch", 5, *smaller],
        "scores": ["batch", 10],
    }


def test_the_count_of_boxes_is_not_declared():
    exported(proposer()[0])
    assert declared(onnx.load("net.onnx").graph.output) == {
        "chances": [None, 1],
        "z": [None, 3, 2, 3],
    }


def test_weights_keep_their_layers_names():
    text = (
        inputs(x=(1, 3, 6, 6)) + conv("c", "x", 4) + layer("PReLU", "p", "c") + dense("d", "p", 2)
    )
    net = randomize(net_of(text))
    exported(net)
    stored = {
        t.name: onnx.numpy_helper.to_array(t) for t in onnx.load("net.onnx").graph.initializer
    }
    for name, blobs in net.params.items():
        for role, blob in zip(["weight", "bias"], blobs, strict=False):
            assert np.array_equal(stored[f"{name}.{role}"].ravel(), blob.data.ravel())


def test_the_check_sees_past_a_detector_that_finds_nothing(monkeypatch):
    net, _ = detector("confidence_threshold: 1e6")
    decoded = detection._decoded
    with monkeypatch.context() as patch:
        patch.setattr(detection, "_decoded", lambda *given: decoded(*given) * 0.9)
        with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*other results"):
            exported(net)
    monkeypatch.setitem(builder.EXPORTERS, forms.Permute, lambda onnx, layer, x, shapes: x[0])
    with pytest.raises(caffe.CaffeError, match=r"layer 'offsets2'.*other results"):
        exported(net)


def test_a_dnn_net_exports_under_its_layers_names():
    text = inputs(x=(1, 4, 5, 6), s=(1, 4, 1, 1)) + conv("c", "x", 4, 1).replace(
        'top: "c"', 'top: "t"'
    )
    text += layer("Eltwise", "gate", "t s", "eltwise_param { operation: PROD }")
    text += layer("Scale", "scale", "gate s") + layer("Slice", "cut", "scale", tops="a b")
    net = dnn.readNetFromCaffe(text.encode())
    net.getLayer("t").blobs = [normal(4, 4, 1, 1), normal(4)]
    feed = {"x": normal(1, 4, 5, 6).astype("f"), "s": normal(1, 4, 1, 1).astype("f")}
    for name, values in feed.items():
        net.setInput(values, name)
    for outputs, names, expected in [
        (None, ["cut", "cut.1"], net.forward(None, "cut")),
        (["t"], ["t"], net.forward(["t"])),
    ]:
        caffe.export_onnx(net, "net.onnx", outputs=outputs)
        session = onnxruntime.InferenceSession("net.onnx")
        found = session.run(names, {each.name: feed[each.name] for each in session.get_inputs()})
        assert_close(found, expected)


def test_the_command_stops_at_any_blob():
    text = inputs(x=(1, 3)) + dense("a", "x", 2) + dense("b", "a", 2)
    net_of(text).save("w")
    net_of(text + dense("untrained", "b", 2) + layer("Im2col", "c", "untrained"))
    command("export", "net.prototxt", "w", "-o", "net.onnx", "--outputs", "a,b")
    assert [output.name for output in onnx.load("net.onnx").graph.output] == ["a", "b"]


def test_an_export_copies_no_weights():
    net = randomize(net_of(inputs(x=(1, 2048)) + dense("y", "x", 2048)))
    tracemalloc.start()
    caffe.export_onnx(net, "net.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < net.params["y"][0].data.nbytes / 2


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


def test_the_check_starts_no_telemetry():
    """ONNX Runtime's would keep a device's identifier in the home folder."""
    os.mkdir("home")
    env = {name: value for name, value in os.environ.items() if name[:4] not in ("ORT_", "XDG_")}
    written("n", inputs(x=(1, 2)) + layer("ReLU", "y", "x"))
    script = """import os, pycaffe_lite as caffe
caffe.export_onnx(caffe.Net("n", caffe.TEST), "n.onnx")
assert "ORT_DISABLE_TELEMETRY" not in os.environ"""
    done = python("-c", script, env=env | {"HOME": os.path.abspath("home")})
    assert (done.returncode, os.listdir("home")) == (0, []), done.stderr
