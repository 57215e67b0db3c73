"""Flags that several commands declare and read for themselves."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser, Namespace

from pycaffe_lite import logs
from pycaffe_lite.backend import mode
from pycaffe_lite.errors import require
from pycaffe_lite.ir.options import PRECISIONS
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import Phase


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


def gpu_numbers(text: str) -> list[int]:
    if text == "all":
        from pycaffe_lite.backend.cuda.driver import device_count

        return list(range(device_count()))
    numbers = comma_separated(text)
    require(
        all(map(str.isdecimal, numbers)), f"-gpu takes numbers such as 0,1 or `all`, not {text!r}"
    )
    return list(map(int, numbers))


def gpus_to_use(text: str) -> list[int]:
    """None on a machine that has none, if a recipe asks. Else `use_gpu` says what is missing."""
    if text != "all" and not gpu_numbers(text):
        return []
    return [] if mode._stays_on_cpu() else gpu_numbers(text)


def use_gpu(number: int) -> None:
    mode.set_device(number)
    mode.set_mode_gpu()
    logs.logger.info("Using GPU %d: %s", number, mode.gpu_backend().device.name)


def load_net(options: Namespace, weights: list[str], phase: int) -> Net:
    for number in gpus_to_use(options.gpu)[:1]:
        use_gpu(number)
    net = Net(options.model, phase, options.level, options.stage, dtype=options.dtype)
    for path in weights:
        net.copy_from(path)
    return net
