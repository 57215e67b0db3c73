"""Copies of layers, with their weights and their state, on blobs of their own."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from pycaffe_lite.backend.memory import DType
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.builtin import BuiltinLayer
from pycaffe_lite.layer.overrides import faithful_computer, is_stock


def twin_of(node: Node, shapes: Sequence[Shape], dtype: DType) -> Node:
    """For bottoms of these shapes."""
    pairs = zip(node.bottom, shapes, strict=True)
    stand_ins = {blob: Blob(shape, dtype=dtype) for blob, shape in pairs}
    for blob in node.top:
        if blob not in stand_ins:
            # Other layers may fill a top once, and leave it alone from then on.
            is_rewritten = faithful_computer(node.layer) is not None
            stand_ins[blob] = Blob(dtype=dtype) if is_rewritten else blob._twin()
    bottom = [stand_ins[blob] for blob in node.bottom]
    top = [stand_ins[blob] for blob in node.top]
    if isinstance(node.layer, BuiltinLayer) and is_stock(node.layer):
        return _rebuilt(node, node.layer, bottom, top)
    replacements: dict[int, Any] = {id(blob): twin for blob, twin in stand_ins.items()}
    twin = Node(node.message, _copied(node.layer, replacements), bottom, top)
    if twin.computer:
        twin.computer.diff_sharers = ()
        twin.computer.brief(False, (), ())
    twin.reshape()
    return twin


def _rebuilt(node: Node, original: BuiltinLayer, bottom: list[Blob], top: list[Blob]) -> Node:
    layer = type(original)(original.layer_param)
    layer.phase = original.phase
    layer.blobs.extend(blob._twin() for blob in original.blobs)
    twin = Node(node.message, layer, bottom, top)
    kept = {blob: blob._twin() for blob in top if blob._data.current and not bottom}
    twin.setup()
    layer.continue_from(original)
    for blob, earlier in kept.items():  # a script may have written into a source's top
        blob.copy_from(earlier, reshape=True)
    if twin.computer:
        twin.computer.brief(False, (), ())
    return twin


def _copied(layer: Layer, replacements: dict[int, Any]) -> Layer:
    """A user's layer, with all that was set on it. Its `setup` does not run again.

    What cannot be copied, such as a file, a thread or a net, is shared with the original.
    """
    try:
        twin = copy.copy(layer)
    except TypeError:  # it has compiled parts
        return layer
    replacements[id(layer)] = twin
    replacements |= {id(blob): blob._twin() for blob in layer.blobs}
    for name, value in list(vars(twin).items()):
        known = len(replacements)
        try:
            vars(twin)[name] = copy.deepcopy(value, replacements)
        except Exception:  # each kind of object refuses in its own way
            while len(replacements) > known:  # these copies may be half made
                replacements.popitem()
    return twin
