"""How cuBLAS and cuDNN are chosen and set up."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cuda import convolution, libraries
from pycaffe_lite.cli import gpu_check, main
from tests import references
from tests.emulator import cudnn
from tests.helpers import FILLED


def check(typed, shape=(3, 2, 5, 5), **settings):
    layer = typed.layer("Convolution", num_output=3, kernel_size=2, **FILLED, **settings)
    typed.check_forward(layer, [typed.gaussian(*shape)], references.convolve)
    return layer


@pytest.mark.parametrize(
    ("engine", "axes", "uses_cudnn"),
    [
        ("DEFAULT", 1, True),
        ("DEFAULT", 3, True),
        ("CUDNN", 2, True),
        ("CAFFE", 2, False),
        ("CUDNN", 4, False),
    ],
)
def test_the_engine(on_gpu, driver, engine, axes, uses_cudnn):
    check(on_gpu, (2, 2, *[3] * axes), engine=engine)
    assert (bool(driver.counts["cudnn"]), bool(driver.counts["gemm"])) == (
        uses_cudnn,
        not uses_cudnn,
    )


def test_a_file_that_asks_for_cudnn_runs_without_it(on_gpu, monkeypatch):
    monkeypatch.setitem(vars(mode.gpu_backend()), "cudnn", None)
    check(on_gpu, engine="CUDNN")


def test_cudnn_may_decline_at_the_last_moment(on_gpu, driver, monkeypatch):
    monkeypatch.setattr(driver.cudnn, "declines_to_run", True)
    check(on_gpu)
    assert driver.counts["gemm"]


def test_a_batch_that_outgrows_the_column_buffer(on_gpu, monkeypatch):
    monkeypatch.setattr(convolution, "COLUMN_BYTES", 2 * 8 * 16 * on_gpu.dtype.itemsize)
    on_gpu.check_gradient(check(on_gpu, engine="CAFFE"), [on_gpu.gaussian(3, 2, 5, 5)])


def test_fast_math_is_off_until_asked_for(driver):
    with caffe.testing.Harness(np.float32, "gpu") as typed:
        try:
            typed.check_gradient(check(typed), [typed.gaussian(3, 2, 5, 5)])
            assert not driver.counts["cudnn with atomics"]
            caffe.set_gpu_math(deterministic=False)
            typed.check_gradient(check(typed), [typed.gaussian(3, 2, 5, 5)])
            assert driver.counts["cudnn with atomics"]
            caffe.set_gpu_math(tf32=True)
            for engine in "CAFFE", "CUDNN":
                with pytest.raises(AssertionError, match="Not equal to tolerance"):
                    check(typed, engine=engine)
        finally:
            caffe.set_gpu_math()


@pytest.mark.skipif(not caffe.gpu_available(), reason="there is no GPU, and no emulator")
def test_device_query(capsys):
    status, said = main(["device_query", "-gpu", "0", "--check"]), capsys.readouterr().out
    assert status == 0, said
    assert mode.gpu_backend().device.name in said
    assert said.count("passed") == len(gpu_check.CHECKS) or not libraries.find_cudnn()


@pytest.mark.parametrize("algorithm", [4, 5, 6, 7])
def test_winograd_and_ffts_are_passed_over(on_gpu, driver, monkeypatch, algorithm):
    """In every direction, these numbers are of such algorithms."""
    monkeypatch.setattr(cudnn, "WORKSPACES", {algorithm: 64, 1: 6000})
    monkeypatch.setattr(cudnn, "UNSUPPORTED", None)
    layer = on_gpu.layer("Convolution", num_output=5, kernel_size=3, **FILLED)
    on_gpu.check_gradient(layer, [on_gpu.gaussian(1, 3, 5, algorithm)])
    assert driver.counts["algorithm 1"]
    assert not driver.counts[f"algorithm {algorithm}"]
