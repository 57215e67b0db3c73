"""Work that is joined across layers must leave every blob as the layers alone would."""

import json

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.backend.cuda.copies import without_copies
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from tests.helpers import (
    ROOT,
    assert_close,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    python,
    randomize,
    tolerance_of,
)


def in_place(name, *kinds):
    settings = {"Scale": "scale_param { bias_term: true }"}
    return "".join(
        layer(kind, f"{name}_{kind}", name, settings.get(kind, ""), name) for kind in kinds
    )


RESIDUAL = (
    "force_backward: true\n"
    + inputs(x=(3, 4, 12, 16))
    + conv("a", "x", 4, 3, "pad: 1")
    + in_place("a", "ReLU")
    + conv("b", "a", 4, 3, "pad: 1 group: 4")
    + in_place("b", "BatchNorm", "Scale", "ReLU")
    + conv("c", "b", 4, 1)
    + layer("BatchNorm", "d", "c")
    + in_place("d", "Scale")
    + layer("Eltwise", "e", "a d")
    + in_place("e", "ReLU")
    + dense("y", "e", 3)
    + in_place("y", "TanH")
)


def everything(net, x, **options):
    net.clear_param_diffs()
    net.forward(x=x, **options)
    net.backward(y=np.ones(net.blobs["y"].shape))
    blobs = [*net.blobs.values(), *(blobs[0] for blobs in net.params.values())]
    return [array.copy() for blob in blobs for array in (blob.const_data, blob.const_diff)]


@pytest.fixture(params=[False, True], ids=["eager", "graphs"])
def replays(request, on_gpu):
    caffe.set_gpu_graphs(request.param)
    yield
    caffe.set_gpu_graphs(False)


@pytest.mark.parametrize("phase", [caffe.TRAIN, caffe.TEST])
def test_blobs_and_diffs_stay_readable(on_gpu, replays, phase):
    net, reference = (
        randomize(net_of(RESIDUAL, phase, dtype=kind)) for kind in (on_gpu.dtype, float)
    )
    for number in range(6):
        x = on_gpu.gaussian(3, 4, 12, 16)
        if number == 4:
            for each in net, reference:
                each.params["b_Scale"][0].data[...] *= -1
                each.forward(x=x, end="b_BatchNorm")
        with mode.running_on(CPU):
            expected = everything(reference, x)
        for pair in zip(everything(net, x), expected, strict=True):
            assert_close(*pair, 10 * tolerance_of(on_gpu.dtype))


def test_a_patched_layer_and_a_new_shape_end_a_run(on_gpu):
    net = net_of(
        inputs(x=(2, 3)) + layer("AbsVal", "a", "x") + layer("Exp", "y", "a"), dtype=on_gpu.dtype
    )
    for shape in (2, 3), (2, 3), (2, 3), (4, 1), (4, 1), (4, 1):
        net.blobs["x"].reshape(*shape)
        x = on_gpu.gaussian(*shape)
        on_gpu.assert_close(net.forward(x=x)["y"], np.exp(abs(x.astype(float))))
    net.layer_dict["a"].forward = lambda bottom, top: top[0].data.fill(0)
    assert (net.forward()["y"] == 1).all()


def test_a_frozen_convolution_takes_its_bias_residual_and_relu(on_gpu, driver):
    text = inputs(x=(2, 4, 5, 5)) + conv("a", "x", 4, 1) + conv("b", "x", 4, 3, "pad: 1")
    text += layer("Eltwise", "c", "a b") + in_place("c", "ReLU")
    text += conv("y", "c", 8, 3, "group: 4") + in_place("y", "PReLU")
    net, x = randomize(net_of(text, dtype=on_gpu.dtype)), on_gpu.gaussian(2, 4, 5, 5)
    with mode.running_on(CPU):
        expected = net.forward(x=x)["y"]
    frozen = net.freeze()
    frozen.forward(x=x)  # cuDNN's fused call is first tried on a known problem
    driver.counts.clear()
    on_gpu.assert_close(frozen.forward(x=x)["y"], expected)
    counts = driver.counts
    assert (counts["cudnn"], counts["cudnn with an epilogue"], counts["depthwise_forward"]) == (
        2,
        2,
        1,
    )
    assert not counts["map"]
    assert [(job.layer, job.algorithm) for job in frozen.describe()] == [
        ("a", "cudnn with epilogue"),
        ("b", "cudnn with epilogue"),
        ("y", "depthwise with epilogue"),
    ]


def test_stored_statistics_go_into_a_depthwise_convolution(on_gpu, driver):
    text = inputs(x=(2, 4, 5, 5)) + conv("y", "x", 8, 3, "group: 4")
    net = randomize(net_of(text + in_place("y", "BatchNorm", "Scale", "ReLU"), dtype=on_gpu.dtype))
    for x in on_gpu.gaussian(2, 2, 4, 5, 5):
        net.params["y_Scale"][0].data[...] *= -1.5
        with mode.running_on(CPU):
            expected = net.forward(x=x)["y"].copy()
        for _ in range(3):
            driver.counts.clear()
            on_gpu.assert_close(net.forward(x=x)["y"], expected)
    assert (driver.counts["depthwise_forward"], driver.counts["map"]) == (1, 1)


def test_both_passes_as_one_program_leave_every_blob_and_diff(on_gpu, replays):
    """There a ReLU's mask is computed again, and the gradient of a sum is not copied."""
    text = RESIDUAL + layer("Reduction", "loss", "y", "loss_weight: 1")
    net, reference = (
        randomize(net_of(text, caffe.TRAIN, dtype=kind)) for kind in (on_gpu.dtype, float)
    )

    def both_ways(each, x):
        each.clear_param_diffs()
        each.blobs["x"].data[...] = x
        each._graph.forward_backward()
        # A bias in front of a BatchNorm has no gradient but rounding errors.
        blobs = [*each.blobs.values(), *(own[0] for own in each.params.values())]
        blobs += [each.params[name][1] for name in ("b_Scale", "d_Scale")]
        return [array.copy() for blob in blobs for array in (blob.const_data, blob.const_diff)]

    for x in on_gpu.gaussian(5, 3, 4, 12, 16):
        with mode.running_on(CPU):
            expected = both_ways(reference, x)
        for pair in zip(both_ways(net, x), expected, strict=True):
            assert_close(*pair, 10 * tolerance_of(on_gpu.dtype))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_moments_of_values_far_from_zero(on_gpu, scale):
    text = (
        inputs(x=(5, 2, 50, 41))
        + layer("BatchNorm", "y", "x", "batch_norm_param { eps: 0 }")
        + in_place("y", "Scale")
    )
    x = (on_gpu.gaussian(5, 2, 50, 41) + 300) * on_gpu.dtype.type(scale)
    x[0, :, 0, 0] += 50 * scale
    net = net_of(text, caffe.TRAIN, dtype=on_gpu.dtype)
    net.forward(x=x)
    on_gpu.assert_close(net.params["y"][1].data, x.astype(float).var((0, 2, 3), ddof=1))


@pytest.mark.parametrize("seed", range(3))
def test_any_chain_of_maps_over_overlapping_views(on_gpu, seed):
    """Against NumPy, one map after another."""
    random, size = np.random.default_rng(seed), 2052
    values = on_gpu.gaussian(5, size + 4)
    tensors = [Tensor.holding(row, on_gpu.dtype) for row in values]
    views = slice(size), slice(size), slice(size), slice(1, size + 1), slice(size - 1, None, -1)
    program, expected = Program(), values.astype(float)
    for _ in range(8):
        a, b, out = random.permutation(5)[:3]
        first, second, third = (views[index] for index in random.integers(len(views), size=3))
        if random.random() < 0.4:
            a, first = out, third
        if random.random() < 0.3 and a != out:
            program.copy(tensors[out][third], tensors[a][first])
            expected[out][third] = expected[a][first]
            continue
        program.map(tensors[out][third], lambda a, b: a - b, tensors[a][first], tensors[b][second])
        expected[out][third] = expected[a][first] - expected[b][second]
    for tensor in tensors:
        tensor.memory.read(mode.active.backend.device)
    program.run(mode.active.backend)
    on_gpu.assert_close(np.array([tensor.to_numpy() for tensor in tensors]), expected)


@pytest.mark.parametrize("source_changes", [False, True])
def test_a_copy_that_is_overwritten_is_not_made(on_gpu, source_changes):
    values = on_gpu.gaussian(2, 6)
    source, copy = (Tensor.holding(row, on_gpu.dtype) for row in values)
    program = Program()
    program.copy(copy, source)
    program.map(
        source if source_changes else Tensor.empty((6,), on_gpu.dtype), lambda x: 2 * x, source
    )
    program.map(copy, lambda x: -x, copy)
    assert len(without_copies(program.ops)) == (3 if source_changes else 2)
    program.run(mode.active.backend)
    on_gpu.assert_close(copy.to_numpy(), -values[0])


def test_independent_maps_share_a_launch(on_gpu, driver):
    arrays = [on_gpu.gaussian(size) for size in (2, 7, 20001, 8192)]
    tensors = [Tensor.holding(array, on_gpu.dtype) for array in arrays]
    program = Program()
    for factor, tensor in enumerate(tensors):
        program.map(tensor, lambda x, factor: x * factor, tensor, factor)
    program.run(mode.active.backend)
    for factor, (tensor, array) in enumerate(zip(tensors, arrays, strict=True)):
        on_gpu.assert_close(tensor.to_numpy(), array * factor)
    assert (driver.counts["map_many"], driver.counts["map"], driver.counts["map_flat"]) == (1, 0, 0)


def test_the_counts_of_a_small_net(driver):
    """LeNet has two convolutions with a bias, two poolings, and two products with theirs."""
    done = python(ROOT / "benchmarks/gpu_counts.py", "lenet:64", "--json", "counts.json")
    assert done.returncode == 0, done.stderr
    with open("counts.json") as file:
        frozen = json.load(file)["lenet:64"]["frozen"]
    images = 784 + 4 * 11520 + 2 * 2880 + 4 * 3200 + 2 * 800 + 4 * 500 + 3 * 10
    assert (frozen["launches"], frozen["graphs"]) == (10, 1)
    assert frozen["gigabytes"] == pytest.approx(4e-9 * (64 * images + 431080), abs=1e-3)
