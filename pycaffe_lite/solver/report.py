"""Scores a net, and logs its outputs in the words that Caffe's log parsers look for."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.net import Net


def outputs_of(net: Net) -> dict[str, Array]:
    return {name: net.blobs[name].const_data for name in net.outputs}


def described(net: Net, outputs: Mapping[str, Array]) -> Iterator[str]:
    for name, values in outputs.items():
        weight = net.blob_loss_weights[name]
        for value in values.ravel().tolist():
            yield f"{name} = {value:g}" + f" (* {weight:g} = {weight * value:g} loss)" * bool(
                weight
            )


def log_outputs(role: str, net: Net, outputs: Mapping[str, Array]) -> None:
    for number, text in enumerate(
        described(net, outputs) if logger.isEnabledFor(logging.INFO) else ()
    ):
        logger.info("    %s net output #%d: %s", role, number, text)


def score(
    net: Net, batches: int, go_on: Callable[[int], bool] = lambda batch: True
) -> tuple[float, dict[str, Array]] | None:
    """The mean loss and outputs; None if `go_on`, asked after each batch, said no."""
    loss, totals = 0.0, dict[str, Array]()
    for batch in range(batches):
        net._graph.forward()
        loss += net._graph.loss() / batches
        for name, values in outputs_of(net).items():
            before = totals.get(name, np.zeros(values.shape))
            totals[name] = (
                before + values / batches if before.shape == values.shape else np.empty(0)
            )
        if not go_on(batch):
            return None
    return loss, totals
