"""Finds the offset at which HED's and RCF's crops line up with their second bottom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.coordinates import CoordinateMap
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.registry import builtin_class
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

RANK = 4


class Place(NamedTuple):
    """The position p in `origin` is a blob's `scale * p + shift`, on its last two axes."""

    origin: object
    scale: Array
    shift: Array


def _new_origin() -> Place:
    return Place(object(), np.ones(2), np.zeros(2))


def _after(place: Place, moved: CoordinateMap) -> Place:
    first_axis = 0 if moved.axis is None else (moved.axis + 1) % RANK

    def on_last_two(values: Any, neutral: int) -> Array:
        return np.concatenate([[neutral] * first_axis, np.resize(values, RANK - first_axis)])[-2:]

    scale = on_last_two(moved.scale, 1)
    shift = on_last_two(moved.shift, 0)
    return Place(place.origin, scale * place.scale, scale * place.shift + shift)


def _places(nodes: Iterable[Node]) -> dict[str, Place]:
    """Of several bottoms it follows the first, as HED does."""
    places: dict[str, Place] = defaultdict(_new_origin)  # dnn's inputs have no node
    for node in nodes:
        moved = node.computer and node.computer.coordinate_map()
        if moved and (bottoms := node.message.bottom[moved.bottoms]):
            place = _after(places[bottoms[0]], moved)
        else:
            place = _new_origin()
        places |= dict.fromkeys(node.message.top, place)
    return places


def _needs_offset(message: LayerParameter) -> bool:
    is_automatic = message.type == "AutoCrop" or (message.type, message.fork) == ("Crop", "hed")
    if not is_automatic or message.crop_param.offset:
        return False
    return builtin_class(message.type) is not None and len(message.bottom) == 2


def align_crop(message: LayerParameter, earlier: Iterable[Node]) -> None:
    """Writes the offset into the message, if it is that of such a crop and has none."""
    if not _needs_offset(message):
        return
    cropped, model = map(_places(earlier).__getitem__, message.bottom)
    require(
        cropped.origin is model.origin, "no path of windows leads from one blob to both bottoms"
    )
    require(np.allclose(cropped.scale, model.scale), "its bottoms are not at the same scale")
    offset = cropped.shift - model.shift
    is_usable = np.allclose(offset, offset.round()) and offset.round().min() >= 0
    require(is_usable, f"its offset would be {offset.tolist()}, and must be whole and not negative")
    message.crop_param.offset.extend(map(int, offset.round()))
