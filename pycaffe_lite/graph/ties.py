"""Keeps to plain sums the convolutions that lead to a MAX pooling's mask.

Winograd's algorithm gives equal windows unequal sums. On a flat area that moves the mask, and an
unpooling, as in SegNet, then puts its values elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.pooling import Pooling


def keep_ties(nodes: Sequence[Node]) -> None:
    deciding: set[Blob] = set()
    for node in reversed(nodes):
        has_mask = isinstance(node.layer, Pooling) and len(node.top) == 2
        if has_mask or not deciding.isdisjoint(node.top):
            deciding.update(node.bottom)
            if isinstance(node.layer, Convolution):
                node.layer.keeps_ties = True
