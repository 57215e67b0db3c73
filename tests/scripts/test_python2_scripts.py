import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from tests.helpers import (
    assert_close,
    command,
    conv,
    dense,
    inputs,
    layer,
    python,
    randomize,
    written,
)

RECORDED = Path(__file__).with_name("python2") / "recorded"
"""Each .txt is what Python 2.7.18 printed for its script on Linux, with NumPy 1.16.6, SciPy 1.2.3,
pandas 0.24.2, Pillow 6.2.2, scikit-image 0.14.5, h5py 2.10 and lmdb 1.0."""
TRUNK = inputs(data=(1, 3, 5, 5)) + conv("conv", "data", 2)


@pytest.fixture(autouse=True)
def scripts(in_scratch_folder):
    shutil.copytree(Path(__file__).with_name("python2"), ".", dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in Path().rglob("*.py")}
    yield
    assert before == {path: path.read_bytes() for path in before}
    assert not list(Path().rglob("*.pyc"))


@pytest.fixture
def net():
    text = TRUNK + dense("fc", "conv", 3) + layer("Softmax", "prob", "fc")
    net = randomize(caffe.Net(written("deploy.prototxt", text), caffe.TEST))
    net.save("net.caffemodel")
    return net


def run(*words, succeeds=True, **variables):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    done = python("-m", "pycaffe_lite", "exec", *words, env=environment, encoding="utf-8")
    assert (done.returncode == 0) == succeeds, done.stderr
    return done


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.py")))
def test_it_prints_what_python2_printed(name):
    if name == "tables":
        pytest.importorskip("pandas")
    if name == "scikit_image":
        pytest.importorskip("skimage")
    if name == "promotion":
        pytest.importorskip("numpy", "2", reason="NumPy 1 promotes in the old way by itself")
    printed = run("--python2", f"recorded/{name}.py").stdout
    assert printed.splitlines() == (RECORDED / f"{name}.txt").read_text("utf-8").splitlines()


def test_a_classifier(net):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    Image.fromarray(pixels).save("cat.png")
    mean = caffe.io.array_to_blobproto(np.full((1, 3, 5, 5), 0.4))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    written("labels.txt", "cat\ndog\nfox\n")
    prob = net.forward(data=pixels[1:6, 2:7].transpose(2, 0, 1)[None] / 255 - 0.4)["prob"][0]
    done = run("--python2", "classify.py", "cat.png")
    lines = done.stdout.splitlines()
    assert lines[1] == "conv\t(1, 2, 3, 3)"
    assert lines[-1] == f"predicted {['cat', 'dog', 'fox'][prob.argmax()]} with {prob.max():.3f}"
    assert done.stderr.count("Running on the CPU") == 1


def test_net_surgery(net):
    written("full_conv.prototxt", TRUNK + conv("fc-conv", "conv", 3))
    printed = run("--python2", "surgery.py").stdout
    assert printed == "fc: (3, 18) -> (3, 2, 3, 3)\n['conv', 'fc-conv']\n"
    full = caffe.Net("full_conv.prototxt", "full_conv.caffemodel", caffe.TEST)
    x = np.random.default_rng(0).normal(size=(1, 3, 5, 5))
    assert_close(full.forward(data=x)["fc-conv"].ravel(), net.forward(["fc"], data=x)["fc"][0])


def test_training_with_a_python_data_layer(monkeypatch):
    assert run("--python2", "train.py").stdout == "batch 16 rate 0.25 learned True\n"
    monkeypatch.setenv("PYTHONPATH", "lib", prepend=os.pathsep)
    assert "Optimization Done" in command("train", "--python2", "-solver", "solver.prototxt")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PYTHONPATH", "lib/feeds", prepend=os.pathsep)
    assert "--python2" in command("train", "-solver", "solver.prototxt", succeeds=False)


@pytest.mark.parametrize("source", ["print 'a'", "import cPickle", "xrange(2)", "{}.iteritems()"])
def test_without_the_flag_it_is_suggested(source):
    assert "--python2" in run(written("old.txt", source), succeeds=False).stderr
    run("--python2", "old.txt")


def test_errors_name_the_users_line():
    written("a.txt", "def f((a, b)):\n    print \\\n        a\n    return a / b\nf((1, 0))\n")
    error = run("--python2", "a.txt", succeeds=False).stderr
    assert 'a.txt", line 4, in f\n    return a / b\n' in error
    written("b.txt", "print 'a'\n\nx = = 1\n")
    assert 'b.txt", line 3' in run("--python2", "b.txt", succeeds=False).stderr


def test_only_the_users_python2_is_translated():
    half = "half = 1 / 2\n"
    Path("vendored/tool-1.dist-info").mkdir(parents=True)
    written("vendored/tool-1.dist-info/RECORD", "installed.py,,\n")
    written("vendored/installed.py", half)
    written("vendored/own.py", half)
    written("vendored/future.py", "from __future__ import division\n" + half)
    written("vendored/modern.py", half + "text = f'{half}'\n")
    modules = "own", "installed", "future", "modern"
    written("main.txt", "".join(f"import {name}\nprint {name}.half\n" for name in modules))
    variables = {"PYTHONPATH": "vendored", "PYTHONDONTWRITEBYTECODE": "1"}
    assert run("--python2", "main.txt", **variables).stdout.split() == ["0", "0.5", "0.5", "0.5"]


def test_a_datum_holds_a_picture_under_a_name_that_is_not_ascii():
    Image.new("RGB", (3, 2)).save("caf\xe9.png")
    source = """import caffe, sys
from caffe.proto import caffe_pb2
assert sys.argv[1] == 'caf\xe9.png'
first = caffe_pb2.Datum(data='\\xff')
first.data += open(sys.argv[1]).read()
second = caffe_pb2.Datum()
second.ParseFromString(first.SerializeToString())
open('copy.png', 'wb').write(second.data[1:])
print caffe.io.load_image(sys.argv[1]).shape,
print caffe.layers.Input(name='\xe9').to_proto().layer[0].name
"""
    Path("datum.txt").write_text(source, "utf-8")
    assert run("--python2", "datum.txt", "caf\xe9.png").stdout == "(2, 3, 3) \xe9\n"
    assert Path("copy.png").read_bytes() == Path("caf\xe9.png").read_bytes()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("np.zeros(3)[1.5]", "valid indices"),
        ("np.zeros(3)[np.zeros(3)]", "must be of integer"),
        ("np.uint8([1]).clip(0, 256)", "wrapped the bound 256"),
        ("np.gradient(np.uint8([2, 1]))", "use floats"),
        ("u'\\xe9' == '\\xc3\\xa9'", "cannot tell"),
        ("def f(x):\n  exec 'x = 2'\nf(1)", "set a function's variable: x"),
        ("class A(list):\n  __getslice__ = None\nA()[:1]", "__getslice__"),
        ("from scipy.misc import lena", "does not give it back"),
        ("import sgmllib", "beyond --python2"),
    ],
)
def test_what_would_give_another_result_stops(source, cause):
    written("old.txt", f"import numpy as np\n{source}\n")
    assert cause in run("--python2", "old.txt", succeeds=False).stderr


def test_the_home_folder_need_not_be_writable():
    home = os.path.abspath(written("home", "a file, in which not even root can make a folder"))
    script = written("old.txt", "print 7 / 2")
    assert run("--python2", script, HOME=home, XDG_CACHE_HOME=home).stdout == "3\n"


@pytest.mark.parametrize("sign", ["a, *b = 1, 2", "{**{}}", "lambda: super()", "class A(x=1): 0"])
def test_a_file_that_can_only_be_python3_divides_truly(sign):
    script = written("new.txt", f"if False:\n    {sign}\nprint(1 / 2)\n")
    assert run("--python2", script).stdout == "0.5\n"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it has no imp")
def test_a_file_loaded_by_its_path_is_python2_too():
    written("settings.txt", "half = 1 / 2\n")
    script = written("old.txt", "import imp\nprint imp.load_source('a', 'settings.txt').half\n")
    assert run("--python2", script).stdout == "0\n"


def test_a_worker_is_python2_too():
    script = """
import multiprocessing
def half(n): return n / 2
if __name__ == '__main__':
    print multiprocessing.get_context('spawn').Pool(1).map(half, [5])
"""
    assert run("--python2", written("pool.py", script)).stdout == "[2]\n"


def test_python3_gets_the_removed_names_and_keeps_todays_defaults():
    pytest.importorskip("skimage")
    script = """
import numpy as np
from PIL import Image
from scipy.misc import imresize
from skimage.transform import rescale
edge = np.uint8([[0, 200]])
picture = Image.fromarray(edge)
print(imresize(edge, (1, 4), "nearest").tolist(), Image.ANTIALIAS == Image.LANCZOS)
print(picture.resize((4, 1)) == picture.resize((4, 1), Image.BICUBIC))
print(rescale(np.ones((2, 2, 3)), 2).shape, rescale(np.ones((2, 2, 5)), 2).shape)
"""
    lines = run(written("new.py", script)).stdout.splitlines()
    assert lines == ["[[0, 0, 200, 200]] True", "True", "(4, 4, 3) (4, 4, 10)"]


def test_stand_ins_serve_only_where_nothing_is_built():
    Path("nms").mkdir()
    Path("pycocotools").mkdir()
    written("nms/cpu_nms.py", "cpu_nms = 'their own'")
    script = """
import numpy as np
from nms.cpu_nms import cpu_nms
from nms.gpu_nms import gpu_nms, gpu_soft_nms
from pycocotools._mask import encode
half = np.float32([[0, 0, 9, 9, 0.8], [0, 0, 9, 4, 0.9]])
print(cpu_nms, gpu_nms(half, 0.5, device_id=1), gpu_nms(half, 0.49))
gpu_soft_nms(half)
"""
    done = run(written("detect.py", script), succeeds=False, PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == "their own [1, 0] [1]\n"
    assert "nms.gpu_nms is not built" in done.stderr


def test_a_notebook_can_show_a_picture_from_a_string():
    pytest.importorskip("IPython")
    Image.new("RGB", (3, 2)).save("a.jpg")
    script = """from IPython.display import Image
held = open('a.jpg').read()
for shown in Image(data=held), Image(held), Image('a.jpg'):
    print shown.format, shown._repr_jpeg_().strip() == held.encode('base64').replace('\\n', '')
"""
    assert run("--python2", written("old.txt", script)).stdout == "jpeg True\n" * 3


def test_a_scipy_that_has_no_misc():
    script = "import scipy\nscipy.__path__ = []\nfrom scipy.misc import imread\nprint(imread)"
    assert "function imread" in run(written("new.py", script)).stdout


def test_pils_modules_have_their_bare_names():
    source = """import Image, ImageDraw
from ImageOps import mirror
picture = Image.new("L", (2, 1))
ImageDraw.Draw(picture).point((0, 0), 200)
print list(bytearray(mirror(picture).resize((4, 1)).tobytes()))
"""
    assert run("--python2", written("bare.py", source)).stdout == "[0, 0, 200, 200]\n"
