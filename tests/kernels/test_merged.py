"""BatchNorm, Scale and ReLU as one kernel, against the three layers in float64."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.helpers import assert_close, inputs, layer, net_of, pinned, randomize


def block(shape, top="c", stored=False, bias=True, after="ReLU"):
    text = (
        "force_backward: true "
        + inputs(x=shape, weights=shape)
        + layer("Power", "c", "x")
        + layer("BatchNorm", "bn", "c", f"batch_norm_param {{ use_global_stats: {stored} }}", top)
        + layer("Scale", "scale", top, f"scale_param {{ bias_term: {bias} }}", top)
    )
    text += "".join(layer(kind, kind, top, tops=top) for kind in after.split())
    weighing = "eltwise_param { operation: PROD } loss_weight: 1"
    return text + layer("Eltwise", "loss", f"{top} weights", weighing)


def state(net):
    blobs = *net.blobs.values(), *net.params["bn"], *net.params["scale"]
    return [values for blob in blobs for values in (blob.data, blob.diff)]


def compare(text, passes, merges=True):
    nets = [randomize(net_of(text, caffe.TRAIN, dtype=dtype)) for dtype in ("f4", "f8")]
    for net in nets:
        net.params["scale"][0].data[0] *= -1
        net.blobs["x"].data[...] = np.random.default_rng(0).normal(1, 2, net.blobs["x"].shape)
        net.blobs["weights"].data.flat = np.random.default_rng(1).normal(size=99)
        net.forward()
        assert net._graph._fused[3].ran_last == (merges and net.dtype == "f4")
        passes(net)
    for got, expected in zip(*map(state, nets), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize("shape", [(3, 5, 4, 4), (2, 40, 7, 7), (1, 2, 37, 61), (2, 3, 19)])
@pytest.mark.parametrize(
    "options",
    [{}, {"top": "bn"}, {"stored": True}, {"bias": False, "after": ""}, {"after": "ReLU TanH"}],
    ids=str,
)
def test_both_directions(isa, shape, options):
    with pinned(isa=isa):
        compare(block(shape, **options), lambda net: [net.backward() for _ in range(2)])


@pytest.mark.parametrize(
    "passes",
    [
        lambda net: [net.backward(end="scale"), net.backward(start="bn")],
        lambda net: [net.backward(end="ReLU"), net.backward(start="scale")],
        lambda net: [net.forward(start="ReLU"), net.backward()],
        lambda net: [net.forward(start="scale"), net.backward()],
        lambda net: [net.forward(end="bn"), net.forward(start="scale"), net.backward()],
        lambda net: [net.after_backward(lambda position: None), net.backward()],
        lambda net: [net.blobs["c"].data[0].fill(0.5), net.backward()],
        lambda net: [
            *(net.blobs[n].reshape(1, 3, 4, 5) for n in net.inputs),
            net.forward(),
            net.backward(),
        ],
        lambda net: [*(net._graph.forward_backward() for _ in range(3)), net.backward(end="scale")],
    ],
)
def test_passes_that_cut_the_three_apart(passes):
    compare(block((2, 3, 5, 5)), passes)


def test_maps_too_small_for_vectors_are_not_merged():
    compare(block((9, 3, 2, 2)), lambda net: net.backward(), merges=False)
