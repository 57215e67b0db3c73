"""Faults planted on purpose, to show that the emulator catches them."""

import ctypes

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.tensor import Tensor

FLOAT = np.dtype(np.float32)


def launch(body, pointer=None):
    gpu, tensor = mode.gpu_backend().device, Tensor.holding(np.arange(64), FLOAT)
    tensor.memory.modify(gpu)
    source = kernels.assemble(
        FLOAT, [], f"KERNEL planted(T *x) {{ const int i = threadIdx.x; {body} }}"
    )
    with gpu:
        kernels.Launch(
            gpu, kernels.Kernel("planted", source, "P"), [pointer or gpu.address_of(tensor)], 1, 64
        )()
    tensor.memory.read(None)
    return tensor.host_view()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("x[i + 1] = 0;", "not its own"),
        ("x[i] = x[i + 1];", "not its own"),
        ("x[i - 1] = 0;", "before an allocation"),
        ("if (i < 9) __syncthreads();", "barrier"),
    ],
)
def test_a_faulty_kernel(driver, body, complaint):
    with pytest.raises(caffe.CaffeError, match=complaint):
        launch(body)
    assert driver.recover()
    assert launch("x[i] += 1;").tolist() == list(range(1, 65))


def test_a_host_pointer(driver):
    host = np.zeros(64, FLOAT)
    with pytest.raises(caffe.CaffeError, match="not device memory"):
        launch("x[i] = 1;", host.ctypes.data)


def test_a_missing_barrier(driver):
    body = "__shared__ T s[64]; s[i] = x[i] + {}; {} x[i] = s[63 - i];"
    assert launch(body.format(1, "__syncthreads();")).tolist() == list(range(64, 0, -1))
    assert launch(body.format(2, "")).tolist() != list(range(65, 1, -1))


def test_a_missed_upload_gives_nan(driver, on_gpu, monkeypatch):
    read = Memory.read
    monkeypatch.setattr(
        Memory, "read", lambda memory, place: read(memory, place) if place is None else None
    )
    assert np.isnan(on_gpu.forward(on_gpu.layer("TanH"), [np.ones(4)])).all()


def test_a_missed_wait_gives_stale_data(driver, on_gpu, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(mode.gpu_backend().device, "synchronize", lambda: None)
        layer = on_gpu.layer("TanH")
        bottom, top = on_gpu.set_up(layer, [np.ones(4)])
        layer.forward(bottom, top)
        stale = top[0].data
        assert not stale.any()
    mode.synchronize()
    on_gpu.assert_close(stale, np.tanh(np.ones(4)))


def test_the_host_cannot_read_device_memory(driver, tmp_path):
    view = caffe.Blob(4).gpu_data
    with (
        (tmp_path / "probe").open("wb", buffering=0) as file,
        pytest.raises(OSError, match="Bad address"),
    ):
        file.write((ctypes.c_char * 16).from_address(view.__cuda_array_interface__["data"][0]))
