"""The `pycaffe-lite` command. A command is an action and a declaration of its arguments."""

from __future__ import annotations

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from pycaffe_lite.cli import settings, tools
from pycaffe_lite.cli.parsing import Command, parse
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.names import printable

LOADS_A_NET = (settings.add_python_layers, settings.add_python2, settings.add_fork)
RUNS_A_NET = (*LOADS_A_NET, settings.add_exact)
LETS_LAYERS_WRITE = (*RUNS_A_NET, settings.add_no_file_writes)

COMMANDS = {
    "run": Command("Run a net on pictures or arrays", "run", "run", "declare", RUNS_A_NET),
    "train": Command("Train a net", "train", "train", "declare", LETS_LAYERS_WRITE),
    "test": Command("Score a trained net", "measure", "test", "declare_test", LETS_LAYERS_WRITE),
    "time": Command("Time each layer", "measure", "time", "declare_time", LETS_LAYERS_WRITE),
    "summary": Command(
        "List shapes, parameters and operations", "summary", "summary", "declare", LOADS_A_NET
    ),
    "draw": Command("Draw a net's graph", "files", "draw", "declare_draw", LOADS_A_NET),
    "upgrade": Command(
        "Rewrite an old file in the current format",
        "files",
        "upgrade",
        "declare_upgrade",
        LOADS_A_NET,
    ),
    "export": Command("Write a net as ONNX", "files", "export", "declare_export", RUNS_A_NET),
    "exec": Command(
        "Run an old script, notebook or command, unedited",
        "script",
        "execute",
        "declare",
        LETS_LAYERS_WRITE,
    ),
    "make-root": Command(
        "Lay out a $CAFFE_ROOT for a project's scripts", "root", "make_root", "declare"
    ),
    "plot": Command("Draw loss and accuracy from a training log", "plot", "plot", "declare"),
    "convert_imageset": Command(
        "Make a database of pictures and labels", "convert", "convert_imageset", "declare_imageset"
    ),
    "convert_annoset": Command(
        "Make a database for SSD", "convert", "convert_annoset", "declare_annoset"
    ),
    "convert_mnist_data": Command(
        "Make a database of MNIST's files", "raw_datasets", "convert_mnist_data", "declare_mnist"
    ),
    "convert_mnist_siamese_data": Command(
        "Make one of pairs of them", "raw_datasets", "convert_mnist_siamese_data", "declare_siamese"
    ),
    "convert_cifar_data": Command(
        "Make databases of CIFAR-10's files", "raw_datasets", "convert_cifar_data", "declare_cifar"
    ),
    "get_image_size": Command(
        "List pictures' sizes for SSD", "ssd_lists", "get_image_size", "declare_sizes"
    ),
    "create_label_map": Command(
        "Write a label map for SSD", "ssd_lists", "create_label_map", "declare_label_map"
    ),
    "compute_image_mean": Command(
        "Average the images of a database", "datasets", "compute_image_mean", "declare_mean"
    ),
    "extract_features": Command(
        "Write chosen blobs to databases",
        "datasets",
        "extract_features",
        "declare_extract",
        LETS_LAYERS_WRITE,
    ),
    "device_query": Command(
        "Describe the GPUs, or say what is missing", "measure", "device_query", "declare_query"
    ),
}
INTERRUPTED, BROKEN_PIPE = 130, 141


def _set_up(name: str, options: Namespace, is_tool: bool) -> None:
    from pycaffe_lite.cli import script
    from pycaffe_lite.legacy.setup import Setup

    python2 = getattr(options, "python2", False)
    setup = Setup(is_script=is_tool, python2=python2, settings=settings.calls(options))
    if name == "exec":
        setup = script.with_target(setup, options)
    setup = setup.with_inherited()
    setup.apply()
    if name == "exec":
        setup.export()
    if python2:
        from pycaffe_lite.legacy.python2 import importing

        importing.translator()  # a missing extra is reported now


def main(arguments: Sequence[str] | None = None) -> int:
    tool = tools.named_by(sys.argv[0]) if arguments is None else None
    words = sys.argv[1:] if arguments is None else arguments
    name, options = parse(COMMANDS, [*(tool.words if tool else ()), *words])
    try:
        _set_up(name, options, is_tool=bool(tool))
    except CaffeError as error:
        print(f"pycaffe-lite: error: {error}", file=sys.stderr)
        return 1
    if name == "exec":  # a script's errors keep their tracebacks
        return COMMANDS[name].run(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name can be any bytes
    try:
        status = COMMANDS[name].run(options)
        sys.stdout.flush()
    except (CaffeError, MemoryError) as error:
        print(f"pycaffe-lite: error: {error or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # it would fail at exit too
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        print(f"pycaffe-lite: error: {printable(str(error))}", file=sys.stderr)
        return 1
    return status
