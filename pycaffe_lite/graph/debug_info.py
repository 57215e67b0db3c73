"""The lines that `debug_info: true` logs: each blob's mean magnitude, in Caffe's wording."""

from __future__ import annotations

import itertools

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.logs import logger


def _log(direction: str, node: Node, what: str, total: float, blob: Blob) -> None:
    logger.info("    [%s] Layer %s, %s: %g", direction, node.name, what, total / max(blob.count, 1))


def log_forward(node: Node, names: dict[Blob, str]) -> None:
    for blob in node.top:
        _log("Forward", node, f"top blob {names[blob]} data", blob.asum_data(), blob)
    for index, blob in enumerate(node.layer.blobs):
        name = node.param_spec(index).name or index
        _log("Forward", node, f"param blob {name} data", blob.asum_data(), blob)


def log_backward(node: Node, names: dict[Blob, str]) -> None:
    if not node.needs_backward:
        return
    for blob in itertools.compress(node.bottom, node.propagate_down):
        _log("Backward", node, f"bottom blob {names[blob]} diff", blob.asum_diff(), blob)
    for index, blob in enumerate(node.layer.blobs):
        _log("Backward", node, f"param blob {index} diff", blob.asum_diff(), blob)
