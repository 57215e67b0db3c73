"""Counts what the GPU path asks of a card, with no card: gpu_counts.py NET:BATCH... [--json FILE]

The library's own code runs, above a driver that only counts. A launch is a kernel, a memset, or a
call of cuBLAS or cuDNN, inside a replayed graph or not. Gigabytes are what each of those reads
plus what it writes, as if nothing were cached. `outside_products` leaves out the operands of the
convolutions and matrix products themselves, which no fusing can save. Copies to and from the host
are not counted. A NET may also be a deploy file. Run it from a checkout.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import formats
import nets
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
import pycaffe_lite as caffe
from tests.emulator import counting

WARM_UPS = 4  # layers run one by one, then fused, and then as a graph
SOLVER = 'net: "train" base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005 lr_policy: "fixed"'


def counted(driver, work):
    for _ in range(WARM_UPS):
        work()
    driver.tally.clear()
    work()
    tally = driver.tally
    return {
        "launches": tally["launches"],
        "gigabytes": round(tally["bytes"] / 1e9, 3),
        "outside_products": round((tally["bytes"] - tally["in products"]) / 1e9, 3),
        "graphs": tally["graphs"],
    }


def milliseconds_for_a_new_size(frozen, name, shape):
    """Beyond a repeat, on the host, with the emulated libraries' own time."""
    times = []
    for fewer in range(1, 8):
        x = np.zeros((1, shape[1], *(side - 8 * fewer for side in shape[2:])), np.float32)
        marks = [time.perf_counter()]
        for _ in range(2):
            frozen.forward(**{name: x})
            marks.append(time.perf_counter())
        times.append(2 * marks[1] - marks[0] - marks[2])
    return round(1000 * statistics.median(times), 1)


def count(driver, work, root):
    name, *numbers = work.split(":")
    numbers = list(map(int, numbers)) or [1]
    graph = nets.NETS[name](*numbers) if name in nets.NETS else None
    if graph:
        Path("deploy").write_text(formats.prototxt(graph))
    net = caffe.Net("deploy" if graph else root / name, caffe.TEST)
    first = net.blobs[net.inputs[0]]
    first.reshape(numbers[0], *first.shape[1:])
    feed = {key: np.zeros(net.blobs[key].shape, np.float32) for key in net.inputs}
    frozen = net.freeze()
    results = {
        "forward": counted(driver, lambda: net.forward(**feed)),
        "frozen": counted(driver, lambda: frozen.forward(**feed)),
    }
    caffe.set_gpu_graphs(False)
    with contextlib.suppress(ValueError):  # a net that takes one size
        spent = milliseconds_for_a_new_size(frozen, net.inputs[0], first.shape)
        results["frozen"]["new_size_ms"] = spent
    caffe.set_gpu_graphs(True)
    if graph:
        Path("train").write_text(formats.prototxt(graph, net.blobs[graph.output].shape))
        Path("solver").write_text(SOLVER)
        solver = caffe.SGDSolver("solver")
        results["step"] = counted(driver, lambda: solver.step(1))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="+", metavar="NET:BATCH")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    driver, root, table = counting.install(), Path.cwd(), {}
    caffe.set_mode_gpu()
    caffe.set_gpu_graphs(True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for work in options.work:
            table[work] = count(driver, work, root)
            for kind, facts in table[work].items():
                print(f"{work:15} {kind:8}", *(f"{key} {value};" for key, value in facts.items()))
        os.chdir(root)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))


if __name__ == "__main__":
    main()
