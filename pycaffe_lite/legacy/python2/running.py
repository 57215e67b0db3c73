"""Translates Python 2 source, and runs it."""

from __future__ import annotations

import ast
import atexit
import functools
import importlib.util
import multiprocessing
import sys
import tokenize
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from pycaffe_lite import system
from pycaffe_lite.legacy.python2 import (
    arrays,
    built_ins,
    importing,
    meaning,
    modules,
    printing,
    streams,
    syntax,
)
from pycaffe_lite.legacy.python2.strings import as_string


@functools.cache
def _prepare_process() -> None:
    """This waits for the first Python 2 source, so that tools such as pip are left alone."""
    streams.pass_bytes_through_standard_streams()
    modules.ADDED["imp"] = {"load_source": _load_source}
    atexit.register(printing.end_the_last_line)
    if arrays.IS_NUMPY2:
        np.set_printoptions(legacy="1.21")  # scalars print bare, also in a list
    if system.FORKS_SAFELY and multiprocessing.get_start_method(allow_none=True) is None:
        # Python 2 forked, so its scripts seldom guard their main part.
        multiprocessing.set_start_method("fork")


def run_file(namespace: dict[str, Any], path: str) -> None:
    source, encoding = syntax.read(path)
    run(source, namespace, path, encoding)


def run_standard_input(namespace: dict[str, Any]) -> None:
    encoding, lines = tokenize.detect_encoding(sys.stdin.buffer.readline)
    source = importlib.util.decode_source(b"".join(lines) + sys.stdin.buffer.read())
    run(source, namespace, "<stdin>", encoding.removesuffix("-sig"))


def run(source: str, namespace: dict[str, Any], path: str, encoding: str = "utf-8") -> None:
    if tree := translated(source, namespace, path, encoding):
        if namespace["__name__"] == "__main__":
            sys.argv[:] = map(as_string, sys.argv)
        exec(syntax.compiled(tree, path), namespace)
    else:
        exec(compile(source, path, "exec", dont_inherit=True), namespace)


def translated(
    source: str, namespace: dict[str, Any], path: str, encoding: str = "utf-8"
) -> ast.Module | None:
    """Also makes `namespace` ready to run it. None if the source can only be Python 3."""
    if not (tree := syntax.parse(source, path, encoding)):
        return None
    _prepare_process()
    namespace["__builtins__"] = built_ins.NAMES
    return meaning.rewritten(tree)


def _load_source(name: str, pathname: str, file: object = None) -> ModuleType:
    """`imp`'s own would run the file as Python 3."""
    loader = importing.Loader(name, pathname)
    spec = ModuleSpec(name, loader, origin=pathname)
    spec.has_location = True
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
