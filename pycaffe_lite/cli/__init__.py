"""The `pycaffe-lite` command. A command is an action and a declaration of its arguments."""

from __future__ import annotations

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from pycaffe_lite.cli import (
    convert,
    datasets,
    files,
    flags,
    measure,
    plot,
    run,
    script,
    summary,
    train,
)
from pycaffe_lite.cli.flags import Command, parse
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.legacy.setup import Setup
from pycaffe_lite.names import printable

LOADS_A_NET = (flags.add_python_layers, flags.add_python2, flags.add_fork)
RUNS_A_NET = (*LOADS_A_NET, flags.add_exact)
LETS_LAYERS_WRITE = (*RUNS_A_NET, flags.add_no_file_writes)

COMMANDS = {
    "run": Command(run.run, run.declare, RUNS_A_NET),
    "train": Command(train.train, train.declare, LETS_LAYERS_WRITE),
    "test": Command(measure.test, measure.declare_test, LETS_LAYERS_WRITE),
    "time": Command(measure.time, measure.declare_time, LETS_LAYERS_WRITE),
    "summary": Command(summary.summary, summary.declare, LOADS_A_NET),
    "draw": Command(files.draw, files.declare_draw, LOADS_A_NET),
    "upgrade": Command(files.upgrade, files.declare_upgrade, LOADS_A_NET),
    "export": Command(files.export, files.declare_export, RUNS_A_NET),
    "exec": Command(script.execute, script.declare, LETS_LAYERS_WRITE),
    "plot": Command(plot.plot, plot.declare),
    "convert_imageset": Command(convert.convert_imageset, convert.declare_imageset),
    "convert_annoset": Command(convert.convert_annoset, convert.declare_annoset),
    "compute_image_mean": Command(datasets.compute_image_mean, datasets.declare_mean),
    "extract_features": Command(
        datasets.extract_features, datasets.declare_extract, LETS_LAYERS_WRITE
    ),
    "device_query": Command(measure.device_query, measure.declare_query),
}
INTERRUPTED, BROKEN_PIPE = 130, 141


def _setup_for(name: str, options: Namespace) -> Setup:
    if name == "exec":
        return script.setup_for(options)
    return Setup(python2=getattr(options, "python2", False))


def main(arguments: Sequence[str] | None = None) -> int:
    name, options = parse(COMMANDS, list(sys.argv[1:] if arguments is None else arguments))
    flags.apply_shared(options)
    try:
        _setup_for(name, options).apply()
    except CaffeError as error:
        print(f"pycaffe-lite: error: {error}", file=sys.stderr)
        return 1
    if name == "exec":  # a script's errors keep their tracebacks
        return COMMANDS[name].action(options) or 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name can be any bytes
    try:
        status = COMMANDS[name].action(options) or 0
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
