"""Computes how a net would scale to more cores than this machine has.

    many_cores.py NET[:BATCH[:SIZE]] ... [--cores 16] [--isa avx2] [--what frozen] [--json FILE]

A net is one of nets.py, or a prototxt, which is cut before its box decoding. It is planned for that
many threads, and each task is timed on one. schedule.py then deals the tasks to the cores as the
pool would. The efficiency is the time of the plan for one thread, over the cores times that.
Cores that contend for memory, and data that moves between their caches, are not counted: the figure
is computed, and is an upper bound. --check compares it with the clock, on the cores that are here.
--what forward is Net.forward, and --what step is a solver step, for the nets of nets.py.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import formats
import nets
import numpy as np
import schedule
from google.protobuf import text_format

import pycaffe_lite as caffe
from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu._kernels import supported_isas
from pycaffe_lite.backend.cpu._plan import record_tasks
from pycaffe_lite.backend.cpu.backend import CpuBackend
from pycaffe_lite.cli.precision import before_boxes
from pycaffe_lite.freeze.frozen import FrozenNet

ROUNDS = 7
LOG_ENTRIES = 2**20
Pass = Callable[[], object]


def with_weights(net: caffe.Net, graph: nets.Graph) -> caffe.Net:
    for key, values in graph.weights.items():
        layer, index = key.split(".")
        net.params[layer][int(index)].data[...] = values
    return net


def net_of(graph: nets.Graph) -> caffe.Net:
    spec = text_format.Parse(formats.prototxt(graph), caffe.proto.caffe_pb2.NetParameter())
    return with_weights(caffe.Net(spec, caffe.TEST), graph)


def solver_of(graph: nets.Graph) -> caffe.SGDSolver:
    net = net_of(graph)
    text = formats.prototxt(graph, tuple(net.blobs[net.outputs[0]].shape))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "solver.prototxt")
        path.write_text(f'net_param {{ {text} }} base_lr: 1e-9 momentum: 0.9 lr_policy: "fixed"')
        solver = caffe.SGDSolver(path)
    with_weights(solver.net, graph)
    solver.net.blobs["data"].data[...] = np.random.default_rng(0).standard_normal(graph.shape)
    return solver


def frozen_net(graph: nets.Graph) -> FrozenNet:
    return net_of(graph).freeze()


def loaded(name: str, sizes: list[int]) -> caffe.Net:
    if not name.endswith(".prototxt"):
        return net_of(nets.NETS[name](*sizes))
    net = caffe.Net(name, caffe.TEST)
    image = net.blobs[net.inputs[0]]
    image.reshape(sizes[0], image.shape[1], *(sizes[1:] or tuple(image.shape)[2:]))
    net.reshape()
    random = np.random.default_rng(0)
    for blob in (blob for blobs in net.params.values() for blob in blobs):
        spread = (len(blob.data) / blob.count) ** 0.5
        blob.data[...] = (
            spread * random.standard_normal(blob.shape, np.float32) if spread < 1 else 1
        )
    return net


def pass_of(work: str, what: str) -> Pass:
    name, *given = work.split(":")
    sizes = list(map(int, given or [1]))
    if what == "step":
        solver = solver_of(nets.NETS[name](*sizes))
        return lambda: solver.step(1)
    net = loaded(name, sizes)
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal(net.blobs[name].shape, np.float32) for name in net.inputs}
    if what == "frozen":
        frozen = net.freeze(before_boxes(net))
        return lambda: frozen.forward(**feed)
    return lambda: net.forward(**feed)


def nanoseconds(run: Pass) -> int:
    started = time.perf_counter_ns()
    run()
    return time.perf_counter_ns() - started


def task_time(tables: list[list[schedule.Job]]) -> int:
    return sum(job.nanoseconds.sum() for jobs in tables for job in jobs)


class Computed(NamedTuple):
    """In nanoseconds."""

    whole: float
    serial: float
    tasks: float
    measured: float


def computed(run: Pass, counts: list[int]) -> list[Computed]:
    """For each count of cores, from each task's least time. They take turns, since speeds drift."""
    room = np.ones(LOG_ENTRIES, np.int64)  # touched now, so that no page fault is timed
    logs, serial, measured = ({count: [] for count in counts} for _ in range(3))
    usual = caffe.get_num_threads()
    for _ in range(ROUNDS):
        for count in counts:
            caffe.set_num_threads(count)
            elapsed = []
            record_tasks(lambda: (run(), run()), room)  # a Net binds its layers anew
            log = np.array(record_tasks(lambda to=elapsed: to.append(nanoseconds(run)), room))
            measured[count].append(nanoseconds(run) if count <= usual else math.nan)
            logs[count].append(log)
            serial[count].append(elapsed[0] - task_time(schedule.tables_of(log)))
    caffe.set_num_threads(usual)
    results = []
    for count in counts:
        tables = schedule.tables_of(np.min(logs[count], axis=0))
        outside = min(serial[count])
        whole = outside + sum(schedule.finishing_time(jobs, count) for jobs in tables)
        results.append(Computed(whole, outside, task_time(tables), min(measured[count])))
    return results


def main() -> None:
    isas = {isa.name: isa for isa in supported_isas()}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", nargs="+")
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--isa", choices=isas, default=next(iter(isas)))
    parser.add_argument("--what", choices=["frozen", "forward", "step"], default="frozen")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    cores = options.cores
    checked = sorted({1, caffe.get_num_threads()}) if options.check else []
    titles = ["Efficiency", "Serial", "Waiting", "Work added by cutting"]
    titles += [f"Computed over measured, {count} core(s)" for count in checked]
    print("| Net |", " | ".join(titles), "|\n| --- |" + " ---: |" * len(titles))
    efficiencies = {}
    for work in options.work:
        with mode.running_on(CpuBackend(isas[options.isa])):
            counts = sorted({1, cores, *checked})
            found = dict(zip(counts, computed(pass_of(work, options.what), counts), strict=True))
        whole, serial, tasks, _ = found[cores]
        ideal = found[1].whole / cores
        parts = [ideal, serial, whole - serial - tasks / cores, (tasks - found[1].tasks) / cores]
        cells = [f"{part / whole:.0%}" for part in parts]
        cells += [f"{found[count].whole / found[count].measured:.2f}" for count in checked]
        name = Path(work.split(":")[0]).stem
        efficiencies[name] = round(ideal / whole, 3)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if options.json:
        options.json.write_text(json.dumps(efficiencies, indent=1))


if __name__ == "__main__":
    main()
