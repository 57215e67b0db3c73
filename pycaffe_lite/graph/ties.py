"""Keeps to plain sums the convolutions that lead to a MAX pooling's mask.

Winograd's algorithm gives equal windows unequal sums. On a flat area that moves the mask, and an
unpooling, as in SegNet, then puts its values elsewhere.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.proto.caffe_pb2 import LayerParameter


def before_masks(messages: Sequence[LayerParameter]) -> Iterator[LayerParameter]:
    deciding: set[str] = set()
    for message in reversed(messages):
        has_mask = message.HasField("pooling_param") and len(message.top) == 2
        if has_mask or (deciding and not deciding.isdisjoint(message.top)):
            deciding.update(message.bottom)
            yield message


def keep_ties(layer: Layer) -> None:
    if isinstance(layer, Convolution):
        layer.keeps_ties = True
