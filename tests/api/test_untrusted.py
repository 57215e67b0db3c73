"""What a stranger's prototxt cannot do: write files, import modules, or forge output by a name."""

import logging
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli import array_files, plot
from pycaffe_lite.permissions import without_file_writes
from tests.helpers import command, dense, inputs, layer, net_of, python, written

OUTPUT = layer("HDF5Output", "o", "x x", 'hdf5_output_param { file_name: "precious" }', "")
WRITER = inputs(x=(1, 2)) + OUTPUT + layer("ReLU", "y", "x")
FORGED = r"n\033[31m\nIteration 9, loss = 1\342\200\250"


@pytest.fixture(autouse=True)
def precious():
    written("precious", "mine")
    yield
    assert Path("precious").read_text() == "mine"


@pytest.mark.parametrize("allow", [caffe.allow_file_writes, caffe.allow_python_layers])
def test_either_switch_forbids_writes(allow):
    built_before = net_of(WRITER)
    allow(False)
    built_after = net_of(WRITER)
    with pytest.raises(PermissionError, match=r"net.prototxt: layer 'o': .*'precious'"):
        built_before.forward()
    allow(True)
    with pytest.raises(caffe.CaffeError, match="switched off"):
        built_after.forward()


def test_writes_can_be_left_out(caplog):
    with without_file_writes():
        net = net_of(WRITER)
    for _ in range(2):
        assert net.forward(x=[[-1, 2]])["y"].tolist() == [[0, 2]]
    assert caplog.text.count("does not write precious") == 1


@pytest.mark.parametrize(
    "words",
    [
        "run n x.npy -o y.npy",
        "summary n",
        "draw n n.svg",
        "time -model n",
        "time -model n --precision full",
    ],
)
def test_commands_that_never_write(words):
    written("n", WRITER)
    np.save("x.npy", [[1, 2]])
    command(*words.split())
    assert set(os.listdir()) <= {"n", "x.npy", "y.npy", "n.svg", "precious"}


def test_the_flag_that_forbids_writes():
    net_of(WRITER).save("w")
    words = "test", "-model", "net.prototxt", "-weights", "w", "--no-file-writes"
    assert "file writes are switched off" in command(*words, succeeds=False)


@pytest.mark.parametrize(
    ("words", "succeeds"),
    [
        ("run n x.npy", False),
        ("train -solver s", False),
        ("test -model n -weights w", False),
        ("time -model n", False),
        ("export n n.onnx", False),
        ("extract_features w n p db 1 lmdb", False),
        ("summary n", True),
        ("draw n n.svg", True),
        ("upgrade n new", True),
    ],
)
def test_no_python_layers(words, succeeds):
    written("trap.py", "raise SystemExit('imported')")
    trap = layer("Python", "p", "x", 'python_param { module: "trap" layer: "A" }')
    written("n", inputs(x=(1, 2)) + trap)
    written("s", 'net: "n" lr_policy: "fixed" solver_mode: CPU')
    said = command(*words.split(), "--no-python-layers", succeeds=succeeds)
    assert succeeds or "switched off" in said


MARKING = """
import pycaffe_lite as caffe
open("mark", "w").close()
class Twice(caffe.FormulaLayer):
    def formula(self, x):
        return 2 * x
"""


def python_net(module):
    settings = f'python_param {{ module: "{module}" layer: "Twice" }}'
    return written("n", inputs(x=(1, 2)) + layer("Python", "p", "x", settings))


@pytest.fixture
def marking(tmp_path, monkeypatch):
    written("marking.py", MARKING)
    monkeypatch.syspath_prepend(tmp_path)
    yield python_net("marking")
    sys.modules.pop("marking", None)


@pytest.mark.parametrize("words", ["run n x.npy -o y.npy", "export n -o n.onnx"])
def test_commands_import_only_when_asked(marking, words):
    np.save("x.npy", [[1, 2]])
    assert "--python-layers" in command(*words.split(), succeeds=False)
    assert not Path("mark").exists()
    command(*words.split(), "--python-layers")
    assert Path("mark").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda net: net.forward(),
        lambda net: net.getFLOPS((1, 2)),
        lambda net: net.dump(),
        lambda net: net.getLayer("p").run([np.ones((1, 2))]),
        lambda net: caffe.export_onnx(net, "n.onnx"),
    ],
)
def test_dnn_imports_only_when_asked(marking, call):
    net = caffe.dnn.readNetFromCaffe(marking)
    net.setInput(np.float32([[1, 2]]))
    with pytest.raises(ImportError, match=r"allow_python_layers\(True\)"):
        call(net)
    assert not Path("mark").exists()
    caffe.allow_python_layers(True)
    assert net.forward().tolist() == [[2, 4]]


def test_net_imports_as_caffe_does(marking):
    assert caffe.Net(marking, caffe.TEST).forward(x=[[1, 2]])["p"].tolist() == [[2, 4]]


@pytest.mark.parametrize("module", ["tool.__main__", "tool.__main__.inner", "tool.__MAIN__"])
def test_a_packages_main_is_never_imported(marking, module):
    os.mkdir("tool")
    written("tool/__main__.py", MARKING)
    caffe.allow_python_layers(True)
    with pytest.raises(ImportError, match="runs it as a program"):
        caffe.Net(python_net(module), caffe.TEST)
    assert not Path("mark").exists()


def test_a_script_may_define_its_own_layers():
    python_net("__main__")
    script = MARKING + "print(caffe.Net('n', caffe.TEST).forward(x=[[1, 2]])['p'].sum())"
    assert python(written("script.py", script)).stdout == "6.0\n"


@pytest.mark.parametrize("logger", ["", "pycaffe_lite"])
def test_names_are_text_for_any_handler(logger, caplog):
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    caplog.set_level(logging.DEBUG, "pycaffe_lite")
    logging.getLogger(logger).addHandler(handler)
    try:
        relu = f'layer {{ name: "{FORGED}" type: "ReLU" bottom: "x" top: "{FORGED}" }}'
        net_of("debug_info: true " + inputs(x=(1, 2)) + relu).forward()
    finally:
        logging.getLogger(logger).removeHandler(handler)
    assert any(r"n\x1b[31m\nIteration 9, loss = 1\u2028" in message for message in messages)
    assert all(message.isprintable() for message in messages)


def test_the_users_own_message_is_left_alone(caplog):
    caplog.set_level(logging.INFO, "pycaffe_lite")
    caffe.log("two\nlines")
    assert caplog.messages == ["two\nlines"]


@pytest.mark.parametrize(
    "text",
    [
        layer("Python", "p", "", f'python_param {{ module: "{FORGED}" layer: "{FORGED}" }}'),
        layer("Data", "d", "", 'data_param { source: "a\x1b[31m" backend: LMDB batch_size: 1 }'),
        'layers { type: "\x1b[31m" }',
        layer(FORGED, "a") + dense("b", "a", 1, "kernel: 1"),
    ],
)
def test_names_are_text_in_errors(text):
    with pytest.raises(caffe.CaffeError, match=r"\\x1b\[31m") as caught:
        net_of(text)
    lines = str(caught.value).split("\n")
    assert all(line.isprintable() and not line.startswith("Iteration") for line in lines)


def test_plot_is_not_fooled_by_a_name():
    prefix = "I0102 03:04:05.000006   789 solver.py:12] "
    lines = [prefix + "Solving ] Iteration 9, loss = 1", prefix + "Iteration 2, loss = 3"]
    assert plot.read_curves(lines)[0] == {"train loss": {2: 3}}


def test_members_of_an_npz():
    plain = ["conv1/7x7", "file", "allow_pickle", "a", "%2Fetc", "é"]
    odd = [
        "../up",
        "/etc",
        "C:x",
        "..\\up",
        "a/../../b",
        "nul\0a",
        "nul\0b",
        "a.npy",
        "",
        "n" * 70000,
    ]
    with open("out.npz", "wb") as file:
        array_files.write_npz(file, {name: np.array(i) for i, name in enumerate(plain + odd)})
    with np.load("out.npz") as found:
        assert [found[key] for key in found.files] == list(range(len(plain + odd)))
        assert found.files[: len(plain)] == plain
    with zipfile.ZipFile("out.npz") as archive:
        for member in archive.namelist()[len(plain) :]:
            assert member.isprintable() and not set("/\\:") & set(member) and ".." not in member


def proposal(param_str="'feat_stride': 16", anchors=9):
    shapes = inputs(s=(1, 2 * anchors, 4, 4), d=(1, 4 * anchors, 4, 4), i=(1, 3))
    names = f'module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "{param_str}"'
    return shapes + layer("Python", "p", "s d i", f"python_param {{ {names} }}")


@pytest.fixture
def rpn(tmp_path, monkeypatch):
    os.mkdir("rpn")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in "rpn", "rpn.proposal_layer":
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("proposal_layer.py", "import an_extension_that_was_not_compiled"),
        ("proposal_layer.py", "import rpn.proposal"),
        ("proposal_layer.py", "print 'Python 2'"),
        ("proposal_layer.py", "class Other: pass"),
        ("__init__.py", "import an_extension_that_was_not_compiled"),
    ],
)
def test_no_stand_in_for_a_module_that_fails(rpn, file, content):
    written(f"rpn/{file}", content)
    with pytest.raises(ImportError, match=r"layer 'p'.*rpn.proposal_layer"):
        net_of(proposal())


def test_dnn_takes_the_stand_in_without_importing(rpn):
    written("rpn/proposal_layer.py", "raise SystemExit('imported')")
    net = caffe.dnn.readNetFromCaffe(proposal().encode())
    for name, shape in ("s", (1, 18, 4, 4)), ("d", (1, 36, 4, 4)):
        net.setInput(np.zeros(shape), name)
    net.setInput([[64, 64, 1]], "i")
    assert net.forward().shape[1] == 5


def test_the_stand_in_says_what_it_stands_in_for(rpn, caplog):
    assert net_of(proposal()).blobs["p"].shape == (1, 5)
    assert "stands in for rpn.proposal_layer.ProposalLayer" in caplog.text
    for text in proposal("'other': 1"), proposal("'scales': [-8]"), proposal(anchors=2):
        with pytest.raises(caffe.CaffeError, match=r"layer 'p'.*module rpn.proposal_layer\)$"):
            net_of(text)
