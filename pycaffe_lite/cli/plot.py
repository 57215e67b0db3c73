"""`plot`: learning curves from a training log, ours or Caffe's."""

from __future__ import annotations

import io
import re
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from pycaffe_lite.cli.outputs import Product, require_replaceable
from pycaffe_lite.errors import import_extra, require
from pycaffe_lite.files import replacing
from pycaffe_lite.names import printable
from pycaffe_lite.proto.opening import opened

_NUMBER = r"(-?(?:nan|inf|\d+(?:\.\d+)?(?:e[+-]?\d+)?))"
_ITERATION = re.compile(
    rf"Iteration (\d+)(?: \([^)]*\))?, (?:loss = {_NUMBER}|Testing net \(#(\d+)\))"
)
_OUTPUT = re.compile(rf"(Train|Test) net output #\d+: (.+?) = {_NUMBER}( \(\*)?")
# What follows this is the message. Only its start counts, since a name in it can say anything.
_PREFIX = re.compile(r"[IWEF]\d{4,8} [\d:.]+ +\d+ [\w.]+:\d+\] +")
MAX_LINE_LENGTH = 16 * 2**20

Curves = dict[str, dict[int, float]]


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("log", help="what `train` wrote to standard error")
    parser.add_argument("-o", "--output", help="a .png, .svg or .pdf; default: LOG.png")


def _find(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    prefix = _PREFIX.search(line)
    return pattern.match(line, prefix.end()) if prefix else pattern.search(line)


def _lines(log: TextIO) -> Iterator[str]:
    while line := log.readline(MAX_LINE_LENGTH + 1):
        require(len(line) <= MAX_LINE_LENGTH, "this is not a log: a line is longer than 16 MiB")
        yield line


def read_curves(lines: Iterable[str]) -> tuple[Curves, Curves]:
    """The losses, and the other outputs, such as accuracy."""
    losses: Curves = defaultdict(dict)
    others: Curves = defaultdict(dict)
    iteration, test_net = 0, "test"
    for line in lines:
        if match := _find(_ITERATION, line):
            iteration = int(match[1])
            if match[2]:
                losses["train loss"][iteration] = float(match[2])
            else:
                test_net = "test" if match[3] == "0" else f"test #{match[3]}"
        elif match := _find(_OUTPUT, line):
            role, name, value, is_loss = match.groups()
            if role == "Test" or not is_loss:
                label = f"{test_net if role == 'Test' else 'train'} {printable(name)}"
                (losses if is_loss else others)[label].setdefault(iteration, float(value))
    return losses, others


def plot(options: Namespace) -> None:
    """Draw loss and accuracy from a training log."""
    target = options.output or f"{options.log}.png"
    require_replaceable(target, Product.PICTURE)
    with opened(options.log) as file, io.TextIOWrapper(file, errors="replace") as log:
        found = zip(["loss", "accuracy"], read_curves(_lines(log)), strict=True)
        panels = {title: curves for title, curves in found if curves}
        require(
            panels, "there are no training lines here; `train` logs to standard error (2> FILE)"
        )
    figure = import_extra("matplotlib.figure", "plot").Figure((6 * len(panels), 4), layout="tight")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for label, points in curves.items():
            axes.plot(
                *zip(*sorted(points.items()), strict=True), ".-", label=label.replace("$", r"\$")
            )
        axes.set(xlabel="iteration", title=title)
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(target) as partial:
        kind = Path(target).suffix[1:].lower()
        require(
            kind in ("png", "svg", "pdf", "jpg", "jpeg"),
            "the name must end in .png, .svg, .pdf or .jpg",
        )
        figure.savefig(content := io.BytesIO(), format=kind)
        partial.write_bytes(content.getvalue())
    print(f"Wrote {target}")
