"""Counts what the GPU path asks of a card, with no card: gpu_counts.py NET:BATCH... [--times]

The library's own code runs, above a driver that only counts. A launch is a kernel, a memset, or a
call of cuBLAS or cuDNN, inside a replayed graph or not. Gigabytes are what each of those reads
plus what it writes, as if nothing were cached. `outside_products` leaves out the operands of the
convolutions and matrix products themselves, which no fusing can save. Copies to and from the host
are not counted. A NET may also be a deploy file, or a folder of them. Run it from a checkout.

--times estimates each launch of our own kernels on an H100, from its bytes and from its machine
code. It lists the slow ones, and fails if there is one: a launch that takes over 10 microseconds,
of an operation that takes over three times as long as its bytes.
"""

import argparse
import collections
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
import real_models

sys.path.insert(0, str(Path(__file__).parents[1]))
import pycaffe_lite as caffe
from pycaffe_lite.backend.cuda import libraries
from pycaffe_lite.backend.cuda.kernels import Launch
from pycaffe_lite.proto.reading import read_net
from tests.emulator import counting, timing

WARM_UPS = 4  # layers run one by one, then fused, and then as a graph
SOLVER = 'net: "train" base_lr: 0.01 momentum: 0.9 weight_decay: 0.0005 lr_policy: "fixed"'
MAX_RATIO = 3
MIN_MICROSECONDS = 10


class Counter:
    def __init__(self, estimates_times):
        self.driver = counting.install()
        self.estimates_times = estimates_times
        self.worst = {}
        """For each kernel, the highest ratio among its launches that are not brief."""
        self._estimates = {}

    def count(self, work):
        driver = self.driver
        for _ in range(WARM_UPS):
            work()
        driver.tally.clear()
        work()
        tally = driver.tally
        facts = {
            "launches": tally["launches"],
            "gigabytes": round(tally["bytes"] / 1e9, 3),
            "outside_products": round((tally["bytes"] - tally["in products"]) / 1e9, 3),
            "graphs": tally["graphs"],
        }
        return facts | self._times() if self.estimates_times else facts

    def _estimate(self, launch):
        """Launches that differ only in their addresses are estimated once."""
        launched = counting.described(launch)
        words = np.frombuffer(launched.parameters, "u8")
        numbers = np.where(counting.is_address(words), 1, words).tobytes()
        key = launched._replace(parameters=numbers, contents=None)
        if key not in self._estimates:
            self._estimates[key] = timing.estimate(launched)
        return self._estimates[key]

    def _times(self):
        by_op = collections.defaultdict(list)
        for launch in self.driver.tally:
            if isinstance(launch, Launch):
                by_op[id(launch.op), launch.op_bytes].append((launch, self._estimate(launch)))
        total, floor, slow = 0, 0, set()
        for (_, nbytes), launches in by_op.items():
            for_bytes = nbytes / timing.BYTES_PER_MICROSECOND
            spent = max(for_bytes, sum(found.microseconds for _, found in launches))
            total += spent
            floor += for_bytes
            launch, found = max(launches, key=lambda pair: pair[1].microseconds)
            if found.microseconds < MIN_MICROSECONDS:
                continue
            name, ratio = launch.kernel.name, spent / for_bytes
            self.worst[name] = max(self.worst.get(name, 0), round(ratio, 2))
            if ratio > MAX_RATIO:
                slow.add(
                    f"{name}: {spent:.0f} us, for bytes of {for_bytes:.1f} (instructions "
                    f"{found.issue:.0f}, cache {found.cache:.0f}, waits {found.waits:.0f})"
                )
        return {
            "own_kernels_ms": round(total / 1000, 3),
            "their_bytes_ms": round(floor / 1000, 3),
            "slow": sorted(slow),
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


def count_known(counter, graph):
    Path("deploy").write_text(formats.prototxt(graph))
    net = caffe.Net("deploy", caffe.TEST)
    (name,) = net.inputs
    shape = net.blobs[name].shape
    feed = {name: np.zeros(shape, np.float32)}
    frozen = net.freeze()
    results = {
        "forward": counter.count(lambda: net.forward(**feed)),
        "frozen": counter.count(lambda: frozen.forward(**feed)),
    }
    caffe.set_gpu_graphs(False)
    with contextlib.suppress(ValueError):  # a net that takes one size
        results["frozen"]["new_size_ms"] = milliseconds_for_a_new_size(frozen, name, shape)
    caffe.set_gpu_graphs(True)
    Path("train").write_text(formats.prototxt(graph, net.blobs[graph.output].shape))
    Path("solver").write_text(SOLVER)
    solver = caffe.SGDSolver("solver")
    return results | {"step": counter.count(lambda: solver.step(1))}


def count_file(counter, path, batch):
    """With no loss to start from, the gradients come from the outputs."""
    net = caffe.Net(path, caffe.TEST)
    first = net.blobs[net.inputs[0]]
    if batch:
        first.reshape(batch, *first.shape[1:])
    feed = {key: np.zeros(net.blobs[key].shape, np.float32) for key in net.inputs}
    frozen = net.freeze()
    results = {
        "forward": counter.count(lambda: net.forward(**feed)),
        "frozen": counter.count(lambda: frozen.forward(**feed)),
    }
    learner = caffe.Net(trainable(path, net), caffe.TRAIN)
    for key, array in feed.items():
        learner.blobs[key].reshape(*array.shape)
    return results | {"both ways": counter.count(lambda: (learner.forward(), learner.backward()))}


def trainable(path, net):
    """Without the layers of the TRAIN phase alone, whose labels the race does not give."""
    message = read_net(path)
    for index in reversed(range(len(message.layer))):
        if message.layer[index].name not in net.layer_dict:
            del message.layer[index]
    message.force_backward = True
    return message


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="+", metavar="NET:BATCH")
    parser.add_argument("--times", action="store_true")
    parser.add_argument("--without-cudnn", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    counter, root, table = Counter(options.times), Path.cwd(), {}
    if options.without_cudnn:
        libraries.find_cudnn = lambda: None
    caffe.set_mode_gpu()
    caffe.set_gpu_graphs(True)
    works = []
    for work in options.work:
        name, colon, numbers = work.partition(":")
        works += [each + colon + numbers for each in real_models.listed([name])]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for work in works:
            name, *numbers = work.split(":")
            numbers = list(map(int, numbers))
            if name in nets.NETS:
                table[work] = count_known(counter, nets.NETS[name](*numbers or [1]))
            else:
                table[work] = count_file(counter, root / name, numbers and numbers[0])
            for kind, facts in table[work].items():
                cells = (f"{key} {value};" for key, value in facts.items() if key != "slow")
                print(f"{real_models.title(work):15} {kind:9}", *cells, flush=True)
                for line in facts.get("slow", ()):
                    print("    SLOW", line)
        os.chdir(root)
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    if options.times:
        print("Each kernel's worst time over its bytes':", counter.worst)
    return max(counter.worst.values(), default=0) > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main())
