import gzip
import os
import re
import shutil
from pathlib import Path

import numpy as np

from tests.helpers import ROOT, python

EXAMPLES = ROOT / "examples"


def test_a_cython_layer_builds_outside_the_package():
    """Under Wine and qemu, which have no compiler, .ci/cross-example has built it already."""
    shutil.copytree(EXAMPLES / "cython_layer", ".", dirs_exist_ok=True)
    if not any(Path().glob("same_convolution.cross.*")):
        flags = os.environ | {"CFLAGS": "-O0 -g0"}
        built = python("setup.py", "build_ext", "--inplace", env=flags)
        assert built.returncode == 0, built.stderr
    for module in Path().glob("same_convolution.cross.*"):
        module.rename(f"same_convolution{module.suffix}")
    script = """
import numpy as np, scipy.signal, same_convolution
from pycaffe_lite.testing import Harness
for dtype in np.float32, np.float64:
    with Harness(dtype) as typed:
        layer = typed.layer("SameConvolution", same_param={"num_output": 2})
        x = typed.gaussian(2, 3, 4, 5)
        typed.check_gradient(layer, [x])
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]).astype(float)
        filters = layer.blobs[0].data.reshape(-1, 1, 3, 3, 3)
        maps = [scipy.signal.correlate(padded, w, "valid", "direct") for w in filters]
        typed.check_forward(layer, [x], [np.hstack(maps)])
"""
    checked = python("-c", script)
    assert checked.returncode == 0, checked.stderr


def test_the_demo_beats_bicubic():
    bicubic, net = map(
        float, re.findall(r"PSNR (\S+)", python(EXAMPLES / "upscale/demo.py").stdout)
    )
    assert net > bicubic + 1
    assert Path("build/demo.png").exists()
    assert (EXAMPLES / "upscale/upscale.caffemodel").stat().st_size < 200_000


def test_lenet_learns():
    labels = np.arange(200, dtype=np.uint8) % 10
    images = (
        np.repeat(255 * (np.arange(28) // 2 == labels[:, None]), 28)
        .reshape(200, 28, 28)
        .astype(np.uint8)
    )
    for prefix in "train", "t10k":
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    settings = (EXAMPLES / "lenet/solver.prototxt").read_text()
    Path("solver.prototxt").write_text(
        re.sub(r"(max_iter|test_interval): \d+", r"\1: 40", settings).replace(
            "test_iter: 100", "test_iter: 1"
        )
    )
    log = python(EXAMPLES / "lenet/train.py", ".", "--work", ".").stderr
    assert re.findall(r"accuracy = (\S+)", log)[-1] == "1"
