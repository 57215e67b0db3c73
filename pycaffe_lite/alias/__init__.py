"""Lets `import caffe` find this library, on request, in one process and its workers."""

from __future__ import annotations

import importlib
import os
import sys

from pycaffe_lite.errors import require

FOLDER = os.path.dirname(__file__)
SUBMODULES = """
    _caffe classifier coord_map detector dnn draw io model_libs net_spec proto proto.caffe_pb2
    testing
""".split()


def install_as_caffe() -> None:
    """Make `caffe` and its submodules resolve to ours. Call it before a real Caffe is imported."""
    package = importlib.import_module("pycaffe_lite")
    require(sys.modules.get("caffe", package) is package, "another `caffe` is already imported")
    sys.modules["caffe"] = package
    for name in SUBMODULES:
        sys.modules[f"caffe.{name}"] = importlib.import_module(f"pycaffe_lite.{name}")
    sys.modules["caffe.pycaffe"] = package.pycaffe
    if FOLDER not in sys.path:
        sys.path.insert(1, FOLDER)  # scripts take the first entry for their own folder
