"""Parses the command line, in argparse's spellings and in those of Caffe's tools."""

from __future__ import annotations

import importlib
import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pycaffe_lite.version import __version__

PROGRAM = "pycaffe-lite"
TRUTHS = dict.fromkeys(["1", "t", "true", "y", "yes"], True)
TRUTHS |= dict.fromkeys(["0", "f", "false", "n", "no"], False)


class Command(NamedTuple):
    """It names its functions, so that only the command which runs is imported."""

    summary: str
    module: str
    action: str
    declaration: str
    settings: tuple[Callable[[ArgumentParser], object], ...] = ()

    def _function(self, name: str) -> Any:
        return getattr(importlib.import_module(f"pycaffe_lite.cli.{self.module}"), name)

    def declare_all(self, parser: ArgumentParser) -> None:
        parser.description = self._function(self.action).__doc__
        for declare in self._function(self.declaration), *self.settings:
            declare(parser)

    def run(self, options: Namespace) -> int:
        return self._function(self.action)(options) or 0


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
    for position, (before, name) in enumerate(itertools.pairwise(["", *words])):
        if name in commands and ("=" in before or not before.startswith("-")):
            parser = ArgumentParser(prog=f"{PROGRAM} {name}", allow_abbrev=False)
            commands[name].declare_all(parser)
            rest = words[:position] + words[position + 1 :]
            if name == "exec":
                return name, parser.parse_args(rest)
            respelled = [new for word in rest for new in _respelled(parser, word)]
            options = parser.parse_intermixed_args(respelled)
            options.words = words
            return name, options
    _overview(commands).parse_args(words or ["--help"])  # prints the help, version or mistake
    raise SystemExit("give a command")


def _overview(commands: Mapping[str, Command]) -> ArgumentParser:
    parser = ArgumentParser(prog=PROGRAM, description="Runs, trains and exports Caffe models.")
    parser.add_argument(
        "--version", "-version", action="version", version=f"%(prog)s {__version__}"
    )
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in commands.items():
        choices.add_parser(name, help=command.summary)
    return parser
