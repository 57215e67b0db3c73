"""A process imports only what it uses, and all that is public can still be found."""

import ast
import dataclasses
import importlib
import json
import pickle
from pathlib import Path

import pytest

import pycaffe_lite as caffe
from pycaffe_lite.layer import catalog
from pycaffe_lite.layer.forks.namesakes import NAMESAKES
from pycaffe_lite.records import Record
from tests.helpers import conv, dense, inputs, layer, net_of, python, written

LIST_MODULES = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"


def printed_by(script):
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def imported_by(script):
    done = python("-c", LIST_MODULES + script)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def ours(modules):
    prefix = "pycaffe_lite."
    return {name.removeprefix(prefix) for name in modules if name.startswith(prefix)}


@pytest.mark.parametrize(
    "script",
    [
        "import pycaffe_lite; pycaffe_lite.install_as_caffe(); import caffe",
        "from pycaffe_lite import dnn",
        "from pycaffe_lite.cli import main; main(['--help'])",
        "from pycaffe_lite.cli import main; main(['exec', 'empty.py'])",
    ],
)
def test_nothing_heavy_is_imported_before_a_model_is_read(script):
    written("empty.py", "")
    modules = imported_by(script)
    assert modules.isdisjoint(["numpy", "google.protobuf", "logging"])
    assert len(ours(modules)) <= 20


def test_install_in_cv2_waits_for_a_model():
    opencv5 = """
from types import SimpleNamespace
sys.modules["cv2"] = cv2 = SimpleNamespace(dnn=SimpleNamespace(readNet=print), error=Exception)
cv2.dnn_registerLayer = cv2.dnn_unregisterLayer = print
from pycaffe_lite import dnn
dnn.install_in_cv2()
assert cv2.dnn.readNetFromCaffe
"""
    assert imported_by(opencv5).isdisjoint(["numpy", "google.protobuf", "logging"])


@pytest.mark.parametrize("name", ["pycaffe_lite", "pycaffe_lite.dnn"])
def test_type_checkers_see_the_names_that_programs_get(name):
    package = importlib.import_module(name)
    seen = {
        alias.name: getattr(importlib.import_module(node.module), alias.name)
        for node in ast.walk(ast.parse(Path(package.__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert [each for each in package.__all__ if getattr(package, each) is not seen[each]] == []


def test_a_fresh_process_finds_every_name():
    Path("message").write_bytes(pickle.dumps((caffe.Net, caffe.proto.caffe_pb2.BlobShape(dim=[7]))))
    printed_by("""
import pickle, pycaffe_lite
pycaffe_lite.install_as_caffe()
import caffe
assert {"Net", "io", "_caffe", "pycaffe", "classifier", *caffe.__all__} <= set(dir(caffe))
assert not hasattr(caffe, "absent") and not hasattr(caffe, "__main__")
assert caffe.proto.caffe_pb2.TEST == 1
import caffe.io, caffe.proto.caffe_pb2 as messages
from caffe.pycaffe import Net
assert caffe.io is pycaffe_lite.io and caffe.io.__name__ == "pycaffe_lite.io"
assert pickle.load(open("message", "rb")) == (Net, messages.BlobShape(dim=[7]))
from caffe import *
assert SGDSolver is caffe._caffe.SGDSolver
""")
    with pytest.raises(ImportError):
        from pycaffe_lite import absent  # noqa: F401


def test_the_catalog_has_every_layer_under_its_module():
    registered = printed_by("""
import importlib, json, pkgutil
from pycaffe_lite import layer
for module in pkgutil.walk_packages(layer.__path__, "pycaffe_lite.layer."):
    importlib.import_module(module.name)
classes = layer.registry._built_in | layer.registry._types
print(json.dumps({kind: cls.__module__ for kind, cls in classes.items()}))
""")
    assert json.loads(registered) == catalog.MODULE_OF


def test_each_namesake_exists():
    for kind, namesakes in NAMESAKES.items():
        assert kind in catalog.MODULE_OF
        for each in namesakes:
            module = importlib.import_module(f"pycaffe_lite.layer.forks.{each.module}")
            assert issubclass(getattr(module, each.class_name), caffe.Layer)


def test_a_users_type_outlasts_the_import_of_the_one_that_it_replaces():
    printed_by("""
import pycaffe_lite as caffe
Mine = caffe.register_layer("ReLU")(type("Mine", (caffe.Layer,), {}))
caffe.create_layer("Sigmoid")  # from the same module as ours
assert type(caffe.create_layer("ReLU")) is Mine
assert caffe.layer_type_list().count("ReLU") == 1
""")


NET = inputs(x=(1, 3, 16, 16)) + conv("c", "x", 16) + layer("ReLU", "r", "c") + dense("y", "r", 4)
INFERENCES = {
    "dnn": """from pycaffe_lite import dnn
net = dnn.readNetFromCaffe("net.prototxt", "weights")
net.setInput(numpy.ones((1, 3, 16, 16), "float32"))
net.forward()""",
    "Net": """import pycaffe_lite as caffe
caffe.Net("net.prototxt", "weights", caffe.TEST).forward()""",
}
UNUSED_LIBRARIES = """PIL cuda difflib h5py hashlib importlib.metadata importlib.resources lmdb
    logging numpy.random onnx pathlib scipy shutil tempfile threadpoolctl tqdm""".split()
UNUSED_PARTS = """backend.cuda cli data.db data.sources export layer.feeds layer.forks.detection
    layer.stock.pooling legacy proto.hdf5 solver""".split()
MAX_MODULES = 165  # of ours. Each costs about a quarter of a millisecond


@pytest.mark.parametrize("script", INFERENCES.values(), ids=INFERENCES)
def test_what_a_plain_inference_imports(script):
    net_of(NET).save("weights")
    written("net.prototxt", NET)
    needed = "import numpy\nfrom google.protobuf import descriptor_pb2\n"
    modules = imported_by(needed + script) - imported_by(needed)
    assert modules.intersection(UNUSED_LIBRARIES) == set()
    assert ours(modules).intersection(UNUSED_PARTS) == set()
    assert "layer.stock.convolution" in ours(modules)
    assert len(ours(modules)) <= MAX_MODULES


def test_no_module_makes_a_logger_of_its_own():
    """Names from files are escaped by a filter, which sees only its own logger's records."""
    package = Path(caffe.__file__).parent
    sources = [path for path in package.rglob("*.py") if b"getLogger" in path.read_bytes()]
    assert sources == [package / "logs/__init__.py"]


def test_a_record_checks_its_arguments():
    class Window(Record):
        size: int
        stride: int = 1

    assert repr(dataclasses.replace(Window(3), stride=2)) == "Window(size=3, stride=2)"
    for values, named in [((), {}), ((1, 2, 3), {}), ((1,), {"size": 1}), ((1,), {"pad": 1})]:
        with pytest.raises(TypeError, match="size, stride"):
            Window(*values, **named)


def test_an_import_leaves_the_collector_as_it_was():
    printed_by("""
import gc, weakref, pycaffe_lite as caffe
class Cycle: pass
before, cycle = (gc.get_threshold(), gc.get_freeze_count()), Cycle()
cycle.itself, reference = cycle, weakref.ref(cycle)
del cycle
caffe.Blob
gc.collect()
assert reference() is None and (gc.get_threshold(), gc.get_freeze_count()) == before
gc.freeze()
caffe.Net
assert gc.get_freeze_count() > 1000
""")
