"""Runs a layer as it is, from arrays to arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import located
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.overrides import is_stock


def needs_its_blobs(node: Node) -> bool:
    """If so, only one thread at a time may run it."""
    layer = node.layer
    return not (isinstance(layer, HostLayer) and is_stock(layer) and not layer.has_memory)


def run_layer(
    node: Node, given: Sequence[Array], dtype: DType, filled: Collection[Blob] = ()
) -> list[Array]:
    """A layer that needs its blobs returns views of them, which last until it next runs.

    The bottoms that are `filled` already hold what is given for them.
    """
    with located(layer=node.name):
        if isinstance(node.layer, HostLayer) and not needs_its_blobs(node):
            results = node.layer.results(*(np.asarray(array, dtype) for array in given))
            with np.errstate(over="ignore"):
                return [np.array(result, dtype, order="C") for result in results[: len(node.top)]]
        for blob, array in zip(node.bottom, given, strict=True):
            if blob not in filled:
                blob.reshape(array.shape)
                blob._load(array)
        node.forward()
        return [blob.const_data for blob in node.top]
