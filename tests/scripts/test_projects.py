"""Small projects in the style of their time, each run unedited from its raw files."""

import json
import os
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.forks import scenes
from tests.helpers import command, python, written
from tests.scripts.running import NO_GPU, execute, shell
from tests.systems import needs_shell

PROJECTS = Path(__file__).with_name("projects")


def write_digits(name, count):
    """An image of the class n is noise, with a bright row n."""
    labels = np.arange(count, dtype=np.uint8) % 4
    images = np.random.default_rng(count).integers(0, 100, (count, 4, 5), np.uint8)
    images[np.arange(count), labels] = 255
    Path(f"{name}-images").write_bytes(struct.pack(">4i", 2051, count, 4, 5) + images.tobytes())
    Path(f"{name}-labels").write_bytes(struct.pack(">2i", 2049, count) + labels.tobytes())


@needs_shell
def test_a_shell_recipe_needs_only_a_root(monkeypatch):
    command("make-root", "old caffe")
    monkeypatch.chdir("old caffe")
    shutil.copytree(PROJECTS / "digits", "examples/digits")
    os.mkdir("data")
    write_digits("data/train", 64)
    write_digits("data/t10k", 16)
    assert shell("sh examples/digits/run_all.sh").stdout == "1.0\n"
    for log in "train.log", "test.log":
        text = Path("examples/digits", log).read_text()
        assert len(re.findall(r"^W.*", text, re.MULTILINE)) == 1
        assert "Running on the CPU" in text
    assert "] accuracy = 1\n" in text

    # Two GPUs would each have taken a batch.
    trained = Path("examples/digits/digits_iter_40.caffemodel").read_bytes()
    written("net.prototxt", Path("examples/digits/net.prototxt").read_text().replace(": 8", ": 16"))
    solver = Path("examples/digits/solver.prototxt").read_text().replace("examples/digits/", "")
    on_one = caffe.get_solver(written("solver.prototxt", solver))
    on_one.step(40)
    net = caffe.Net("net.prototxt", caffe.TEST, weights=trained)
    np.testing.assert_allclose(net.params["ip"][0].data, on_one.net.params["ip"][0].data, atol=1e-5)


@needs_shell
def test_an_ssd_recipe_that_writes_and_starts_its_job():
    command("make-root", ".")
    shutil.copytree(PROJECTS / "boxes", "examples/boxes")
    scenes.write_scenes(16)
    printed = execute("--python2", "examples/boxes/create_data.sh").stdout
    assert printed.startswith("batch 2\n")
    assert printed.count("Running on the CPU") == 1
    assert float(re.search(r"detection_eval = (\S+)", printed)[1]) > 0.8
    assert Path("jobs/boxes/boxes_iter_100.caffemodel").exists()
    assert Path("name_size.txt").read_text().startswith("000 40 48\n001 40 48\n")


@needs_shell
def test_a_python2_notebook():
    pytest.importorskip("IPython")
    os.mkdir("book")
    shutil.copy(PROJECTS / "line.ipynb", "book")
    done = execute("--python2", "book/line.ipynb", HOME=os.path.abspath("book"))
    lines = [line for line in done.stdout.splitlines() if "time" not in line]
    assert lines == ["line (4, 1) 2.25", "child 0", "n02 red fox", "run 2"]  # 0, 1.5, 2.25
    assert "Iteration 1 " in done.stderr
    assert Path("book/line.ipynb").read_bytes() == (PROJECTS / "line.ipynb").read_bytes()
    assert Path("book/line.prototxt").exists()
    assert not Path("book/.ipython").exists()


def notebook(*cells):
    """Of nbformat 3."""
    cells = [{"cell_type": "code", "input": [text]} for text in cells]
    return written("old.ipynb", json.dumps({"worksheets": [{"cells": cells}]}))


@pytest.mark.parametrize("has_ipython", [False, True])
def test_a_notebooks_cells_share_their_futures_and_stop_at_an_error(has_ipython):
    if has_ipython:
        pytest.importorskip("IPython")
    else:
        written("sitecustomize.py", "import sys; sys.modules['IPython'] = None")
    path = notebook(
        "%matplotlib inline\nprint 1 / 2",
        "from __future__ import print_function",
        "print(1 / 2, end=' ')",
        "from __future__ import division",
        "print(1 / 2)",
        "x = 1\nabsent",
        "print('too far')",
    )
    done = execute("--python2", path, status=1, PYTHONPATH=".")
    assert done.stdout == "0\n0 0.5\n"
    assert re.search(r"(?s)line 2.*absent", done.stderr)
    execute(notebook("raise SystemExit(3)"), status=3, PYTHONPATH=".")
    if not has_ipython:
        assert "[notebook]" in execute(notebook("!ls"), status=1, PYTHONPATH=".").stderr


@pytest.mark.parametrize("text", ["print(1)", "[]", '{"cells": [{"cell_type": "code"}]}'])
def test_what_is_no_notebook_is_one_line(text):
    (line,) = command("exec", written("bad.ipynb", text), succeeds=False).splitlines()
    assert "bad.ipynb: this is not a notebook" in line


def test_the_extension_gives_what_exec_gives():
    pytest.importorskip("IPython")
    net = 'layer { type: "Parameter" top: "w" loss_weight: 1 parameter_param { shape { dim: 1 } } }'
    written("solver.prototxt", f'base_lr: 1 lr_policy: "fixed" max_iter: 3 net_param {{ {net} }}')
    cell = """%load_ext pycaffe_lite
import caffe, numpy, subprocess, sys
caffe.set_mode_gpu()
caffe.get_solver("solver.prototxt").solve()
print(numpy.float is float, subprocess.call([sys.executable, "-c", "import caffe"]))
"""
    source = f"import IPython; IPython.InteractiveShell.instance().run_cell({cell!r})"
    done = python("-c", source, env=os.environ | NO_GPU | {"IPYTHONDIR": os.path.abspath("home")})
    assert done.stdout == "True 0\n", done.stderr
    assert "3/3" in done.stderr
    assert "Optimization Done" in done.stderr
