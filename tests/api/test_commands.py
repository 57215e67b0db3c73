import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pycaffe_lite as caffe
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from tests.helpers import (
    assert_close,
    command,
    conv,
    dense,
    inputs,
    layer,
    net_of,
    python,
    randomize,
    written,
)
from tests.systems import needs_fork, needs_linux

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


@pytest.fixture
def classifier():
    Image.fromarray(PIXELS).save("p.png")
    net = randomize(net_of(inputs(x=(1, 3, 6, 8)) + conv("c", "x", 2) + dense("y", "c", 4)))
    net.save("w.caffemodel")
    return net


def test_run_writes_arrays_and_classes(classifier):
    x = (PIXELS[None, ..., ::-1] - [1, 2, 3]).transpose(0, 3, 1, 2) / 2
    expected, model = classifier.forward(x=x)["y"], ["run", "net.prototxt", "w.caffemodel"]
    command(*model, "p.png", "p.png", "--mean", "1,2,3", "--scale", 0.5, "-o", "y.npy")
    assert_close(np.load("y.npy"), np.tile(expected, (2, 1)))
    np.save("x.npy", x[0])
    command(*model, "x.npy", "-o", "all.npz", "--blob", "c", "--blob", "y")
    with np.load("all.npz") as found:
        assert_close(found["c"], classifier.blobs["c"].data)
    listed = command(
        *model, "x.npy", "--top", 2, "--labels", written("names", "a\nb\nc\nd\n")
    ).splitlines()
    assert [line.split()[::2] for line in listed[1:]] == [
        [str(i), "abcd"[i]] for i in np.argsort(-expected[0])[:2]
    ]


def test_run_keeps_a_nan_to_its_own_windows():
    net = randomize(net_of(inputs(x=(1, 64, 40, 40)) + conv("y", "x", 64, 3)))
    net.save("w.caffemodel")
    x = np.ones((64, 40, 40), np.float32)
    x[0, 20, 21] = np.nan
    np.save("x.npy", x)
    spoiled = []
    for flags in [], ["--exact"]:
        command("run", "net.prototxt", "w.caffemodel", "x.npy", "-o", "y.npy", *flags)
        spoiled.append(np.isnan(np.load("y.npy")[0, 0]).sum())
    assert spoiled == [9, 9]


def test_run_writes_a_picture(classifier):
    net_of(inputs(x=(1, 3, 2, 2)) + layer("Upsample", "y", "x", "upsample_param { scale: 2 }"))
    command(
        "run",
        "net.prototxt",
        "p.png",
        "--size",
        "keep",
        "--mean",
        100,
        "--scale",
        0.1,
        "--channel-order",
        "rgb",
        "-o",
        "q.png",
    )
    with Image.open("q.png") as picture:
        assert np.array_equal(picture, PIXELS.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("run w.caffemodel net.prototxt p.png", "swapped"),
        ("run net.prototxt w.caffemodel absent.png", "absent.png: No such file"),
        ("run net.prototxt w.caffemodel p.png --size 9x9", "layer 'y'"),
        ("run net.prototxt w.caffemodel p.png -o absent/y.npy", "absent/y.npy"),
        ("train -solver net.prototxt", "not a solver"),
        ("draw net.prototxt net.xyz", "cannot draw"),
        ("plot p.png", "no training lines"),
        ("exec absent.py", "absent.py"),
        ("exec .", "No such file"),
        ("test -model net.prototxt -weights=", "-weights is empty"),
        ("extract_features w.caffemodel net.prototxt , , 1 lmdb", "give blobs"),
    ],
)
def test_an_error_is_one_line(classifier, words, complaint):
    (line,) = command(*words.split(), succeeds=False).splitlines()
    assert complaint in line


def test_export(classifier):
    command("export", "net.prototxt", "w.caffemodel", "-o", "net.onnx")
    assert b"Gemm" in Path("net.onnx").read_bytes()


def test_summary_and_draw_allocate_and_import_nothing():
    written("trap.py", "raise SystemExit('imported')")
    text = (
        inputs(x=(1000, 100, 100, 100))
        + conv("c", "x", 200)
        + layer("Python", "p", "c", 'python_param { module: "trap" layer: "A" }')
    )
    rows = [
        line.split()
        for line in command(
            "summary", written("n.prototxt", text + dense("f", "p", 2))
        ).splitlines()
    ]
    assert rows[2] == [
        "c",
        "Convolution",
        *"1000 x 200 x 98 x 98".split(),
        "180,200",
        f"{2 * 900 * 200 * 1000 * 98 * 98:,}",
    ]
    assert rows[4] == ["f", "InnerProduct", "?", "?", "?"]
    command("draw", "n.prototxt", "n.svg")
    assert "Python" in Path("n.svg").read_text()


def test_upgrade():
    old = """input: "x" input_dim: [1, 1, 1, 2]
        layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "f" blobs_lr: 2
                 inner_product_param { num_output: 1 bias_term: false } }"""
    blob = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [3, 4]}
    Path("old").write_bytes(
        NetParameter(
            input=["x"], layers=[{"name": "f", "type": "INNER_PRODUCT", "blobs": [blob]}]
        ).SerializeToString()
    )
    command("upgrade", written("old.prototxt", old), "new.prototxt")
    command("upgrade", "old", "-o", "new")
    assert "lr_mult: 2" in Path("new.prototxt").read_text()
    assert [each.type for each in NetParameter.FromString(Path("new").read_bytes()).layer] == [
        "InnerProduct"
    ]
    assert caffe.Net("new.prototxt", "new", caffe.TEST).forward(x=[[[[1, 10]]]])["f"] == 43
    command("upgrade", written("s", "base_lr: 0.1 solver_type: ADAM"), "s")
    assert Path("s").read_text() == 'base_lr: 0.1\ntype: "Adam"\n'
    assert "lose fields" in command(
        "upgrade", written("n", layer("A", "a", "", "a_param { b: 1 }")), "n", succeeds=False
    )


def test_exec_runs_an_unedited_script(classifier):
    os.mkdir("tools")
    written(
        "tools/helper.py", "import caffe.proto.caffe_pb2 as pb\nfrom caffe.io import Transformer"
    )
    script = """
import sys, caffe, caffe.draw, helper
from caffe import layers as L, params as P
from caffe._caffe import Net
from caffe.coord_map import crop
assert __name__ == "__main__" and helper.pb.TEST == caffe.TEST and not caffe.has_nccl()
timer = caffe.Timer()
timer.start()
print(Net(sys.argv[1], caffe.TEST).outputs, sys.argv[2:], timer.ms > 0)
"""
    assert (
        command("exec", written("tools/old.py", script), "net.prototxt", "-h", "--x=1")
        == "['y'] ['-h', '--x=1'] True\n"
    )
    assert "No module named 'caffe'" in python("-c", "import pycaffe_lite, caffe").stderr


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=needs_fork)])
def test_a_scripts_workers_import_caffe_too(method):
    script = f"""
import multiprocessing, caffe.io
def name(): return caffe.io.__name__
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply_async(name).get(60))
"""
    assert command("exec", written("old.py", script)) == "pycaffe_lite.io\n"


@needs_linux
def test_a_full_standard_output_is_one_line(classifier):
    with open("/dev/full", "w") as full:
        streams = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        done = python("-m", "pycaffe_lite", "summary", "net.prototxt", **streams)
    assert (done.returncode, done.stderr.count("\n"), "No space" in done.stderr) == (1, 1, True)


def test_run_refuses_a_picture_of_floats(classifier):
    Image.new("F", (4, 4), 0.5).save("f.tif")
    assert "floats" in command("run", "net.prototxt", "w.caffemodel", "f.tif", succeeds=False)
