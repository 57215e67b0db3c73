"""Workers that are forked before a net's first pass share its weights, packed ones too."""

import sys

import pytest

from tests.helpers import conv, inputs, layer, net_of, python, randomize

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

CHANNELS = 1536
NET = (
    inputs(x=(2, CHANNELS, 6, 6))
    + conv("a", "x", CHANNELS, 1)
    + layer("BatchNorm", "norm", "a", tops="a")
    + conv("b", "a", CHANNELS, 1)
    + conv("y", "b", CHANNELS, 1)
)
LOADERS = {
    "dnn": """
net = caffe.dnn.readNetFromCaffe("net.prototxt", "w")
run = lambda: (net.setInput(x), net.forward())[1]
""",
    "frozen": """
net = caffe.Net("net.prototxt", caffe.TEST, weights="w").freeze()
run = lambda: net.forward(x=x)["y"]
""",
}
SCRIPT = """
import os, numpy as np, pycaffe_lite as caffe
x = np.ones((1, {channels}, 6, 6), np.float32)

def own_bytes():
    lines = open("/proc/self/smaps_rollup").read().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))

{load}
if not (child := os.fork()):
    np.save("y", run())
    print(own_bytes(), flush=True)
    os._exit(0)
os.waitpid(child, 0)
{load}
assert np.array_equal(run(), np.load("y.npy"))
"""


@pytest.mark.parametrize("door", LOADERS)
def test_a_worker_packs_nothing_and_gives_the_same_bits(door):
    randomize(net_of(NET)).save("w")
    done = python("-W", "ignore", "-c", SCRIPT.format(channels=CHANNELS, load=LOADERS[door]))
    assert done.returncode == 0, done.stderr
    weight_bytes = 3 * CHANNELS**2 * 4
    assert int(done.stdout) < weight_bytes / 2


def test_a_fork_decides_nothing_for_a_net_that_cannot_run_yet():
    script = """
import os, numpy as np
from pycaffe_lite import dnn
net = dnn.readNetFromCaffe(b'input: "x" input_shape { dim: 1 dim: 2 }'
                           b'layer { name: "y" type: "ReLU" bottom: "x" top: "y" }')
broken = dnn.readNetFromCaffe(b'input: "x" layer { name: "y" type: "Odd" bottom: "x" top: "y" }')
os.waitpid(os.fork() or os._exit(0), 0)

class Negative:
    def __init__(self, params, blobs): pass
    def getMemoryShapes(self, inputs): return inputs
    def forward(self, inputs): return [-inputs[0]]

dnn.registerLayer("ReLU", Negative)
net.setInput(np.array([[1, -2]], np.float32))
print(net.forward().tolist())
"""
    done = python("-W", "ignore", "-c", script)
    assert (done.stdout, done.stderr) == ("[[-1.0, 2.0]]\n", "")
