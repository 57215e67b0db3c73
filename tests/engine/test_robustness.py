"""A net stays whole after a slip, a refusal or an interrupt, and goes when it is dropped."""

import copy
import gc
import pickle
import sys
import traceback
import weakref

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import dnn
from pycaffe_lite.ir import memory
from tests.helpers import (
    assert_close,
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
from tests.systems import needs_linux

SMALL = inputs(x=(1, 3)) + dense("y", "x", 2)
CLONES = [
    copy.deepcopy,
    lambda thing: pickle.loads(pickle.dumps(thing)),
    lambda thing: pickle.loads(pickle.dumps(thing, protocol=0)),
]


@pytest.mark.parametrize("clone", CLONES)
def test_nets_refuse_to_be_copied(clone):
    net = net_of(SMALL)
    with pytest.raises(TypeError, match="a Net cannot"):
        clone(net)
    with pytest.raises(TypeError, match="a frozen net cannot"):
        clone(net.freeze())


@pytest.mark.parametrize("clone", CLONES)
def test_blobs_and_their_containers_are_copied(typed, clone):
    net = net_of(SMALL, dtype=typed.dtype)
    unfilled = clone(net.params)["y"][0]
    weights = net.params["y"][0]
    np.testing.assert_array_equal(unfilled.data, weights.data)
    weights.diff[...] = 1
    expected = net.forward(x=[[1, 2, 3]])["y"].copy()
    twin = clone(net.params["y"])[0]
    twin.update()
    typed.assert_close(twin.data, weights.data - 1)
    np.testing.assert_array_equal(clone(net.blobs)["y"].data, expected)
    assert not clone(net.blobs["y"]).diff.any()
    np.testing.assert_array_equal(net.forward()["y"], expected)


def test_a_copied_layer_and_a_copied_dnn_net_run_on_their_own():
    net = randomize(net_of(SMALL))
    expected = net.forward(x=[[1, 2, 3]])["y"].copy()
    net.save("w")
    twin, bottom, top = copy.deepcopy((net.layers[1], net.blobs["x"], net.blobs["y"]))
    net.params["y"][0].data[...] = top.data[...] = 0
    twin.forward([bottom], [top])
    np.testing.assert_array_equal(top.data, expected)
    reader = dnn.readNetFromCaffe("net.prototxt", "w")
    reader.setInput(bottom.data)
    reader.forward()
    for clone in CLONES:
        assert_close(clone(reader).forward(), expected)


@pytest.mark.parametrize(
    "slip",
    [
        "net.params['y'][0] = values",
        "net.params['y'][:] = [values, values]",
        "net.params['y'][0] = caffe.Blob(7)",
        "net.params['y'][0] = caffe.Blob(2, 3, dtype='f8')",
        "net.params['y'].append(values)",
        "net.params['y'].insert(0, None)",
        "net.params['y'] += [values]",
        "net.params['y'].clear()",
        "net.params['y'].reverse()",
        "net.params['y'].sort(key=lambda blob: blob.count)",
        "net.params['y'] *= 2",
        "del net.params['y'][0]",
        "net.params['y'] = [values]",
        "net.params.update(y=values)",
        "net.layers[1].blobs = [values]",
        "net.blobs['x'] = values",
        "net.blobs['x'] = caffe.Blob(1, 3)",
    ],
)
def test_a_slip_is_refused_and_leaves_the_net_whole(slip):
    net = randomize(net_of(SMALL))
    expected = net.forward(x=[[1, 2, 3]])["y"].copy()
    with pytest.raises(caffe.CaffeError, match=r"net.prototxt.*'[xy]'"):
        exec(slip, {"net": net, "caffe": caffe, "values": np.ones((2, 3), np.float32)})
    np.testing.assert_array_equal(net.forward(x=[[1, 2, 3]])["y"], expected)
    net.save("w")


def test_a_blob_that_fits_may_be_assigned():
    net, blob = net_of(SMALL), caffe.Blob(2, 3)
    net.forward()
    blob.data[...] = 2
    net.params["y"][0] = blob
    assert net.forward(x=[[1, 2, 3]])["y"].tolist() == [[12, 12]]


def test_an_assigned_blob_is_the_one_that_learns():
    written("net", SMALL + layer("Reduction", "loss", "y", "loss_weight: 1"))
    solver = caffe.SGDSolver(written("solver", 'net: "net" base_lr: 0.5 lr_policy: "fixed"'))
    solver.step(2)
    blob = solver.net.params["y"][0] = caffe.Blob(2, 3)
    solver.net.blobs["x"].data[...] = [2, 4, 6]
    solver.step(1)
    assert blob.data.tolist() == [[-1, -2, -3]] * 2


def test_a_blob_that_layers_share_cannot_be_replaced_in_one():
    shared = 'param { name: "w" }'
    net = net_of(inputs(x=(1, 3)) + dense("a", "x", 2, shared) + dense("b", "x", 2, shared))
    for name in "ab":
        with pytest.raises(caffe.CaffeError, match=f"layer '{name}'.*share blob 0"):
            net.params[name][0] = caffe.Blob(2, 3)


CHAIN = (
    "force_backward: true "
    + inputs(x=(1, 3, 8, 8))
    + conv("c", "x", 32)
    + layer("LRN", "n", "c")
    + layer("Pooling", "y", "n", "pooling_param { kernel_size: 2 }")
)


@pytest.mark.parametrize("carries_shapes", [False, True])
def test_a_small_request_is_served_after_a_large_one_was_refused(monkeypatch, carries_shapes):
    allocate = memory._host_array

    def scarce(make, count, dtype):
        return allocate(make, count if count * dtype.itemsize < 2**23 else 2**50, dtype)

    monkeypatch.setattr(memory, "_host_array", scarce)
    net = randomize(net_of(CHAIN))
    frozen = net.freeze()

    def through_net(x):
        net.blobs["x"].reshape(x.shape)
        if carries_shapes:
            net.reshape()
        y = net.forward(x=x)["y"].copy()
        net.backward(y=y)
        return y

    small = np.random.default_rng(0).normal(size=(1, 3, 8, 8))
    for run in through_net, lambda x: frozen.forward(x=x)["y"]:
        expected = run(small)
        for side in 500, 2000:
            with pytest.raises(MemoryError):
                run(np.broadcast_to(1, (1, 3, side, side)))
            np.testing.assert_array_equal(run(small), expected)


def detector():
    text = inputs(x=(1, 3, 12, 12)) + conv("f", "x", 16, 3, "pad: 1")
    text += "".join(layer(kind, kind, "f", tops="f") for kind in ("BatchNorm", "Scale", "ReLU"))
    text += layer("Pooling", "p", "f", "pooling_param { kernel_size: 2 stride: 2 }")
    for name, width in ("offsets", 12), ("scores", 9):
        text += conv(f"{name}1", "p", width)
        text += layer("Permute", f"{name}2", f"{name}1", "permute_param { order: [0, 2, 3, 1] }")
        text += layer("Flatten", name, f"{name}2")
    text += layer(
        "PriorBox", "priors", "scores1 x", "prior_box_param { min_size: 4 aspect_ratio: 2 }"
    )
    settings = "detection_output_param { num_classes: 3 nms_param { top_k: 20 } }"
    return randomize(
        net_of(text + layer("DetectionOutput", "y", "offsets scores priors", settings))
    )


def is_in_finalizer(frame):
    """Python drops what is raised there, so an interrupt would not reach the pass."""
    return any(
        each.f_code.co_name == "__del__" or each.f_code is weakref.finalize.__call__.__code__
        for each, _ in traceback.walk_stack(frame)
    )


def interrupted_at(line, function):
    """Raises KeyboardInterrupt before the function's line of this number. True if it got there."""
    left = line

    def trace(frame, event, argument):
        nonlocal left
        left -= event == "line"
        if left < 0 and event == "line" and not is_in_finalizer(frame):
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("kind", ["Net", "frozen"])
def test_the_pass_after_an_interrupt_gives_the_right_bits(kind):
    random = np.random.default_rng(0)
    images = [random.normal(size=(1, 3, side, side)).astype(np.float32) for side in (12, 56)]
    net = detector()

    def runner():
        if kind == "frozen":
            frozen = net.freeze()
            return lambda x: frozen.forward(x=x)["y"].tobytes()
        fresh = caffe.Net("net.prototxt", caffe.TEST)
        fresh.share_with(net)

        def run(x):
            fresh.blobs["x"].reshape(x.shape)
            return fresh.forward(x=x)["y"].tobytes()

        return run

    expected = [runner()(x) for x in images]
    line = interruptions = 0
    while True:
        run = runner()
        if line % 2:
            run(images[0])
        if not interrupted_at(line, lambda run=run: run(images[1])):
            break
        for index in random.permutation(2):
            assert run(images[index]) == expected[index], line
        line += int(random.integers(1, 20 if kind == "frozen" else 120))
        interruptions += 1
    assert interruptions > 16


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def memories():
    return sum(isinstance(each, memory.Memory) for each in gc.get_objects())


def test_every_layer_lets_go_at_once(typed, no_collector):
    for case in CASES:
        subject = typed.layer(case.kind, **case.settings)
        bottom, top = typed.set_up(subject, case.arrays(typed), case.tops)
        subject.forward(bottom, top)
        subject.backward(top, [True] * len(bottom), bottom)
        remains = weakref.ref(subject)
        del subject
        assert remains() is None, case.kind


def test_a_dropped_net_leaves_no_memory_for_the_collector(typed, no_collector):
    def use():
        net = detector()
        x = np.ones((1, 3, 12, 12))
        net.forward(x=x)
        net.freeze().forward(x=x)
        net.save("w")
        reader = dnn.readNetFromCaffe("net.prototxt", "w")
        reader.setInput(x)
        reader.forward()
        written("train", CHAIN + layer("Reduction", "loss", "y", "loss_weight: 1"))
        caffe.SGDSolver(written("solver", 'net: "train" base_lr: 0.1 lr_policy: "fixed"')).step(3)

    before = memories()
    use()
    assert memories() == before


@needs_linux
def test_the_kernels_scratch_goes_with_the_net():
    written(
        "net", inputs(x=(1, 1024, 16, 16)) + conv("y", "x", 1024, 3, "stride: 2", "Deconvolution")
    )
    script = """
import pycaffe_lite as caffe
def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) / 256
caffe.Net("net", caffe.TEST)  # imports what it needs
before = megabytes()
net = caffe.Net("net", caffe.TEST)
net.forward()
during = megabytes()
del net
print(during - before, megabytes() - before)
"""
    during, after = map(float, python("-c", script).stdout.split())
    assert during > 36 and after < 20
