import os
import platform
import subprocess

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import pycaffe_lite as caffe
from tests.helpers import ROOT, conv, dense, inputs, layer, net_of, python, randomize, written
from tests.systems import needs_fork, needs_linux, needs_sources
from tests.threads import TIMEOUT, in_thread

NET = "force_backward: true " + inputs(x=(4, 16, 24, 24)) + conv("c", "x", 32) + dense("y", "c", 10)
X = np.random.default_rng(0).normal(size=(4, 16, 24, 24))


def bits(net):
    net.clear_param_diffs()
    y = net.forward(x=X)["y"].copy()
    return y.tobytes(), net.backward(y=y)["x"].tobytes(), net.params["c"][0].diff.tobytes()


def test_threads_on_separate_nets_get_the_same_bits(on_cpu):
    nets = [randomize(net_of(NET, dtype=on_cpu.dtype)) for _ in range(4)]
    expected, settings = bits(nets[0]), threadpool_info()
    runs = [in_thread(lambda net: {bits(net) for _ in range(5)}, net) for net in nets]
    assert [run.result(TIMEOUT) for run in runs] == [{expected}] * 4
    assert threadpool_info() == settings


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@needs_fork
def test_a_forked_child_runs(dtype):
    script = f"""
import os, signal, threading, numpy as np, pycaffe_lite as caffe
path = {written("net.prototxt", NET)!r}
net, busy = (caffe.Net(path, caffe.TEST, dtype={dtype!r}) for _ in range(2))
x = np.ones(net.blobs["x"].shape)
expected = net.forward(x=x)["y"].copy()
worker = threading.Thread(target=lambda: [busy.forward() for _ in range(50)])
worker.start()
for _ in range(5):
    if not (child := os.fork()):
        signal.alarm({TIMEOUT})  # a child that hangs dies, which ends the wait for it
        os._exit(int(not np.array_equal(net.forward(x=x)["y"], expected)))
    assert os.waitpid(child, 0)[1] == 0
"""
    assert python("-W", "ignore", "-c", script).returncode == 0


def test_there_is_one_thread_at_least():
    with pytest.raises(caffe.CaffeError):
        caffe.set_num_threads(0)


def test_denormals_are_flushed_by_every_thread_and_only_during_the_pass():
    tiny = np.float32(1e-40)
    net = net_of(inputs(x=(4, 16, 64, 64)) + conv("y", "x", 32, 1, "bias_term: false"))
    net.params["y"][0].data[...] = tiny
    x = np.ones(net.blobs["x"].shape)
    assert not net.forward(x=x)["y"].any()
    assert not net.freeze().forward(x=x)["y"].any()
    assert float(tiny * np.float32(2)) > 1e-40


def test_the_logarithm_of_a_denormal_probability_is_finite():
    text = inputs(x=(20, 2)) + layer("Softmax", "p", "x") + layer("Log", "y", "p")
    net, x = net_of(text), np.tile([0, -95], (20, 1))
    for y in net.forward(x=x)["y"], net.freeze().forward(x=x)["y"]:
        np.testing.assert_allclose(y, x, atol=1e-3)


@needs_linux
@needs_sources
@pytest.mark.skipif("UNDER_QEMU" in os.environ, reason="its compiler is the host's")
def test_the_pool_under_thread_sanitizer():
    sources = ROOT / "tests/kernels/pool_race.c", ROOT / "pyx/runtime/pool.c"
    flags = "-O1", "-g", "-pthread", "-fsanitize=thread", f"-I{ROOT / 'pyx'}", "-o", "race"
    built = subprocess.run(["cc", *sources, *flags], capture_output=True, text=True, check=False)
    if "tsan" in built.stderr:
        pytest.skip("this compiler has no ThreadSanitizer")
    assert built.returncode == 0, built.stderr
    # Older sanitizers cannot start where addresses are widely randomised.
    command = "setarch", platform.machine(), "-R", "./race"
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    if "personality" in done.stderr:
        pytest.skip("this container does not let a process fix its addresses")
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")
