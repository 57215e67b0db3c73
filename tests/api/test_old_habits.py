"""What scripts of Caffe's time expect, beyond pycaffe's documented calls."""

import io
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.proto import caffe_pb2
from tests.helpers import command, dense, inputs, layer, net_of, randomize, written

NET = inputs(x=(1, 2)) + dense("y", "x", 2, "loss_weight: 1")
MEMORY = layer(
    "MemoryData",
    "source",
    settings="memory_data_param { batch_size: 1 channels: 1 height: 2 width: 2 }",
    tops="data label",
) + layer("Power", "twice", "data", "power_param { scale: 2 }")


@pytest.mark.parametrize(
    "name", ["blobs", "params", "layer_dict", "top_names", "blob_loss_weights"]
)
def test_dictionaries_have_python2s_methods(name):
    parts = getattr(net_of(NET), name)
    assert list(parts.iteritems()) == list(zip(parts.iterkeys(), parts.itervalues(), strict=True))
    assert parts.has_key("y") and not parts.has_key("z")
    assert (parts.keys()[-1], parts.values()[-1]) == parts.items()[-1] == ("y", parts["y"])
    assert parts.keys() & {"y", "z"} == {"y"}
    assert next(reversed(parts.items())) == ("y", parts["y"])


@pytest.mark.parametrize(
    ("policy", "rates"),
    [('"step" stepsize: 2', [4, 4, 2, 2, 1]), ('"multistep" stepvalue: [1, 4]', [4, 2, 2, 2, 1])],
)
def test_the_solver_tells_its_rate(policy, rates):
    written("n.prototxt", NET)
    text = f'net: "n.prototxt" base_lr: 4 gamma: 0.5 lr_policy: {policy}'
    solver = caffe.SGDSolver(written("s.prototxt", text))
    for rate in rates:
        assert solver.lr == rate
        solver.step(1)


@pytest.mark.parametrize("phase", [caffe.TRAIN, caffe.TEST])
def test_a_classifier_given_a_phase(phase):
    block = "inner_product_param { num_output: 1 weight_filler { value: 1 } }"
    net_of(inputs(x=(1, 3, 2, 2)) + layer("InnerProduct", "y", "x", block)).save("w")
    net = caffe.Classifier("net.prototxt", "w", phase)
    assert net.forward(x=np.ones((1, 3, 2, 2)))["y"] == 12
    assert net.predict([np.ones((5, 5, 3))]) == pytest.approx(12)
    with pytest.raises(caffe.CaffeError, match="height, width"):
        caffe.Classifier("net.prototxt", "w", 256).predict([np.ones((5, 5, 3))])


@pytest.mark.parametrize(
    ("shape", "given"),
    [
        ((1, 3, 4, 5), (1, 4, 5)),
        ((1, 3, 4, 5), (1, 5)),
        ((1, 3, 4, 5), (1,)),
        ((1, 3, 4, 5), (1, 1, 3, 1, 5)),
        ((2, 3, 4, 5), (2, 1, 4, 1)),
        ((3, 3, 4, 5), (3, 4, 5)),
    ],
)
def test_an_input_is_broadcast_as_numpy_assigns_it(shape, given):
    net = net_of("force_backward: true " + inputs(x=shape) + layer("Power", "y", "x"))
    x = np.arange(np.prod(given)).reshape(given)
    expected = np.zeros(shape) + x
    assert np.array_equal(net.forward(x=x)["y"], expected.reshape(shape))
    assert np.array_equal(net.backward(y=x)["x"], expected.reshape(shape))


@pytest.mark.parametrize("given", [(1, 3, 4, 5), (3, 4, 5), (2, 4, 5), (2, 4, 5, 3), ()])
def test_what_pycaffe_refuses_is_not_broadcast(given):
    with pytest.raises(caffe.CaffeError, match="has the shape"):
        net_of(inputs(x=(2, 3, 4, 5))).forward(x=np.ones(given))


def test_a_picture_from_an_open_file():
    upload = io.BytesIO()
    Image.fromarray(np.full((4, 5, 3), 51, np.uint8)).save(upload, "PNG")
    np.testing.assert_allclose(caffe.io.load_image(upload), np.full((4, 5, 3), 0.2))
    with pytest.raises(caffe.CaffeError, match="not a picture"):
        caffe.io.load_image(io.BytesIO(b"text"))


@pytest.mark.parametrize(
    "form",
    [bytes, bytearray, memoryview, io.BytesIO, caffe_pb2.NetParameter.FromString, lambda _: b"w"],
)
def test_weights_from_memory(form):
    saved = randomize(net_of(NET))
    saved.save("w")
    content = Path("w").read_bytes()
    for net in (
        net_of(NET, weights=form(content)),
        caffe.Net("net.prototxt", form(content), caffe.TEST),
    ):
        assert np.array_equal(net.params["y"][0].data, saved.params["y"][0].data)


def test_glogs_flags_and_variables(monkeypatch):
    net_of(NET)
    words = "time", "-model", "net.prototxt", "-iterations", "1"
    assert "Average" in command(*words, "--v=2", "-stderrthreshold", "0", "--colorlogtostderr=1")
    assert "Average" not in command(*words, "--minloglevel=1")
    monkeypatch.setenv("GLOG_log_dir", ".")
    command(*words)
    (log,) = Path().glob("*.INFO.*")
    assert "Average" in log.read_text()


def test_a_deploy_file_that_starts_with_memory_data():
    net = net_of(MEMORY)
    x = np.arange(12, dtype=np.float32).reshape(2, 1, 3, 2)
    frozen = net.freeze()
    assert np.array_equal(frozen.forward(data=x)["twice"], 2 * x)
    assert frozen.forward(data=x, label=[3, 4])["label"].tolist() == [3, 4]
    with pytest.raises(caffe.CaffeError, match="give a frozen net its inputs"):
        frozen.forward()
    caffe.export_onnx(net, "n.onnx", dynamic_size=True)
    assert np.array_equal(onnxruntime.InferenceSession("n.onnx").run(None, {"data": x}), [2 * x])
    theirs = caffe.dnn.readNetFromCaffe("net.prototxt")
    theirs.setInput(x)
    assert np.array_equal(theirs.forward(), 2 * x)


def test_a_frozen_net_still_draws_from_the_arrays_that_were_set():
    net = net_of(MEMORY)
    net.set_input_arrays(np.arange(8.0).reshape(2, 1, 2, 2), np.array([5.0, 6]))
    frozen = net.freeze()
    assert [frozen.forward()["label"].item() for _ in range(3)] == [5, 6, 5]
    assert frozen.forward(data=np.ones((1, 1, 2, 2)))["twice"].sum() == 8
