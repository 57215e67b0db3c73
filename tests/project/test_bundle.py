"""A program that PyInstaller has frozen runs as it does unfrozen."""

import os
import subprocess

import pytest

from tests.helpers import python, written

APP = '''
import numpy as np
import pycaffe_lite as caffe
net = caffe.dnn.readNetFromCaffe(b"""input: "x" input_shape { dim: [1, 1, 3, 3] }
layer { name: "c" type: "Convolution" bottom: "x" top: "c"
        convolution_param { num_output: 1 kernel_size: 3 weight_filler { value: 1 } } }
layer { name: "p" type: "Permute" bottom: "c" top: "p" }""")
net.setInput(np.ones((1, 1, 3, 3)))
print(round(net.forward().item()), len(caffe.layer_type_list()) > 100)
'''


def test_a_plain_pyinstaller_run():
    pytest.importorskip("PyInstaller", reason="it takes a minute, so only .ci/run installs that")
    done = python("-m", "PyInstaller", written("app.py", APP), timeout=900)
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output([os.path.join("dist", "app", "app")]).split() == [b"9", b"True"]
