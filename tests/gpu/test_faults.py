"""Broken cards and crowded machines. Each has its own process, with the emulator as its driver."""

import os

import pytest

from pycaffe_lite.backend.cuda import compiler
from tests.helpers import ROOT, python

pytestmark = pytest.mark.usefixtures("driver")

PRELUDE = """
import ctypes, sys
import numpy as np
from tests import emulator
from tests.emulator import cudnn
from tests.emulator.exports import put
from tests.helpers import conv, inputs, net_of
driver = emulator.install()
import pycaffe_lite as caffe
from pycaffe_lite.cli import gpu_check

def replace(library, name, function):
    library.export(name, type(getattr(library.exports, name)), function)

def compare(*names):
    # Without asking which route was taken.
    caffe.set_mode_gpu()
    for name in names:
        gpu_check.CHECKS[name][0]()

def run():
    caffe.set_mode_gpu()
    net_of(inputs(x=(1, 2, 5, 5)) + conv("y", "x", 2)).forward()
"""


def after(script):
    return python("-c", PRELUDE + script, env=os.environ | {"PYTHONPATH": str(ROOT)})


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("driver.cudnn.declines_to_run = True", "cuDNN Convolution"),
        ("replace(driver.cudnn, 'cudnnCreate', lambda _: 1001)", "cuDNN Convolution"),
        (
            "replace(driver.cudnn, 'cudnnConvolutionBackwardData', lambda *_: 0)",
            "cuDNN Deconvolution",
        ),
        (
            "replace(driver.cudnn, 'cudnnConvolutionForward', lambda *_: 3000)",
            "cuDNN Deconvolution",
        ),
        (
            "replace(driver.cudnn, 'cudnnConvolutionBiasActivationForward', lambda *_: 3000)",
            "cuDNN bias and ReLU",
        ),
        ("replace(driver.cublas, 'cublasDgemm_v2', lambda *_: 0)", "cuBLAS"),
        ("replace(driver, 'cuLaunchKernel', lambda *_: 0)", "Our kernels"),
        ("replace(driver, 'cuGraphLaunch', lambda *_: 0)", "Graph replay"),
        ("replace(driver, 'cuStreamWaitEvent', lambda *_: 0)", "Device views"),
    ],
)
def test_the_check_sees_a_planted_fault(fault, check):
    only = f"gpu_check.CHECKS = {{{check!r}: gpu_check.CHECKS[{check!r}]}}"
    done = after(
        f"{fault}; {only}; sys.exit(caffe.cli.main(['device_query', '-gpu', '0', '--check']))",
    )
    assert (done.returncode, done.stdout.count("FAILED")) == (1, 1), done.stdout + done.stderr


def test_a_cudnn_that_cannot_start_warns_once():
    script = "replace(driver.cudnn, 'cudnnCreate', lambda _: 1001)\n"
    done = after(script + "run(); caffe.set_gpu_graphs(True); run(); print(driver.counts['gemm'])")
    assert (done.stdout, done.stderr.count("cuDNN cannot run")) == ("2\n", 1), done.stderr


def test_a_card_that_is_too_old_for_its_cudnn():
    script = """
from pycaffe_lite.backend.cuda import compiler
emulator.driver.ATTRIBUTES.update({75: 7, 76: 0})
compiler.architecture = lambda capability: 90
replace(driver.cudnn, "cudnnGetVersion", lambda: 91100)
run()
print(driver.counts["cudnn"], driver.counts["gemm"])
"""
    done = after(script)
    assert (done.stdout, done.stderr.count("nvidia-cudnn-cu12<9.11")) == ("0 1\n", 1), done.stderr


@pytest.mark.parametrize(
    ("function", "status"),
    [("cudnnConvolutionBackwardFilter", 5003), ("cudnnGetConvolutionForwardAlgorithm_v7", 1008)],
)
def test_a_cudnn_that_fails_after_its_start_warns_once(function, status):
    fault = f"replace(driver.cudnn, {function!r}, lambda *_: {status})"
    done = after(f"{fault}; compare('cuDNN Convolution')")
    assert (done.returncode, done.stderr.count("cuDNN cannot run")) == (0, 1), done.stderr


FUSED_FAULTS = {
    "is refused": "replace(driver.cudnn, 'cudnnConvolutionBiasActivationForward', lambda *_: 5000)",
    "loses a NaN": "cudnn.rectified = lambda y: np.fmax(y, 0)",
    "drops the residual": "cudnn.added_up = lambda addends: addends[0][1]",
    "reads its output": "cudnn.added_up = lambda addends: sum(a * x for a, x in addends)",
    "spills into a letterbox": "cudnn.rectified = lambda y: np.maximum(y + 1e-6 * y[0].max(), 0)",
}


@pytest.mark.parametrize("fault", FUSED_FAULTS)
def test_separate_operations_run_if_the_fused_call(fault):
    names = "cuDNN residual", "cuDNN own residual", "cuDNN NaN", "cuDNN letterbox"
    done = after(f"{FUSED_FAULTS[fault]}; compare(*{names})")
    assert done.returncode == 0, done.stderr
    assert ("miscomputes" in done.stderr) == (fault != "is refused")


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("loses a NaN", "cuDNN NaN"),
        ("drops the residual", "cuDNN residual"),
        ("spills into a letterbox", "cuDNN letterbox"),
    ],
)
def test_the_check_sees_what_the_probe_has_missed(fault, check):
    blind = "from pycaffe_lite.backend.cuda.probe import Probe; Probe.is_right = lambda _: True"
    done = after(f"{blind}; {FUSED_FAULTS[fault]}; compare({check!r})")
    assert "output is wrong" in done.stderr


def test_gpu_0_is_left_alone():
    script = """
def retain(at, number):
    return driver.cuDevicePrimaryCtxRetain(at, number) if number else print("touched")
replace(driver, "cuDevicePrimaryCtxRetain", retain)
assert caffe.gpu_available()
caffe.set_mode_gpu()
caffe.set_device(1)
run()
"""
    done = after(script)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(("version", "complaint"), [(11080, "driver 525"), (12040, "[cuda12]")])
def test_an_older_driver(version, complaint):
    answer = f"lambda at: put(at, {version}, ctypes.c_int)"
    done = after(
        f"replace(driver, 'cuDriverGetVersion', {answer}); run()",
    )
    if version // 1000 >= compiler.version()[0]:
        assert done.returncode == 0, done.stderr
    else:
        assert complaint in done.stderr
