"""Fits the costs of the CPU's cost model, and shows how often it picks the fastest algorithm.

    fit_costs.py [--isa avx2] [--count N] [--seed N] [--times FILE] [--write]

It times every algorithm that applies on random convolutions: half of them of usual shapes, half of
any. Without --write, it judges the costs that are in use. With it, it fits new ones on three
quarters of the problems, judges them on the rest, and stores them in backend/cpu/costs.json.
--times keeps the measurements, so that a changed model is fitted again without waiting.
"""

import argparse
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import random_layers
import scipy.optimize

from pycaffe_lite.backend.cpu import costs
from pycaffe_lite.backend.cpu._kernels import supported_isas
from pycaffe_lite.backend.cpu.backend import CpuBackend
from pycaffe_lite.backend.cpu.conv import algorithms, trimming
from pycaffe_lite.backend.cpu.conv.problem import Problem
from pycaffe_lite.backend.cpu.elementwise import COPY
from pycaffe_lite.backend.cpu.machine import Machine, machine_for
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.options import process
from pycaffe_lite.ir.steps import Segment, Step, Value
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.ir.windows import Windows, convolution_windows

FLOAT = np.dtype(np.float32)
HOPELESS = 5  # an algorithm that should take this many times as long as the best is not timed
MAX_BALLAST = 6_000_000  # floats
NANOSECONDS_EACH = 4e6
USUAL_KERNELS = [(1, 1), (1, 2), (3, 2), (5, 1), (2, 1), (4, 2), (7, 2), (1, 1), *[(3, 1)] * 4]
Times = dict[str, float]  # nanoseconds, by algorithm


def usual_problem(random: np.random.Generator) -> Problem:
    """As in the well-known nets."""
    while True:
        widths = [3, 8, 16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 1024]
        channels, filters = map(int, random.choice(widths, 2))
        kernel, stride = USUAL_KERNELS[random.integers(len(USUAL_KERNELS))]
        axes = 3 if random.random() < 0.1 else 2
        side = int(random.choice([3, 4, 5, 7, 8, 10, 14, 19, 28, 38, 56, 75, 112, 160, 224]))
        settings = side, kernel, (kernel - 1) // 2, stride, 1
        windows = Windows(*((value,) * axes for value in settings))
        images = int(random.choice([1, 1, 1, 1, 2, 4, 16]))
        problem = Problem(windows, images, 1, channels, filters)
        if kernel > 1 and channels > 3 and random.random() < 0.25:
            problem = Problem(windows, images, channels, 1, 1)
        if kernel in (2, 4) and stride == 2 and random.random() < 0.5:
            problem = problem._replace(direction=ops.Direction.BACKWARD_DATA)
        products = problem.positions * problem.weight_floats
        largest = max(problem.image_floats, problem.output_floats, problem.weight_floats)
        if side >= kernel and 2e5 < products < 1e9 and largest < 5e6:
            return problem


def odd_problem(random: np.random.Generator) -> Problem:
    while (layer := random_layers.draw(random))["kind"] == "InnerProduct":
        pass
    images, inputs, *size = layer["shape"]
    stride, dilation = ((layer[name],) * len(size) for name in ("stride", "dilation"))
    given = Windows(tuple(size), tuple(layer["kernel"]), tuple(layer["pad"]), stride, dilation)
    is_transposed = layer["kind"] == "Deconvolution"
    sizes = [inputs // layer["groups"], layer["outputs"] // layer["groups"]]
    if is_transposed:
        sizes.reverse()
    windows = convolution_windows(given, is_transposed)
    windows = trimming.trimmed_windows(windows, trimming.idle_taps(windows))
    return Problem(windows, images, layer["groups"], *sizes, ops.Direction(is_transposed))


def contests(problem: Problem, machine: Machine) -> Iterator[dict[str, costs.Work]]:
    """The algorithms that compete with each other, with their work."""
    for direction in ops.Direction:
        directed = problem._replace(direction=direction)
        works = {name: each.work(directed, machine) for name, each in algorithms.ALGORITHMS.items()}
        yield {f"{direction.name.lower()} {name}": work for name, work in works.items() if work}
    counts = {
        name: machine.isa.nhwc_work(problem, name, machine) for name in machine.isa.algorithms()
    }
    names = ["depthwise"] if counts["depthwise"] else filter(counts.get, counts)
    yield {f"nhwc {name}": costs.Work(**counts[name]) for name in names}
    if problem.groups * problem.channels > 1:
        yield {"reorder": algorithms.reorder_work(problem.image_floats, machine)}


def filled(tensor: Tensor) -> Tensor:
    tensor.memory.overwrite(None)
    tensor.memory.host[:] = 0.5
    return tensor


def runner(problem: Problem, name: str, machine: Machine) -> Callable[[], float]:
    """Runs the algorithm of this name in costs.json once, and returns its nanoseconds."""
    windows, images, groups, channels, filters, _ = problem
    image = filled(Tensor.empty((images, groups * channels, *windows.image), FLOAT))
    output = filled(Tensor.empty((images, groups * filters, *windows.grid), FLOAT))
    weights = filled(Tensor.empty((groups * filters, channels, *windows.kernel), FLOAT))
    backend = CpuBackend(machine.isa)
    family, _, algorithm = name.partition(" ")
    if family == "nhwc":
        source = output if problem.direction is ops.Direction.BACKWARD_DATA else image
        return nhwc_runner(problem, source, weights, backend, name)
    options = process.options
    if family == "reorder":
        pixels = image.grouped(1, 2).transpose(0, 2, 1)
        op = ops.Map((filled(Tensor.empty(pixels.shape, FLOAT)),), COPY, (pixels,))
    else:
        op = ops.Convolve(ops.Direction[family.upper()], image, weights, output, windows, groups)
        options = options._replace(pinned=frozenset([f"nchw {algorithm}"]))
    plan = backend.bind([op], options, False)

    def run() -> float:
        plan()
        return sum(plan.nanoseconds())

    return run


def nhwc_runner(
    problem: Problem, source: Tensor, weights: Tensor, backend: CpuBackend, name: str
) -> Callable[[], float]:
    form = forms.Convolution(
        weights=weights,
        epilogue=Epilogue(low=0),
        is_transposed=problem.direction is ops.Direction.BACKWARD_DATA,
        groups=problem.groups,
        pad=problem.windows.pad,
        stride=problem.windows.stride,
        dilation=problem.windows.dilation,
    )
    x, y = Value(source.shape), Value(form.result_shapes([source.shape])[0])
    prepared = backend.prepare(Segment([Step("", [x], [y], form)], [x], [y]), FLOAT)
    options = process.options._replace(pinned=frozenset([name]))

    def run() -> float:
        prepared.run([source.to_numpy()], [None], options)
        return sum(1e6 * job.milliseconds for job in prepared.jobs() if job.algorithm != "reorder")

    return run


def nanoseconds(run: Callable[[], float], before: Callable[[], object]) -> float:
    run()
    times = []
    while len(times) < 2 or (sum(times) < NANOSECONDS_EACH and len(times) < 12):
        before()
        times.append(run())
    return min(times)


def measure(problem: Problem, machine: Machine, times: Times) -> None:
    # Large weights belong to large nets, whose passes drive them out of every cache.
    is_large = problem.weight_floats > machine.caches.l2 // 2
    ballast = np.ones(min(machine.caches.l3, MAX_BALLAST) * is_large, FLOAT)
    for contest in contests(problem, machine):
        prices = {n: w.at(machine.costs[n]) for n, w in contest.items() if n in machine.costs}
        for name in contest:
            if prices.get(name, 0) <= HOPELESS * min(prices.values(), default=0):
                times[name] = nanoseconds(
                    runner(problem, name, machine), ballast.max if is_large else int
                )


def fit(measured: list[tuple[Problem, Times]], machine: Machine) -> dict[str, costs.Work]:
    """A shared machine's speed drifts, so each problem's times get a factor of their own."""
    shares = [
        {
            name: np.divide(contest[name], times[name])
            for contest in contests(problem, machine)
            for name in contest
            if name in times
        }
        for problem, times in measured
    ]
    factors = np.ones(len(shares))
    for _ in range(4):
        rows = defaultdict(list)
        for share, factor in zip(shares, factors, strict=True):
            for name, counts in share.items():
                rows[name].append(counts / factor)
        prices = _prices(rows)
        factors = np.array([np.median([c @ prices[n] for n, c in s.items()]) for s in shares])
    return {n: costs.Work(*(float(f"{price:.3g}") for price in p)) for n, p in prices.items()}


def _prices(rows: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    """Of no less than 0, for the least relative error. Outliers count for less."""
    alone = np.array([_solve(np.array(counts)) for counts in rows.values()])
    usual = np.array([np.median(column[column > 0]) for column in alone.T])
    # A few made-up problems pull towards the usual prices, where the real ones say little.
    pull = np.diag(1 / usual)
    return {name: _solve(np.vstack([counts, pull])) for name, counts in sorted(rows.items())}


def _solve(counts: np.ndarray) -> np.ndarray:
    """Prices that bring each row's sum near 1."""
    units = np.maximum(counts.max(axis=0), 1e-30)
    weights = np.ones(len(counts))
    for _ in range(8):
        scaled = scipy.optimize.nnls(counts / units * weights[:, None], weights)[0]
        ratios = np.maximum(counts / units @ scaled, 0.1)
        weights = 1 / np.sqrt(ratios * np.maximum(np.abs(np.log(ratios)), 0.15))
    return scaled / units


def judge(
    measured: list[tuple[Problem, Times]], prices: dict[str, costs.Work], machine: Machine
) -> None:
    losses = defaultdict(list)
    for problem, times in measured:
        for contest in contests(problem, machine):
            timed = [name for name in contest if name in times and name in prices]
            if len(timed) > 1:
                chosen = min(timed, key=lambda name: contest[name].at(prices[name]))
                losses[chosen.split()[0]].append(times[chosen] / min(map(times.get, timed)))
    print("| Contest | Problems | Fastest chosen | Within 10% | Mean loss | Worst |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, ratios in losses.items():
        shares = (f"{np.mean(np.less_equal(ratios, bound)):.0%}" for bound in (1, 1.1))
        mean = f"{statistics.geometric_mean(ratios) - 1:.1%}"
        print("|", " | ".join([name, str(len(ratios)), *shares, mean, f"{max(ratios):.2f}x"]), "|")


def store(prices: dict[str, costs.Work], machine: Machine) -> None:
    fitted = json.loads(Path(costs.FITTED).read_text())
    kept = costs.fitted_for("float32", machine.isa.name)  # for an algorithm that was never timed
    new = {name: work._asdict() for name, work in prices.items()}
    fitted[f"float32_{machine.isa.name}"] = kept | new
    text = json.dumps(fitted, indent=1, sort_keys=True)
    one_to_a_line = re.sub(r"\{[^{}]*\}", lambda match: json.dumps(json.loads(match[0])), text)
    Path(costs.FITTED).write_text(one_to_a_line + "\n")


def main() -> None:
    isas = {isa.name: isa for isa in supported_isas()}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--isa", choices=isas, default=next(iter(isas)))
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--times", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    machine = machine_for(isas[options.isa], process.options).for_costing()
    random = np.random.default_rng(options.seed)
    problems = [(usual_problem, odd_problem)[i % 2](random) for i in range(options.count)]
    is_kept = options.times and options.times.exists()
    known = json.loads(options.times.read_text()) if is_kept else {}
    measured = [(problem, known.setdefault(repr(problem), {})) for problem in problems]
    for problem, times in measured:
        if not times:
            measure(problem, machine, times)
    if options.times:
        options.times.write_text(json.dumps(known))
    if not options.write:
        judge(measured, machine.costs, machine)
        return
    split = math.ceil(len(measured) * 3 / 4)
    judge(measured[split:], fit(measured[:split], machine), machine)
    store(fit(measured, machine), machine)


if __name__ == "__main__":
    main()
