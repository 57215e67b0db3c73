"""What users override or set on a layer holds in every way of running it."""

import functools
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.ir import forms
from pycaffe_lite.layer.bases.elementwise import ElementwiseLayer, Rule
from tests.helpers import assert_close, conv, inputs, layer, net_of, randomize, written

X = np.random.default_rng(0).normal(size=(2, 4, 6, 6)).astype(np.float32)
SETTINGS = {
    "ReLU": "",
    "BatchNorm": "",
    "Scale": "",
    "Dropout": "",
    "Softmax": "",
    "Sigmoid": "",
    "Pooling": "pooling_param { kernel_size: 2 }",
    "Convolution": "convolution_param { num_output: 3 kernel_size: 3 }",
    "InnerProduct": "inner_product_param { num_output: 3 }",
    "Permute": "permute_param { order: 1 }",
}


def doubling(kind):
    class Doubling(type(caffe.create_layer(kind))):
        def forward(self, bottom, top):
            super().forward(bottom, top)
            top[0].data[...] *= 2

    return caffe.register_layer("Doubling")(Doubling)


@pytest.mark.parametrize("kind", SETTINGS)
def test_an_overridden_forward_is_frozen_and_not_exported(kind):
    doubling(kind)
    head = inputs(x=X.shape) + conv("c", "x", 4, 1)
    plain = randomize(net_of(head + layer(kind, "y", "c", SETTINGS[kind])))
    net = net_of(head + layer("Doubling", "y", "c", SETTINGS[kind]))
    net.share_with(plain)
    assert_close(net.freeze().forward(x=X)["y"], 2 * plain.forward(x=X)["y"])
    with pytest.raises(caffe.CaffeError, match=r"layer 'y'.*code of its own"):
        caffe.export_onnx(net, "net.onnx")


def test_an_overridden_reshape_runs_before_every_forward():
    @caffe.register_layer("Counting")
    class Counting(type(caffe.create_layer("Power"))):
        seen = ()

        def reshape(self, bottom, top):
            type(self).seen += (bottom[0].shape,)
            super().reshape(bottom, top)

    frozen = net_of(inputs(x=(1,)) + layer("Counting", "y", "x")).freeze()
    frozen.forward(x=[1, 2, 3])
    assert Counting.seen[-1] == (3,)


def test_a_subclass_that_overrides_nothing_is_exported():
    caffe.register_layer("Same")(type("Same", (type(caffe.create_layer("ReLU")),), {}))
    caffe.export_onnx(net_of(inputs(x=X.shape) + layer("Same", "y", "x")), "net.onnx")
    (y,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": X})
    np.testing.assert_array_equal(y, np.maximum(X, 0))


def test_a_patched_method_is_frozen():
    net = net_of(inputs(x=(2,)) + layer("ReLU", "y", "x"))
    net.layer_dict["y"].forward = lambda bottom, top: top[0].data.fill(7)
    assert net.freeze().forward(x=[1, -1])["y"].tolist() == [7, 7]


@pytest.mark.parametrize("kind", ["BatchNorm", "Scale", "ReLU"])
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_overrides_run_in_every_solver_step(kind, method):
    calls = []
    base = type(caffe.create_layer(kind))

    def counted(self, *arguments):
        calls.append(method)
        getattr(base, method)(self, *arguments)

    caffe.register_layer("Counted")(type("Counted", (base,), {method: counted}))
    text = inputs(x=X.shape) + conv("c", "x", 4, 1)
    for each in "BatchNorm", "Scale", "ReLU":
        text += layer("Counted" if each == kind else each, each, "c", tops="c")
    written("net", text + layer("Reduction", "loss", "c", "loss_weight: 1"))
    caffe.SGDSolver(written("solver", 'net: "net" base_lr: 0.01 lr_policy: "fixed"')).step(4)
    assert len(calls) == 4


class Stateful(caffe.Layer):
    setups = 0

    def setup(self, bottom, top):
        type(self).setups += 1
        self.blobs.add_blob(1)
        self.weight = self.blobs[0]
        self.gains = {"x": np.ones(1)}
        self.lock = threading.Lock()
        self.own_top = top[0]

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        with self.lock:
            self.own_top.data[...] = bottom[0].data * self.gains["x"] + self.weight.data


def test_freezing_takes_a_snapshot_of_what_was_set():
    caffe.register_layer("Stateful")(Stateful)
    net = net_of(inputs(x=(2,)) + layer("Stateful", "y", "x"))
    own = net.layer_dict["y"]
    own.gains["x"][0] = 5
    own.net = net
    net.params["y"][0].data[0] = 100
    setups = Stateful.setups
    frozen = net.freeze()
    own.gains["x"][0] = net.params["y"][0].data[0] = 0
    assert frozen.forward(x=[1, 2, 3])["y"].tolist() == [105, 110, 115]
    assert net.forward(x=[1, 2])["y"].tolist() == [0, 0]
    assert Stateful.setups == setups


def test_a_wrapped_method_of_ours_is_not_taken_for_ours():
    base = type(caffe.create_layer("ReLU"))

    @functools.wraps(base.forward)
    def forward(self, bottom, top):
        top[0].data.fill(7)

    caffe.register_layer("Wrapped")(type("Wrapped", (base,), {"forward": forward}))
    net = net_of(inputs(x=(2,)) + layer("Wrapped", "y", "x"))
    assert net.freeze().forward(x=[1, -1])["y"].tolist() == [7, 7]
    with pytest.raises(caffe.CaffeError, match="code of its own"):
        caffe.export_onnx(net, "net.onnx")


def test_a_method_that_is_patched_between_solver_steps_runs():
    text = inputs(x=X.shape) + conv("c", "x", 4, 1) + layer("ReLU", "r", "c")
    written("net", text + layer("Reduction", "loss", "r", "loss_weight: 1"))
    solver = caffe.SGDSolver(written("solver", 'net: "net" base_lr: 0 lr_policy: "fixed"'))
    solver.step(3)
    solver.net.layer_dict["r"].forward = lambda bottom, top: top[0].data.fill(1)
    solver.step(1)
    assert solver.net.blobs["loss"].data == X.size


class Elementwise(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)


def test_slots_views_and_own_rules_of_pickling_survive_freezing():
    closed = []

    @caffe.register_layer("Unusual")
    class Unusual(Elementwise):
        __slots__ = ("gain",)

        def setup(self, bottom, top):
            self.gain = 3
            self.source = bottom[0].data

        def forward(self, bottom, top):
            top[0].data[...] = self.gain * self.source

        def __getstate__(self):
            raise TypeError("not to be pickled")

        def __del__(self):
            closed.append(True)

    net = net_of(inputs(x=(2,)) + layer("Unusual", "y", "x"))
    assert net.freeze().forward(x=[1, 2])["y"].tolist() == [3, 6]
    gc.collect()
    assert not closed


def test_what_two_layers_share_their_frozen_copies_share():
    @caffe.register_layer("Passing")
    class Passing(Elementwise):
        def forward(self, bottom, top):
            self.notes.append(bottom[0].data.sum())
            top[0].data[...] = self.notes[0]

    net = net_of(inputs(x=(1,)) + layer("Passing", "a", "x") + layer("Passing", "y", "a"))
    net.layer_dict["a"].notes = net.layer_dict["y"].notes = notes = []
    frozen = net.freeze()
    assert frozen.forward(x=[5])["y"] == 5
    twins = [step.node.layer for step in frozen._flow.steps]
    assert twins[0].notes is twins[1].notes
    assert notes == []


def test_tops_that_were_filled_once_are_kept():
    @caffe.register_layer("Table")
    class Table(caffe.Layer):
        def setup(self, bottom, top):
            top[0].reshape(2)
            top[0].data[...] = 3, 4

        def forward(self, bottom, top):
            pass

    text = layer("DummyData", "d", settings="dummy_data_param { shape { dim: 2 } }")
    net = net_of(text + layer("Table", "t") + layer("Eltwise", "y", "d t"))
    net.blobs["d"].data[...] = 10, 20
    assert net.freeze().forward()["y"].tolist() == [13, 24]


class Negate(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        np.negative(bottom[0].data, out=top[0].data)


def test_numpy_layers_between_segments_spoil_no_array(typed):
    """The arrays are large, so that the kernels work on the layers' own blobs."""
    caffe.register_layer("Negate")(Negate)
    text = inputs(x=(1, 4, 64, 64)) + layer("Negate", "n", "x") + conv("a", "n", 4, 1)
    text += layer("Negate", "again", "a", tops="a") + conv("b", "a", 4, 3, "pad: 1")
    text += layer("Negate", "c", "b") + layer("Eltwise", "y", "b c x")
    net = randomize(net_of(text, dtype=typed.dtype))
    frozen = net.freeze(["a", "c", "y"])
    images = [typed.gaussian(1, 4, 64, 64) for _ in range(6)]
    copies = [x.copy() for x in images]

    def run(x):
        with caffe.testing.Harness(typed.dtype, typed.device):
            return frozen.forward(x=x)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, images, timeout=120))
    np.testing.assert_array_equal(images, copies)
    for x, found in zip(images, results, strict=True):
        for name, expected in net.forward(["a", "c"], x=x).items():
            assert_close(found[name], expected)


def test_a_new_layer_folds_fuses_and_exports_by_its_form_alone():
    @caffe.register_layer("Halve")
    class Halve(ElementwiseLayer):
        def choose_rule(self):
            return Rule(lambda x: x / 2, lambda x, y, dy: dy / 2, form=forms.ChannelAffine(0.5))

    net = net_of(inputs(x=X.shape) + conv("c", "x", 4, 1) + layer("Halve", "y", "c"))
    frozen = randomize(net).freeze()
    expected = net.forward(["c"], x=X)["c"] / 2
    assert_close(frozen.forward(x=X)["y"], expected)
    assert {job.layer for job in frozen.describe()} == {"c"}
    caffe.export_onnx(net, "net.onnx")
    assert_close(onnxruntime.InferenceSession("net.onnx").run(None, {"x": X})[0], expected)
