"""SSD's test: the mean average precision of DetectionEvaluate's verdicts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net
from pycaffe_lite.solver import report, result_files


def _eleven_point(precisions: Array, recalls: Array) -> float:
    """As in the fork, a float32 recall of 0.7 or 0.9 falls short of that level."""
    return float(np.mean([precisions[recalls >= n / 10].max(initial=0) for n in range(11)]))


def _integral(precisions: Array, recalls: Array) -> float:
    return float(precisions @ np.diff(recalls, prepend=0))


def _max_integral(precisions: Array, recalls: Array) -> float:
    return _integral(np.maximum.accumulate(precisions[::-1])[::-1], recalls)


AP_VERSIONS = {"11point": _eleven_point, "MaxIntegral": _max_integral, "Integral": _integral}


def average_precisions(rows: Array, version: str) -> dict[int, float]:
    """By class, from the rows of any number of batches."""
    totals, verdicts = rows[rows[:, 0] == -1], rows[(rows[:, 0] != -1) & rows[:, 3:].any(axis=1)]
    found = {}
    for label in np.unique(totals[:, 1]):
        true_boxes = totals[totals[:, 1] == label, 2].sum(dtype=float)
        own = verdicts[verdicts[:, 1] == label]
        hits = np.cumsum(own[np.argsort(-own[:, 2], kind="stable"), 3], dtype=float)
        recalls = (hits / max(true_boxes, 1)).astype(np.float32).astype(float)
        precisions = hits / np.arange(1, len(own) + 1)
        found[int(label)] = AP_VERSIONS[version](precisions, recalls) if true_boxes else 0.0
    return found


def is_detector(net: Net) -> bool:
    evaluators = (node for node in net._graph.nodes if node.message.type == "DetectionEvaluate")
    return bool(net.outputs) and set(net.outputs) <= {t for n in evaluators for t in n.message.top}


def score(
    net: Net, batches: int, version: str, shows_classes: bool, go_on: Callable[[int], bool]
) -> tuple[float, dict[str, Array]] | None:
    """As report.score, with each output's mean average precision."""
    loss = 0.0
    rows: dict[str, list[Array]] = {name: [] for name in net.outputs}
    files = result_files.for_net(net)
    for batch in range(batches):
        net._graph.forward()
        loss += net._graph.loss() / batches
        for name, values in report.outputs_of(net).items():
            complaint = f"for detection, each output must be DetectionEvaluate's, unlike {name!r}"
            with located(net._graph.file):
                require(values.shape[-1:] == (5,), complaint)
            rows[name].append(values.reshape(-1, 5).copy())
        for each in files:
            each.add_batch()
        if not go_on(batch):
            return None
    for each in files:
        each.write()
    means = {}
    for name, parts in rows.items():
        by_class = average_precisions(np.concatenate([np.empty((0, 5)), *parts]), version)
        for label, precision in by_class.items() if shows_classes else ():
            logger.info("class%d: %g", label, precision)
        means[name] = np.array(sum(by_class.values()) / max(len(by_class), 1))
    return loss, means
