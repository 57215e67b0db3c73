"""`time --frozen` and `time --precision`: a frozen net's jobs, its speed and its error."""

from __future__ import annotations

import statistics

import numpy as np

from pycaffe_lite.backend.base import Job
from pycaffe_lite.cli import array_files
from pycaffe_lite.errors import require
from pycaffe_lite.freeze.report import Report
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net
from pycaffe_lite.timer import Timer

WARM_UPS = 3
BOX_DECODERS = "DetectionOutput", "Proposal", "BoxOutput", "BoxGroupOutput"


def before_boxes(net: Net) -> list[str]:
    """The outputs, with what goes into box decoding in place of all that comes after it."""
    decoded: set[str] = set()
    names: list[str] = []
    for node in net._graph.nodes:
        if decoded.intersection(node.message.bottom):
            decoded.update(node.message.top)
        elif node.message.type.endswith(BOX_DECODERS):
            names += node.message.bottom
            decoded.update(node.message.top)
    return list(dict.fromkeys(names + [name for name in net.outputs if name not in decoded]))


def fill_inputs(net: Net, files: list[str]) -> None:
    require(
        len(files) in (0, len(net.inputs)), f"give one file for each of the inputs {net.inputs}"
    )
    random = np.random.default_rng(0)
    for position, name in enumerate(net.inputs):
        blob = net.blobs[name]
        values = array_files.read_npy(files[position]) if files else random.random(blob.shape)
        blob.reshape(values.shape)
        blob.data[...] = values
    net.reshape()


def profile(net: Net, precision: str, iterations: int) -> None:
    """Each job's median time, on the inputs that the net holds."""
    inputs = {name: net.blobs[name].const_data for name in net.inputs}
    frozen = net.freeze(precision=precision)
    passes = []
    for _ in range(WARM_UPS + iterations):
        frozen.forward(**inputs)
        passes.append(frozen.describe())
    times: dict[tuple[int, Job], list[float]] = {}
    for report in passes[WARM_UPS:]:
        for position, job in enumerate(report):
            times.setdefault((position, job._replace(milliseconds=0)), []).append(job.milliseconds)
    medians = Report(
        job._replace(milliseconds=statistics.median(spent)) for (_, job), spent in times.items()
    )
    for line in str(medians).splitlines():
        logger.info("%s", line)


def compare(net: Net, precision: str, iterations: int) -> None:
    """On the inputs that the net holds."""
    inputs = {name: net.blobs[name].const_data for name in net.inputs}
    frozen = {name: net.freeze(precision=name) for name in dict.fromkeys(["full", precision])}
    times: dict[str, list[float]] = {name: [] for name in frozen}
    timer = Timer()
    for _ in range(WARM_UPS + iterations):
        for name, each in frozen.items():
            timer.start()
            each.forward(**inputs)
            times[name].append(timer.ms)
    medians = {name: statistics.median(spent[WARM_UPS:]) for name, spent in times.items()}
    for name, median in medians.items():
        logger.info("Frozen forward pass, %s: %g ms.", name, median)
    if precision == "full":
        return
    logger.info("Speed over float32: %.2fx", medians["full"] / medians[precision])
    frozen.clear()
    names = before_boxes(net)
    full, fast = (net.freeze(names, precision=each).forward(**inputs) for each in times)
    for name in names:
        with np.errstate(all="ignore"):
            error = np.abs(fast[name] - full[name]).max(initial=0)
            share = error and error / np.abs(full[name]).max()
        logger.info("Error of %s against float32: %.2g of its largest value", name, share)
