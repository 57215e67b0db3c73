from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import system
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.backend.cpu.inference import prepared
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.ir.options import changed_options, process
from tests.helpers import assert_close, conv, inputs, layer, net_of, randomize, tolerance_of
from tests.random_nets import random_net, resized
from tests.recordings.player import Player, cases, play

BLOCK = (
    inputs(x=(1, 8, 12, 12))
    + conv("a", "x", 8, 3, "pad: 1")
    + "".join(layer(kind, kind, "a", tops="a") for kind in ("BatchNorm", "Scale", "Dropout"))
    + layer("Eltwise", "sum", "x a")
    + layer("ReLU", "relu", "sum", tops="sum")
    + conv("b", "x", 4, 1)
    + layer("Concat", "y", "sum b")
)


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(typed, seed):
    random = np.random.default_rng(seed)
    net = randomize(net_of(random_net(random), dtype=typed.dtype))
    kept = [*net.outputs, random.choice(list(net.blobs))]
    frozen = net.freeze(kept)
    for shape in net.blobs["x"].shape, (3, 3, 7, 18), (1, 3, 1, 1):
        x = typed.gaussian(*shape)
        expected = resized(net, x).forward(kept)
        for name, got in frozen.forward(x=x).items():
            assert got.dtype == typed.dtype
            assert_close(got, expected[name], tolerance_of(typed.dtype))


@pytest.mark.parametrize("seed", range(5))
def test_work_is_cut_finer_for_cores_of_unequal_speed(seed, monkeypatch):
    monkeypatch.setattr(system, "has_unequal_cores", lambda: True)
    monkeypatch.setattr(prepared, "machine_for", Machine)  # not the one that is cached
    random = np.random.default_rng(seed)
    text = random_net(random)
    net, exact = (randomize(net_of(text, dtype=dtype)) for dtype in (np.float32, np.float64))
    x = random.normal(size=net.blobs["x"].shape)
    with changed_options(threads=2):
        assert Machine(CPU.isa, process.options).planned_threads == 6
        found = net.freeze().forward(x=x)
    for name, expected in exact.forward(x=x).items():
        assert_close(found[name], expected)


class FreezingPlayer(Player):
    """Checks each whole forward pass of a recording against the same net frozen."""

    def op_call(self, step):
        net = self.net(step)
        is_random = any(getattr(each, "drops", False) for each in net.layers)
        if step["what"] != "forward" or step.keys() & {"kwargs", "array_kwargs"} or is_random:
            return super().op_call(step)
        found = net.freeze(net.blobs).forward(**{name: net.blobs[name].data for name in net.inputs})
        super().op_call(step)
        for name, got in found.items():
            assert_close(got, net.blobs[name].data)
        return None


@pytest.mark.parametrize(("archive", "case"), cases("layers", "nets"))
def test_recorded_nets(archive, case):
    play(archive, case, FreezingPlayer(archive.array, np.float32))


def test_it_is_a_snapshot_and_the_results_are_the_callers(typed):
    net, x = randomize(net_of(BLOCK, dtype=typed.dtype)), typed.gaussian(1, 8, 12, 12)
    frozen, expected = net.freeze(), net.forward(x=x)["y"].copy()
    np.testing.assert_array_equal(net.forward()["y"], expected)
    randomize(net, 1)
    first = frozen.forward(x=x)["y"]
    frozen.forward(x=-x)
    assert_close(first, expected, tolerance_of(typed.dtype))


@pytest.mark.parametrize(
    "outputs", [["y"], ["y", "b"], ["y", "x"], ["b", "flat"], ["z", "y", "flat"]], ids="-".join
)
def test_a_repeated_pass_sees_all_that_has_changed(outputs):
    more = layer("Flatten", "flat", "b") + inputs(w=(1, 4, 12, 12)) + layer("Eltwise", "z", "w b")
    net = randomize(net_of(BLOCK + more))
    frozen = net.freeze(outputs)
    random = np.random.default_rng(0)
    earlier = []
    for change in [np.float32] * 3 + [np.asfortranarray, np.float64, np.int8, np.ndarray.tolist]:
        feed = {n: random.normal(size=net.blobs[n].shape).astype(np.float32) for n in ("w", "x")}
        feed["x"] = change(feed["x"])
        expected = {name: array.copy() for name, array in net.forward(outputs, **feed).items()}
        earlier.append((frozen.forward(**feed), expected))
    for found, expected in earlier:
        assert list(found) == outputs
        for name in outputs:
            assert_close(found[name], expected[name])


def test_a_repeated_pass_still_checks_its_inputs():
    frozen = net_of(BLOCK).freeze()
    x = np.ones((1, 8, 12, 12), np.float32)
    for feed in {}, {"y": x}, {"x": x, "y": x}, {"x": x.astype(np.complex64)}, {"x": x[:, :7]}:
        frozen.forward(x=x)
        with pytest.raises(caffe.CaffeError, match=r"net\.prototxt"):
            frozen.forward(**feed)


def test_calls_from_several_threads(typed):
    frozen = randomize(net_of(BLOCK + layer("Softmax", "z", "y"), dtype=typed.dtype)).freeze()
    images = [typed.gaussian(1, 8, 5 + i % 4, 9) for i in range(40)]

    def run(x):
        with caffe.testing.Harness(typed.dtype, typed.device):
            return frozen.forward(x=x)["z"]

    with ThreadPoolExecutor(4) as pool:
        for got, x in zip(list(pool.map(run, images, timeout=120)), images, strict=True):
            np.testing.assert_array_equal(got, run(x))


@pytest.mark.parametrize(
    ("shape", "complaint"),
    [
        ((1, 7, 9, 9), "layer 'a'.*no longer fits"),
        ((9, 9, 8), "height x width"),
        ((1, 8, 0, 9), "empty"),
    ],
)
def test_bad_inputs(shape, complaint):
    with pytest.raises(caffe.CaffeError, match=f"net.prototxt.*{complaint}"):
        net_of(BLOCK).freeze().forward(x=np.ones(shape))
