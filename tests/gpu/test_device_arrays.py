"""Arrays that other libraries hold on the card, and copies through pinned memory."""

import ctypes
import gc
import types
import weakref

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import dlpack, mode
from pycaffe_lite.backend.cuda import transfers
from pycaffe_lite.backend.cuda.driver import LEGACY_STREAM, call
from tests.conftest import HAS_REAL_GPU
from tests.helpers import inputs, layer, net_of

SQUARE = inputs(x=(2, 3)) + layer("Power", "y", "x", "power_param { power: 2 }")


def by_interface(view, **changes):
    interface = view.__cuda_array_interface__ | {"stream": None} | changes
    return types.SimpleNamespace(__cuda_array_interface__=interface, owner=view)


def fill_on_the_default_stream(view, value):
    word = int(np.float32(value).view(np.uint32))
    with mode.gpu_backend().device:
        call("cuMemsetD32Async", view.__cuda_array_interface__["data"][0], word, 6, LEGACY_STREAM)


@pytest.mark.parametrize("wrap", [by_interface, lambda view: view], ids=["interface", "dlpack"])
def test_a_frozen_net_takes_and_gives_them(on_gpu, wrap):
    frozen, x = net_of(SQUARE, dtype=on_gpu.dtype).freeze(), on_gpu.gaussian(4, 3)
    given = wrap(on_gpu.blob(x).gpu_data)
    on_gpu.assert_close(frozen.forward(x=given)["y"], x * x)
    first = frozen.forward_gpu(x=given)["y"]
    second = frozen.forward_gpu(x=wrap(first))["y"]
    on_gpu.assert_close(frozen.forward_gpu(x=x + 1)["y"].to_numpy(), (x + 1) ** 2)
    on_gpu.assert_close(first.to_numpy(), x * x)
    on_gpu.assert_close(second.to_numpy(), x**4)


def test_nothing_passes_through_the_host(on_gpu, driver):
    frozen, given = (
        net_of(SQUARE, dtype=on_gpu.dtype).freeze(),
        on_gpu.blob(np.ones((2, 3))).gpu_data,
    )
    frozen.forward_gpu(x=given)
    driver.counts.clear()
    frozen.forward_gpu(x=given)
    assert not driver.counts["upload"] + driver.counts["download"]


def test_strides_and_host_layers(on_gpu):
    @caffe.register_layer("Negate")
    class Negate(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = -bottom[0].data

    frozen = net_of(SQUARE + layer("Negate", "z", "y"), dtype=on_gpu.dtype).freeze()
    x, item = on_gpu.gaussian(3, 2), on_gpu.dtype.itemsize
    turned = by_interface(on_gpu.blob(x).gpu_data, shape=(2, 3), strides=(item, 2 * item))
    on_gpu.assert_close(frozen.forward_gpu(x=turned)["z"].to_numpy(), -(x.T**2))
    on_gpu.assert_close(frozen.forward(x=x.T)["z"], -(x.T**2))


def test_what_cannot_be_taken_is_named(on_gpu):
    frozen, view = (
        net_of(SQUARE, dtype=on_gpu.dtype).freeze(),
        on_gpu.blob(np.ones((2, 3))).gpu_data,
    )
    with pytest.raises(caffe.CaffeError, match=f"'x'.*must hold {on_gpu.dtype}"):
        frozen.forward(x=by_interface(view, typestr="<i4"))
    caffe.set_mode_cpu()
    with pytest.raises(caffe.CaffeError, match="set_mode_gpu"):
        frozen.forward(x=view)


def test_our_work_takes_turns_with_the_default_stream(driver):
    with caffe.testing.Harness(np.float32, "gpu"):
        net = net_of(SQUARE)
        x, y, copy = net.blobs["x"].gpu_data, net.blobs["y"].gpu_data, caffe.Blob(2, 3).gpu_data
        for value in 2, 3, 4:
            fill_on_the_default_stream(x, value)
            net._graph.forward()
            with mode.gpu_backend().device:
                addresses = (each.__cuda_array_interface__["data"][0] for each in (copy, y))
                call("cuMemcpyDtoDAsync", *addresses, 24, LEGACY_STREAM)
                call("cuStreamSynchronize", LEGACY_STREAM)
            assert (copy.to_numpy() == value**2).all()


def test_a_capsule_keeps_its_array_and_has_dlpacks_layout(on_gpu):
    view = on_gpu.blob(np.ones((2, 3))).gpu_data
    address, capsule, remains = (
        view.__cuda_array_interface__["data"][0],
        view.__dlpack__(),
        weakref.ref(view),
    )
    del view
    words = (ctypes.c_int32 * 6).from_address(ctypes.addressof(dlpack.tensor_in(capsule)))
    kind = 2 | 8 * on_gpu.dtype.itemsize << 8 | 1 << 16
    assert (dlpack.tensor_in(capsule).data, *words[2:], bool(remains())) == (
        address,
        2,
        0,
        2,
        kind,
        True,
    )
    del capsule, words
    gc.collect()
    assert remains() is None


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_with_a_real_library(library):
    module = pytest.importorskip(library) if HAS_REAL_GPU else pytest.skip("it needs a card")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    given = module.as_tensor(x, device="cuda") if library == "torch" else module.asarray(x)
    with caffe.testing.Harness(np.float32, "gpu"):
        found = module.from_dlpack(net_of(SQUARE).freeze().forward_gpu(x=given)["y"])
    assert found.tolist() == (x * x).tolist()


def test_large_copies_go_through_pinned_memory_in_pieces(on_gpu, driver, monkeypatch):
    gpu = mode.gpu_backend().device
    monkeypatch.setattr(transfers, "SLOT_BYTES", 5000)
    with gpu:
        monkeypatch.setattr(gpu, "transfers", transfers.Transfers(gpu.stream, gpu.allocate))
    net = net_of(inputs(x=(20001,)) + layer("AbsVal", "y", "x"), dtype=on_gpu.dtype)
    for x in on_gpu.gaussian(2, 20001):
        assert np.array_equal(net.forward(x=x)["y"], abs(x))
    assert driver.counts["pinned upload"] == driver.counts["upload"] > 2 * transfers.SLOTS


def test_the_next_batch_is_sent_while_the_last_is_in_use(on_gpu, driver, monkeypatch):
    gpu = mode.gpu_backend().device
    with gpu:
        monkeypatch.setattr(gpu, "transfers", transfers.Transfers(gpu.stream, gpu.allocate))
    net = net_of(inputs(x=(20000,)) + layer("AbsVal", "y", "x"), dtype=on_gpu.dtype)
    net.blobs["y"].data.fill(0)
    driver.counts.clear()
    for value in 1, 2, 3:
        net.blobs["x"]._load(np.full(20000, value))
        net._graph.forward()
    assert (driver.counts["pinned upload"], driver.counts["wait"]) == (3, 0)
    assert (net.blobs["y"].data == 3).all()
