"""`exec`: runs a script, a notebook or a command that was written for Caffe or OpenCV 4."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from typing import NoReturn

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.legacy.setup import Setup

SHELL_SUFFIXES = ".sh", ".bash"
BATCH_SUFFIXES = ".bat", ".cmd"
# The statuses that a shell gives.
CANNOT_RUN = 126
NOT_FOUND = 127


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT names a module, as in python -m"
    )
    parser.add_argument(
        "--replace-dnn",
        action="store_true",
        help="run cv2.dnn's Caffe models here even if OpenCV can read them itself",
    )
    parser.add_argument(
        "words",
        nargs=argparse.PARSER,
        metavar="SCRIPT",
        help="a Python file, a shell script, a notebook or a command; then its arguments",
    )


def _words(options: argparse.Namespace) -> list[str]:
    words: list[str] = options.words
    return words[1:] if words[0] == "--" else words


def with_target(setup: Setup, options: argparse.Namespace) -> Setup:
    target = _words(options)[0]
    setup = setup._replace(is_script=True, replace_dnn=options.replace_dnn)
    if options.is_module:
        return setup._replace(package=target.partition(".")[0])
    return setup._replace(script=os.path.abspath(target))


def execute(options: argparse.Namespace) -> int:
    """Run a script, a notebook or a command, unedited.

    In it, and in each Python that it starts, `import caffe` and cv2.dnn's Caffe calls work.
    """
    sys.argv = _words(options)
    target = sys.argv[0]
    if options.is_module:
        _run_module(target)
    elif not os.path.isfile(target):
        _run_command(sys.argv)
    elif target.lower().endswith(".ipynb"):
        return _run_notebook(target, options.python2)
    elif (command := _command_for(target)) is not None:
        _run_command([*command, *sys.argv[1:]])
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(target))
        runpy.run_path(target, run_name="__main__")
    return 0


def _command_for(path: str) -> list[str] | None:
    """What runs the file, or None for Python. Downloads often lose the permission to execute."""
    if path.lower().endswith((".py", ".pyw", ".pyc", ".pyz", ".zip")):
        return None
    try:
        with open(path, "rb") as file:
            start = file.read(1024)
    except OSError as error:
        _fail(f"{path}: {error.strerror}", CANNOT_RUN)
    line = os.fsdecode(start.partition(b"\n")[0])
    local = os.path.join(os.curdir, path) if not os.path.dirname(path) else path
    if line.startswith("#!") and (interpreter := line[2:].strip().split(maxsplit=1)):
        names = map(os.path.basename, line[2:].split())
        if any(name.startswith("python") for name in names):
            return None
        if not os.path.exists(interpreter[0]):  # its author's system had it elsewhere
            interpreter[0] = os.path.basename(interpreter[0])
        return [*interpreter, local]
    if path.endswith(SHELL_SUFFIXES):
        return ["bash", local]  # the shell that their authors typed the name into
    return [local] if b"\0" in start or path.lower().endswith(BATCH_SUFFIXES) else None


def _run_command(words: list[str]) -> NoReturn:
    import shutil

    from pycaffe_lite import system

    if not (os.path.isfile(words[0]) or shutil.which(words[0])):
        _fail(f"{words[0]}: No such file or command", NOT_FOUND)
    try:
        system.become(words)
    except OSError as error:
        _fail(f"{words[0]}: {error.strerror}", CANNOT_RUN)


def _run_notebook(path: str, python2: bool) -> int:
    from pycaffe_lite.legacy import notebook

    try:
        cells = notebook.read_cells(path)
    except CaffeError as error:
        _fail(str(error), 1)
    return notebook.run(path, cells, python2)


def _run_module(name: str) -> None:
    sys.path[0] = os.getcwd()
    if not name.partition(".")[0] or not importlib.util.find_spec(name.partition(".")[0]):
        _fail(f"there is no module {name!r}", 1)
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _fail(cause: str, status: int) -> NoReturn:
    print(f"pycaffe-lite: error: {cause}", file=sys.stderr)
    raise SystemExit(status)
