"""Lets `import caffe` find this library, on request, in one process and its workers."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from pycaffe_lite.errors import require

FOLDER = os.path.dirname(__file__)
PACKAGE = "pycaffe_lite"


def install_as_caffe() -> None:
    """Make `caffe` and its submodules resolve to ours. Call it before a real Caffe is imported."""
    package = sys.modules[PACKAGE]
    require(sys.modules.get("caffe", package) is package, "another `caffe` is already imported")
    sys.modules["caffe"] = package
    if _SUBMODULES not in sys.meta_path:
        sys.meta_path.insert(0, _SUBMODULES)
    if FOLDER not in sys.path:
        sys.path.insert(1, FOLDER)  # scripts take the first entry for their own folder


def _our_name(name: str) -> str:
    return PACKAGE + name.removeprefix("caffe")


def _needs_translation(spec: ModuleSpec) -> bool:
    """SSD's model_libs.py is Python 2 until somebody ports it, and --python2 has its own loader."""
    loader = spec.loader
    return type(loader) is SourceFileLoader and b"xrange(" in loader.get_data(loader.path)


class _Submodules:
    """Makes `caffe.io` the module `pycaffe_lite.io`, where Python would run its file again."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith("caffe.") or sys.modules.get("caffe") is not sys.modules[PACKAGE]:
            return None
        is_present = _our_name(name) in sys.modules or importlib.util.find_spec(_our_name(name))
        ours = ModuleSpec(name, self) if is_present else None  # type: ignore[arg-type]
        if ours and name != "caffe.model_libs":  # which SSD's users and forks add their nets to
            return ours
        theirs = self._in_a_checkout(name)
        return ours if not theirs or (ours and _needs_translation(theirs)) else theirs

    def _in_a_checkout(self, name: str) -> ModuleSpec | None:
        """A fork's own module, if its python/ is on sys.path."""
        *packages, _ = name.split(".")
        folders = [os.path.join(entry, *packages) for entry in sys.path]
        others = (finder for finder in sys.meta_path if finder is not self)
        return next(filter(None, (finder.find_spec(name, folders) for finder in others)), None)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))


_SUBMODULES = _Submodules()
