"""`make-root`: lays out the programs and the Python package of a built Caffe."""

from __future__ import annotations

import os
import shlex
import sys
import sysconfig
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from pycaffe_lite.cli.tools import TOOLS
from pycaffe_lite.files import using

SHELL_LAUNCHER = """#!/bin/sh
# Written by `pycaffe-lite make-root`. Under `exec`, the variable names the Python that runs it.
python={python}
exec "${{PYCAFFE_LITE_PYTHON:-$python}}" -m pycaffe_lite.cli.launch {tool} "$@"
"""
BATCH_LAUNCHER = """@rem Written by `pycaffe-lite make-root`.\r
@"{python}" -m pycaffe_lite.cli.launch {tool} %*\r
"""
MODULE = b"""# Written by `pycaffe-lite make-root`. Delete it before you build a real Caffe here.
from pycaffe_lite.legacy.root import stand_in

stand_in(globals())
"""


class _File(NamedTuple):
    path: Path
    content: bytes
    mode: int = 0o777


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="a new folder, or an unbuilt checkout of Caffe or a fork")


def make_root(options: Namespace) -> None:
    """Lay out build/ and python/ as a built Caffe has them, for scripts that use $CAFFE_ROOT.

    No file is replaced.
    """
    root = Path(options.folder)
    files = [*_launchers(root / "build"), *_modules(root / "python" / "caffe")]
    for file in files:
        with using(file.path):
            if not os.path.lexists(file.path):
                _create(file)
            elif not (file.path.is_file() and _holds(file)):
                print(f"Kept {file.path}, which is there already")
    print(f"CAFFE_ROOT={root.absolute()}")


def _holds(file: _File) -> bool:
    return file.path.stat().st_size == len(file.content) and file.path.read_bytes() == file.content


def _create(file: _File) -> None:
    file.path.parent.resolve().mkdir(parents=True, exist_ok=True)  # `build` may be a dead link
    with open(file.path, "xb", opener=lambda name, how: os.open(name, how, file.mode)) as new:
        new.write(file.content)


def _launchers(build: Path) -> Iterator[_File]:
    executable = Path(sysconfig.get_path("scripts"), "pycaffe-lite.exe")
    for name, tool in TOOLS.items():
        folder = build / tool.folder
        shell = SHELL_LAUNCHER.format(python=shlex.quote(sys.executable), tool=name)
        batch = BATCH_LAUNCHER.format(python=sys.executable.replace("%", "%%"), tool=name)
        yield _File(folder / name, os.fsencode(shell))
        yield _File(folder / f"{name}.bin", os.fsencode(shell))
        yield _File(folder / f"{name}.bat", os.fsencode(batch), 0o666)
        if executable.is_file():  # a copy of pip's launcher acts as the tool whose name it has
            yield _File(folder / f"{name}.exe", executable.read_bytes())


def _modules(package: Path) -> Iterator[_File]:
    """A checkout's __init__.py starts by importing one of two modules, and then meets ours."""
    if any(package.glob(f"_caffe*{EXTENSION_SUFFIXES[-1]}")):
        print(f"Kept {package}, which is a built Caffe")
        return
    first = _File(package / "__init__.py", MODULE, 0o666)
    if not first.path.is_file() or _holds(first):
        yield first
        return
    yield first._replace(path=package / "_caffe.py")
    yield first._replace(path=package / "pycaffe" / "__init__.py")  # found before pycaffe.py
