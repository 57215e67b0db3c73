"""Puts a Split after each top that has several users, so that each has a diff of its own."""

from __future__ import annotations

import re
from collections import defaultdict

from pycaffe_lite.errors import InvalidInputError, located, suggestion
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

Place = tuple[int, int]  # a layer's position, and a position among its tops or bottoms


def _users(layers: list[LayerParameter]) -> dict[Place, list[Place]]:
    writers: dict[str, Place] = {}
    users: dict[Place, list[Place]] = defaultdict(list)
    for position, layer in enumerate(layers):
        with located(layer=layer.name):
            for index, name in enumerate(layer.bottom[:]):
                if name not in writers:
                    hint = suggestion(name, writers)
                    raise InvalidInputError(f"no earlier layer makes the bottom {name!r}{hint}")
                users[writers[name]].append((position, index))
            for index, name in enumerate(layer.top[:]):
                is_in_place = name in layer.bottom and writers[name][0] != position
                if name in writers and not is_in_place:
                    first = layers[writers[name][0]].name
                    raise InvalidInputError(f"the top {name!r} is already made by layer {first!r}")
                writers[name] = position, index
    return users


def insert_splits(layers: list[LayerParameter]) -> list[LayerParameter]:
    """Names are Caffe's. A loss weight counts as a user, and moves to the Split's first top."""
    users, result = _users(layers), []
    for position, layer in enumerate(layers):
        result.append(layer)
        for index, name in enumerate(layer.top[:]):
            weight = layer.loss_weight[index] if index < len(layer.loss_weight) else 0
            readers = users[position, index]
            count = len(readers) + bool(weight)
            if count < 2:
                continue
            split = LayerParameter(name=f"{name}_{layer.name}_{index}_split", type="Split")
            split.bottom.append(name)
            split.top.extend(f"{split.name}_{number}" for number in range(count))
            if weight:
                split.loss_weight.extend([weight] + [0] * len(readers))
                layer.loss_weight[index] = 0
            for (reader, slot), top in zip(readers, split.top[-len(readers) :], strict=True):
                layers[reader].bottom[slot] = top
            result.append(split)
    return result


def is_inserted(kind: str, name: str) -> bool:
    """Whether a layer of this type and name is a Split that a net put in."""
    return kind == "Split" and bool(re.search(r"_\d+_split$", name))


def remove_splits(layers: list[LayerParameter]) -> list[LayerParameter]:
    """Undoes `insert_splits`."""
    sources: dict[str, str] = {}
    writers: dict[str, LayerParameter] = {}
    result = []
    for layer in layers:
        layer.bottom[:] = [sources.get(name, name) for name in layer.bottom]
        if not (is_inserted(layer.type, layer.name) and len(layer.bottom) == 1):
            # The earliest releases wrote in place under the Split's name for the blob.
            layer.top[:] = [sources.get(name, name) for name in layer.top]
            writers |= dict.fromkeys(layer.top, layer)
            result.append(layer)
            continue
        (blob,) = layer.bottom
        sources |= dict.fromkeys(layer.top, blob)
        if any(layer.loss_weight) and (writer := writers.get(blob)):
            writer.loss_weight.extend([0] * (len(writer.top) - len(writer.loss_weight)))
            writer.loss_weight[list(writer.top).index(blob)] = layer.loss_weight[0]
    return result
