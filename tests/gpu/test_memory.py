import collections

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cuda import transfers
from pycaffe_lite.backend.cuda.device import Buffer
from tests.helpers import conv, dense, inputs, layer, net_of
from tests.threads import TIMEOUT, in_thread

NET = (
    inputs(x=(4, 2, 6, 6), label=(4,))
    + conv("c", "x", 3)
    + layer("BatchNorm", "bn", "c", tops="c")
    + layer("Dropout", "drop", "c", tops="c")
    + layer("Pooling", "p", "c", "pooling_param { kernel_size: 2 }")
    + dense("f", "p", 3)
    + layer("SoftmaxWithLoss", "loss", "f label")
    + layer("Accuracy", "hits", "f label")
)


@pytest.fixture
def copies(monkeypatch):
    counts = collections.Counter()
    for name in "upload", "download":

        def counted(buffer, array, name=name, original=getattr(Buffer, name)):  # noqa: B008
            counts[name] += 1
            original(buffer, array)

        monkeypatch.setattr(Buffer, name, counted)
    return counts


def test_a_blob_is_copied_only_after_the_other_side_was_written(on_gpu, copies):
    blob = caffe.Blob(5, dtype=on_gpu.dtype)
    script = [
        ("const_gpu_data", 0, 0), ("const_data", 0, 1), ("const_gpu_data", 0, 1), ("data", 0, 1),
        ("data", 0, 1), ("const_gpu_data", 1, 1), ("const_data", 1, 1), ("gpu_data", 1, 1),
        ("gpu_data", 1, 1), ("const_data", 1, 2), ("const_data", 1, 2),
        ("gpu_data", 1, 2), ("data", 1, 3),
    ]  # fmt: skip
    for view, *expected in script:
        getattr(blob, view)
        assert [copies["upload"], copies["download"]] == expected, view
    assert not blob.data.any()


def test_sums_and_scaling_run_where_the_data_is(on_gpu, copies):
    blob = on_gpu.blob(np.ones(5000))
    assert (blob.asum_data(), sum(copies.values())) == (5000, 0)
    assert blob.gpu_data.shape == (5000,)
    blob.scale_data(-2)
    assert copies == {"upload": 1}
    assert blob.sumsq_data() == 20000
    assert blob._data.current != (None,)
    assert (blob.const_data == -2).all()


def test_a_pass_makes_no_round_trip(on_gpu, copies):
    net = net_of(NET, caffe.TRAIN, dtype=on_gpu.dtype)
    for _ in range(3):  # the second binds the layers together
        copies.clear()
        net._graph.forward()
        net._graph.backward()
        net.clear_param_diffs()
    assert not copies


def test_the_array_interface(on_gpu):
    blob = on_gpu.blob(np.ones((2, 3)))
    writable, fixed = (
        blob.gpu_data.__cuda_array_interface__,
        blob.const_gpu_data.__cuda_array_interface__,
    )
    assert (writable["shape"], writable["typestr"]) == ((2, 3), on_gpu.dtype.str)
    assert (writable["data"][1], fixed["data"][1]) == (False, True)
    assert (
        writable["data"][0] == fixed["data"][0] != blob.gpu_diff.__cuda_array_interface__["data"][0]
    )


def test_running_out_of_memory_leaves_the_net_usable(on_gpu, driver, monkeypatch):
    net = net_of(inputs(x=(1, 2, 6, 6)) + conv("y", "x", 3), dtype=on_gpu.dtype)
    x = on_gpu.gaussian(1, 2, 6, 6)
    expected = net.forward(x=x)["y"].copy()
    monkeypatch.setattr(driver.memory, "capacity", 0)
    net.blobs["x"].reshape(50, 2, 6, 6)
    with pytest.raises(MemoryError, match=r"layer 'y'.*out of memory"):
        net.forward()
    monkeypatch.undo()
    net.blobs["x"].reshape(1, 2, 6, 6)
    on_gpu.assert_close(net.forward(x=x)["y"], expected)


@pytest.mark.parametrize("has_pinned_memory", [True, False])
def test_a_full_card_is_still_read_and_written(on_gpu, driver, monkeypatch, has_pinned_memory):
    values = on_gpu.gaussian(256, 256)
    blob = on_gpu.blob(values)
    assert blob.gpu_data.shape == values.shape
    gpu = mode.gpu_backend().device
    with gpu:
        monkeypatch.setattr(gpu, "transfers", transfers.Transfers(gpu.stream, gpu.allocate))
    monkeypatch.setattr(driver.memory, "capacity", 0)
    if not has_pinned_memory:
        monkeypatch.setattr(transfers, "_Slot", lambda: gpu.allocate(1))
    blob.scale_data(2)
    np.testing.assert_array_equal(blob.data, 2 * values)
    blob.data[...] = -values
    np.testing.assert_array_equal(blob.gpu_data.to_numpy(), -values)


def test_a_net_follows_the_device_and_the_thread(on_gpu, driver):
    net = net_of(inputs(x=(1, 2, 6, 6)) + conv("y", "x", 3), dtype=on_gpu.dtype)
    expected = net.forward(x=on_gpu.gaussian(1, 2, 6, 6))["y"].copy()

    def on_device(number):
        caffe.set_device(number)
        caffe.set_mode_gpu()
        return net.forward()["y"]

    on_gpu.assert_close(in_thread(on_device, 1).result(TIMEOUT), expected)
    with pytest.raises(caffe.CaffeError, match="no GPU 7"):
        in_thread(on_device, 7).result(TIMEOUT)
    caffe.set_mode_cpu()
    on_gpu.assert_close(net.forward()["y"], expected)


def test_a_dropped_net_frees_its_memory(on_gpu, driver):
    import gc

    used = []
    for _ in range(2):
        net_of(NET, caffe.TRAIN, dtype=on_gpu.dtype).forward()
        gc.collect()
        used.append(driver.memory.used)
    assert used[0] == used[1]
