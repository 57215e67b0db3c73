"""Sends the user's own files through the translation, and leaves installed packages alone."""

from __future__ import annotations

import atexit
import functools
import importlib.metadata
import importlib.util
import multiprocessing
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from pycaffe_lite import system
from pycaffe_lite.legacy.python2 import (
    arrays,
    built_ins,
    meaning,
    modules,
    printing,
    streams,
    syntax,
)
from pycaffe_lite.legacy.python2.strings import as_string

SCRIPT = "__python2_script__"
"""The name by which the script is imported, so that spawned workers translate it too."""
# runpy takes only code from a loader, and the built-in names must be set before the user's runs.
START = compile(f"__import__({__name__!r}, fromlist=['run']).run(globals())", "<python2>", "exec")


def install(script: str | None, package: str | None) -> None:
    _library_folders()  # sysconfig imports a module to find them, which must not come to the hook
    streams.pass_bytes_through_standard_streams()
    modules.ADDED["imp"] = {"load_source": _load_source}
    atexit.register(printing.end_the_last_line)
    if arrays.IS_NUMPY2:
        np.set_printoptions(legacy="1.21")  # scalars print bare, also in a list
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(script, package))
    if system.FORKS_SAFELY and multiprocessing.get_start_method(allow_none=True) is None:
        # Python 2 forked, so its scripts seldom guard their main part.
        multiprocessing.set_start_method("fork")


def run(namespace: dict[str, Any]) -> None:
    path = namespace["__file__"]
    source, encoding = syntax.read(path)
    if tree := syntax.parse(source, path, encoding):
        if namespace["__name__"] == "__main__":
            sys.argv[:] = map(as_string, sys.argv)
        namespace["__builtins__"] = built_ins.NAMES
        code = syntax.compiled(meaning.rewritten(tree), path)
    else:
        code = compile(source, path, "exec", dont_inherit=True)
    exec(code, namespace)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return START


def _load_source(name: str, pathname: str, file: object = None) -> ModuleType:
    """`imp`'s own would run the file as Python 3."""
    loader = _Loader(name, pathname)
    spec = ModuleSpec(name, loader, origin=pathname)
    spec.has_location = True
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


class _Finder:
    def __init__(self, script: str | None, package: str | None) -> None:
        self._script = script
        self._package = package

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == SCRIPT and self._script:
            return ModuleSpec(name, _Loader(name, self._script), origin=self._script)
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return spec
        file = Path(spec.loader.path).resolve()
        if name.partition(".")[0] == self._package or not _is_installed(name, file):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    folders += [site.getusersitepackages(), str(Path(__file__).parents[2])]
    return [Path(folder).resolve() for folder in folders]


def _is_installed(name: str, file: Path) -> bool:
    """With Python or by pip, also under `pip install --target`."""
    if any(map(file.is_relative_to, _library_folders())):
        return True
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    depth = name.count(".") + (file.stem == "__init__")
    root = file.parents[min(depth, len(file.parents) - 1)]
    return file.relative_to(root).parts[0] in _installed_in(root)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    records = map(importlib.metadata.Distribution.at, folder.glob("*.dist-info"))
    return {file.parts[0] for record in records for file in record.files or ()}
