import numpy as np
import pytest
from threadpoolctl import threadpool_info

import pycaffe_lite as caffe
from tests.helpers import conv, dense, inputs, net_of, python, randomize, written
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
