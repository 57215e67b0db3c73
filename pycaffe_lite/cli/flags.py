"""Parses the command line, in argparse's spellings and in those of Caffe's tools."""

from __future__ import annotations

import argparse
import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pycaffe_lite import logs, permissions
from pycaffe_lite.backend import mode
from pycaffe_lite.errors import require
from pycaffe_lite.freeze.frozen import PRECISIONS
from pycaffe_lite.ir.exactness import set_exact_math
from pycaffe_lite.layer.forks.dialects import FORKS, set_fork
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import Phase
from pycaffe_lite.version import __version__

TRUTHS = dict.fromkeys(["1", "t", "true", "y", "yes"], True)
TRUTHS |= dict.fromkeys(["0", "f", "false", "n", "no"], False)


class Command(NamedTuple):
    action: Callable[[Namespace], int | None]
    declare: Callable[[ArgumentParser], object]
    shared: tuple[Callable[[ArgumentParser], object], ...] = ()  # flags for `apply_shared`

    def declare_all(self, parser: ArgumentParser) -> None:
        for declare in self.declare, *self.shared:
            declare(parser)


def _respelled(parser: ArgumentParser, word: str) -> list[str]:
    """gflags also takes -name, --switch=false and --noswitch."""
    name, equals, value = word.lstrip("-").partition("=")
    actions = parser._option_string_actions
    if not word.startswith("-"):
        return [word]
    if f"--{name}" not in actions:
        switch = actions.get(f"--{name.removeprefix('no')}")
        return [] if switch and switch.nargs == 0 else [word]
    if actions[f"--{name}"].nargs == 0 and value.lower() in TRUTHS:
        return [f"--{name}"] * TRUTHS[value.lower()]
    return [f"--{name}{equals}{value}"]


def parse(commands: Mapping[str, Command], words: list[str]) -> tuple[str, Namespace]:
    parser = ArgumentParser(
        prog="pycaffe-lite", description="Runs, trains and exports Caffe models."
    )
    parser.add_argument(
        "--version", "-version", action="version", version=f"%(prog)s {__version__}"
    )
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in commands.items():
        text = command.action.__doc__ or ""
        own = choices.add_parser(
            name, help=text.split("\n")[0], description=text, allow_abbrev=False
        )
        command.declare_all(own)
    for position, (before, name) in enumerate(itertools.pairwise(["", *words])):
        if name in commands and ("=" in before or not before.startswith("-")):
            own, rest = choices.choices[name], words[:position] + words[position + 1 :]
            if name == "exec":
                return name, own.parse_args(rest)
            options = own.parse_intermixed_args([new for w in rest for new in _respelled(own, w)])
            options.words = words
            return name, options
    parser.parse_args(words or ["--help"])  # prints the help, the version or the mistake
    raise SystemExit("give a command")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def comma_separated(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def add_state(parser: ArgumentParser) -> None:
    parser.add_argument("--level", type=int, help="the level, for include and exclude rules")
    parser.add_argument(
        "--stage", type=comma_separated, default=[], help="stages, with commas between"
    )


def add_phase(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument("--phase", type=str.upper, choices=Phase.keys(), default=default)


def add_compute(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--gpu", default="", metavar="IDS", help="device numbers, with commas between, or `all`"
    )
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")


def add_precision(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--precision", choices=PRECISIONS, help=purpose)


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


def apply_shared(options: Namespace) -> None:
    if getattr(options, "python_layers", False):
        permissions.allow_python_layers(True)
    if getattr(options, "no_python_layers", False):
        permissions.allow_python_layers(False)
    if getattr(options, "no_file_writes", False):
        permissions.allow_file_writes(False)
    if getattr(options, "fork", None):
        set_fork(options.fork)
    if getattr(options, "exact", False):
        set_exact_math(True)


def gpu_numbers(text: str) -> list[int]:
    if text == "all":
        from pycaffe_lite.backend.cuda.driver import device_count

        return list(range(device_count()))
    numbers = comma_separated(text)
    require(
        all(map(str.isdecimal, numbers)), f"-gpu takes numbers such as 0,1 or `all`, not {text!r}"
    )
    return list(map(int, numbers))


def use_gpu(number: int) -> None:
    mode.set_device(number)
    mode.set_mode_gpu()
    logs.logger.info("Using GPU %d: %s", number, mode.gpu_backend().device.name)


def load_net(options: Namespace, weights: list[str], phase: int) -> Net:
    for number in gpu_numbers(options.gpu)[:1]:
        use_gpu(number)
    net = Net(options.model, phase, options.level, options.stage, dtype=options.dtype)
    for path in weights:
        net.copy_from(path)
    return net
