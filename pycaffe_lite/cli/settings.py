"""Flags that set something for the whole process, before a command's action runs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from pycaffe_lite.layer.forks.choice import FORKS


def add_python_layers(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--python-layers",
        action="store_true",
        help="import the modules that Python layers name, also in run, export and dnn",
    )
    either.add_argument(
        "--no-python-layers",
        action="store_true",
        help="import no module, and write no file, that a layer names",
    )


def add_python2(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--python2", action="store_true", help="read your own scripts and layers as Python 2"
    )


def add_fork(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fork", choices=FORKS, help="whose meaning a layer has, where its type has several"
    )


def add_no_file_writes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-file-writes", action="store_true", help="write no file that a layer names"
    )


def add_exact(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--exact", action="store_true", help="convolve by plain sums of products, without Winograd"
    )


def calls(options: Namespace) -> tuple[tuple[str, object], ...]:
    """For each flag that is given, the package's function that it stands for, and the argument."""
    by_flag = {
        "python_layers": ("allow_python_layers", True),
        "no_python_layers": ("allow_python_layers", False),
        "no_file_writes": ("allow_file_writes", False),
        "fork": ("set_fork", getattr(options, "fork", None)),
        "exact": ("set_exact_math", True),
    }
    return tuple(call for flag, call in by_flag.items() if getattr(options, flag, None))
