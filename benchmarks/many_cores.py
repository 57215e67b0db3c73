"""Computes how a frozen net would scale to more cores than this machine has.

    many_cores.py [--cores 16] NET[:BATCH[:SIZE]] ...

It plans the net for that many threads, and times each task on one. The tasks of each job are then
dealt to the cores as the pool would deal them, with a barrier after the job. The efficiency is the
time of the plan for one thread, over the cores times that. Cores that contend for memory, and data
that moves between their caches, are not counted: the figure is computed, and is an upper bound.
"""

import argparse
import heapq
import time

import formats
import nets
import numpy as np
from google.protobuf import text_format

import pycaffe_lite as caffe
from pycaffe_lite.backend.cpu._plan import record_tasks
from pycaffe_lite.freeze.frozen import FrozenNet

BARRIER_NANOSECONDS = 2000  # to post a job to spinning workers, and to see the last one finish
ROUNDS = 7
LOG_ENTRIES = 2**16


def finishing_time(tasks: np.ndarray, cores: int) -> float:
    ends = [0.0] * cores
    for task in tasks:
        heapq.heapreplace(ends, ends[0] + task)
    return max(ends) + BARRIER_NANOSECONDS * (len(tasks) > 1)


def jobs_of(log: np.ndarray) -> list[np.ndarray]:
    jobs = []
    while len(log):
        count = int(log[0])
        jobs.append(log[1 : 1 + count])
        log = log[1 + count :]
    return jobs


def recorded(frozen: FrozenNet, x: np.ndarray, threads: int) -> tuple[np.ndarray, int]:
    """One pass's log, and the nanoseconds that it spent outside the tasks."""
    caffe.set_num_threads(threads)
    room = np.ones(LOG_ENTRIES, np.int64)  # touched now, so that no page fault is timed
    times = []

    def timed_pass() -> None:
        times.append(time.perf_counter_ns())
        frozen.forward(data=x)
        times.append(time.perf_counter_ns())

    log = np.array(record_tasks(timed_pass, room))
    elapsed = times[1] - times[0]
    return log, elapsed - sum(job.sum() for job in jobs_of(log))


def frozen_net(graph: nets.Graph) -> FrozenNet:
    spec = text_format.Parse(formats.prototxt(graph), caffe.proto.caffe_pb2.NetParameter())
    net = caffe.Net(spec, caffe.TEST)
    for key, values in graph.weights.items():
        layer, index = key.split(".")
        net.params[layer][int(index)].data[...] = values
    return net.freeze()


def report(work: str, cores: int) -> None:
    name, *sizes = work.split(":")
    graph = nets.NETS[name](*map(int, sizes or [1]))
    frozen = frozen_net(graph)
    x = np.random.default_rng(0).standard_normal(graph.shape, np.float32)
    rounds = [[recorded(frozen, x, threads) for threads in (1, cores)] for _ in range(ROUNDS)]
    del rounds[0]  # which also packed the weights
    single, many = (jobs_of(np.min([each[i][0] for each in rounds], axis=0)) for i in (0, 1))
    serial = min(each[1][1] for each in rounds)
    alone = serial + sum(job.sum() for job in single)
    tasks = sum(job.sum() for job in many)
    together = serial + sum(finishing_time(job, cores) for job in many)
    barriers = BARRIER_NANOSECONDS * sum(len(job) > 1 for job in many)
    waiting = together - serial - barriers - tasks / cores
    further_work = (serial + tasks - alone) / cores
    shares = [alone / cores, serial, barriers, waiting, further_work]
    print(f"| {work} |", " | ".join(f"{share / together:.0%}" for share in shares), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", nargs="+")
    parser.add_argument("--cores", type=int, default=16)
    options = parser.parse_args()
    print("| Net | Efficiency | Serial | Barriers | Waiting | Work added by cutting |")
    print("| --- |" + " ---: |" * 5)
    for work in options.work:
        report(work, options.cores)


if __name__ == "__main__":
    main()
