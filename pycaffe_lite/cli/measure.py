"""`test`, `time` and `device_query`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import numpy as np

from pycaffe_lite.backend import mode
from pycaffe_lite.cli import flags, glog, gpu_check, precision
from pycaffe_lite.errors import require
from pycaffe_lite.logs import logger
from pycaffe_lite.permissions import without_file_writes
from pycaffe_lite.proto.caffe_pb2 import TEST, Phase
from pycaffe_lite.solver import detection, report
from pycaffe_lite.timer import Timer


def _declare_shared(parser: ArgumentParser, needs_weights: bool) -> None:
    parser.add_argument("--model", required=True, metavar="FILE", help="the net's prototxt")
    parser.add_argument(
        "--weights", type=flags.comma_separated, required=needs_weights, default=[], metavar="FILES"
    )
    parser.add_argument(
        "--iterations", type=flags.positive, default=50, help="default: %(default)s"
    )
    flags.add_state(parser)
    flags.add_compute(parser)
    glog.declare(parser)


def declare_test(parser: ArgumentParser) -> None:
    _declare_shared(parser, needs_weights=True)
    parser.add_argument(
        "--ap_version",
        choices=list(detection.AP_VERSIONS),
        default="Integral",
        help="for a net that ends in DetectionEvaluate; default: %(default)s",
    )


def test(options: Namespace) -> None:
    """Score a trained net: the mean of each output over some batches."""
    glog.start(options)
    require(options.weights, "-weights is empty: give the file to score")
    net = flags.load_net(options, options.weights, TEST)
    net._require_weights()
    logger.info("Running for %d iterations.", options.iterations)

    def log_batch(batch: int) -> bool:
        for name, values in report.outputs_of(net).items():
            for value in values.flat:
                logger.info("Batch %d, %s = %g", batch, name, value)
        return True

    if detection.is_detector(net):
        result = detection.score(net, options.iterations, options.ap_version, True, lambda _: True)
    else:
        result = report.score(net, options.iterations, log_batch)
    assert result
    logger.info("Loss: %g", result[0])
    for line in report.described(net, result[1]):
        logger.info("%s", line)


def declare_time(parser: ArgumentParser) -> None:
    _declare_shared(parser, needs_weights=False)
    flags.add_phase(parser, "TRAIN")
    parser.add_argument(
        "--frozen", action="store_true", help="show each job of the frozen TEST net, and its time"
    )
    flags.add_precision(parser, "time the TEST net frozen; `fast` also gives its error")
    parser.add_argument(
        "--input",
        type=flags.comma_separated,
        default=[],
        metavar="FILES",
        help="with --frozen or --precision: a .npy for each input, in place of noise from 0 to 1",
    )


@without_file_writes()
def time(options: Namespace) -> None:
    """Time each layer's forward and backward pass."""
    glog.start(options)
    if options.frozen or options.precision:
        net = flags.load_net(options, options.weights, TEST)
        precision.fill_inputs(net, options.input)
        if options.frozen:
            precision.profile(net, options.precision or "full", options.iterations)
        if options.precision:
            precision.compare(net, options.precision, options.iterations)
        return
    graph = flags.load_net(options, options.weights, Phase.Value(options.phase))._graph
    graph.forward()
    logger.info("Initial loss: %g", graph.loss())
    graph.backward()
    logger.info("*** Benchmark begins ***")
    logger.info("Testing for %d iterations.", options.iterations)
    timer, times = Timer(), np.zeros((2, len(graph.nodes)))
    for direction, name in enumerate(["forward", "backward"]):

        def record(position: int, spent: np.ndarray = times[direction]) -> None:
            spent[position] += timer.ms

        graph.add_callback(f"before_{name}", lambda position: timer.start())  # type: ignore[arg-type]
        graph.add_callback(f"after_{name}", record)  # type: ignore[arg-type]
    for iteration in range(options.iterations):
        before = times.sum()
        graph.forward()
        graph.backward()
        logger.info(
            "Iteration: %d forward-backward time: %g ms.", iteration + 1, times.sum() - before
        )
    forward, backward = times / options.iterations
    logger.info("Average time per layer: ")
    for node, *spent in zip(graph.nodes, forward, backward, strict=True):
        logger.info("%10s\tforward: %g ms.", node.name, spent[0])
        logger.info("%10s\tbackward: %g ms.", node.name, spent[1])
    logger.info("Average Forward pass: %g ms.", forward.sum())
    logger.info("Average Backward pass: %g ms.", backward.sum())
    logger.info("Average Forward-Backward: %g ms.", forward.sum() + backward.sum())
    logger.info("Total Time: %g ms.", times.sum())
    logger.info("*** Benchmark ends ***")


def declare_query(parser: ArgumentParser) -> None:
    parser.add_argument("--gpu", default="all", metavar="IDS", help="default: all")
    parser.add_argument("--check", action="store_true", help="try each route against the CPU")


def device_query(options: Namespace) -> int:
    """Describe the GPUs and NVIDIA's libraries, or say what is missing."""
    from pycaffe_lite.backend.cuda import compiler, driver

    has_failed = False
    for number in flags.gpu_numbers(options.gpu):
        backend = mode.gpu_backend(number)
        gpu, (free, total) = backend.device, backend.device.memory()
        cudnn = backend.cudnn and backend.cudnn.version()
        facts = {
            "Device id": number,
            "Name": gpu.name,
            "Compute capability": ".".join(map(str, gpu.capability)),
            "Multiprocessors": gpu.multiprocessors,
            "Memory": f"{total / 2**30:.1f} GiB, of which {free / 2**30:.1f} free",
            "Driver's CUDA": driver.call("cuDriverGetVersion"),
            "NVRTC": ".".join(map(str, compiler.version())),
            "cuBLAS": backend.blas.version(),
            "cuDNN": gpu.cudnn_fault or (cudnn if backend.cudnn else "not installed"),
        }
        print(*(f"{name + ':':22}{value}" for name, value in facts.items()), sep="\n")
        for name, verdict in gpu_check.verdicts(number) if options.check else ():
            print(f"{name + ':':22}{verdict}", flush=True)
            has_failed |= verdict.startswith("FAILED")
    return int(has_failed)
