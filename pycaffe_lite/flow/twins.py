"""Copies of layers, with their weights and their state, on blobs of their own."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.overrides import faithful_computer, is_stock


class Twins:
    """Copies the layers of these nodes. What users' layers share, their twins share too."""

    def __init__(self, nodes: Iterable[Node], dtype: DType, copies_weights: bool = True) -> None:
        """Without `copies_weights`, our layers' twins read the originals', which must stay put."""
        self._dtype = dtype
        self._copies_weights = copies_weights
        self._copies: dict[int, Any] = {}  # by the original's id, as deepcopy keeps them
        for node in nodes:
            if not is_stock(node.layer):
                self._copies[id(node.layer)] = _shallow_copy(node.layer)
                self._copies |= {id(blob): blob._twin() for blob in node.layer.blobs}

    def of(self, node: Node, shapes: Sequence[Shape]) -> Node:
        """For bottoms of these shapes."""
        pairs = zip(node.bottom, shapes, strict=True)
        stand_ins = {blob: Blob(shape, dtype=self._dtype) for blob, shape in pairs}
        for blob in node.top:
            if blob not in stand_ins:
                # Other layers may fill a top once, and leave it alone from then on.
                is_rewritten = faithful_computer(node.layer) is not None
                stand_ins[blob] = Blob(dtype=self._dtype) if is_rewritten else blob._twin()
        bottom = [stand_ins[blob] for blob in node.bottom]
        top = [stand_ins[blob] for blob in node.top]
        if is_stock(node.layer):
            return _rebuilt(node, bottom, top, self._copies_weights)
        twin = Node(node.message, self._copied(node.layer, stand_ins), bottom, top)
        if twin.computer:
            twin.computer.diff_sharers = ()
            twin.computer.brief(False, (), ())
        twin.reshape()
        return twin

    def _copied(self, layer: Layer, stand_ins: Mapping[Blob, Blob]) -> Layer:
        """A user's layer, with all that was set on it. Its `setup` does not run again."""
        twin: Layer = self._copies[id(layer)]
        if twin is layer:
            return layer
        self._copies |= {id(blob): stand_in for blob, stand_in in stand_ins.items()}
        attributes = _attributes(twin)
        for array in _arrays_among(attributes.values()):
            for blob in *stand_ins, *layer.blobs:
                if np.may_share_memory(array, blob._data.host):
                    self._copies[id(array)] = _same_view(array, blob, self._copies[id(blob)])
        for name, value in attributes.items():
            _set(twin, name, self._copy_if_possible(value))
        return twin

    def _copy_if_possible(self, value: object) -> object:
        """What cannot be copied, such as a file, a thread or a net, is shared with the original."""
        known = len(self._copies)
        try:
            return copy.deepcopy(value, self._copies)
        except Exception:  # each kind of object refuses in its own way
            while len(self._copies) > known:  # these copies may be half made
                self._copies.popitem()
            return value


def _rebuilt(node: Node, bottom: list[Blob], top: list[Blob], copies_weights: bool) -> Node:
    original = node.layer
    assert isinstance(original, BuiltinLayer)
    layer = type(original)(original.layer_param)
    layer.phase = original.phase
    for index, blob in enumerate(original.blobs):
        layer.blobs.append(blob._twin(copies_weights or index in original.statistics))
    twin = Node(node.message, layer, bottom, top)
    kept = {blob: blob._twin() for blob in top if blob._data.current and not bottom}
    twin.setup()
    layer.continue_from(original)
    for blob, earlier in kept.items():  # a script may have written into a source's top
        blob.copy_from(earlier, reshape=True)
    if twin.computer:
        twin.computer.brief(False, (), ())
    return twin


def _shallow_copy(layer: Layer) -> Layer:
    """By its attributes, since a layer's own rules for pickling may drop some, or refuse."""
    cls = type(layer)
    if hasattr(cls, "__del__"):
        # Only the original may close what the two share, and not while the twin lives.
        members = {"__del__": lambda twin: None, "__module__": cls.__module__}
        cls = type(cls.__name__, (cls,), members)
    try:
        twin = object.__new__(cls)
    except TypeError:  # it has compiled parts
        return _copy_of_compiled(layer)
    for name, value in _attributes(layer).items():
        _set(twin, name, value)
    if isinstance(twin, ComputeLayer):
        vars(twin).update(ComputeLayer.__getstate__(twin))
    if cls is not type(layer):
        vars(twin)["_keeps_original"] = lambda: layer  # deepcopy leaves a function as it is
    return twin


def _copy_of_compiled(layer: Layer) -> Layer:
    try:
        return copy.copy(layer)
    except TypeError:
        return layer


def _slots(layer: Layer) -> list[str]:
    classes = [cls for cls in type(layer).__mro__ if "__slots__" in vars(cls)]
    members = [member for cls in classes for member in vars(cls).values()]
    return [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]


def _attributes(layer: Layer) -> dict[str, Any]:
    in_slots = {name: getattr(layer, name) for name in _slots(layer) if hasattr(layer, name)}
    return vars(layer) | in_slots


def _set(layer: Layer, name: str, value: object) -> None:
    """Past any property or __setattr__."""
    member = getattr(type(layer), name, None)
    if isinstance(member, MemberDescriptorType):
        member.__set__(layer, value)
    else:
        vars(layer)[name] = value


def _arrays_among(values: Iterable[object]) -> Iterator[Array]:
    """Also those in a list, a tuple or a dict."""
    for value in values:
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items if isinstance(items, (list, tuple)) else [items]:
            if isinstance(item, np.ndarray):
                yield item


def _same_view(view: Array, blob: Blob, twin: Blob) -> Array:
    """A layer may keep a view of a blob's data. Its twin then needs that view of the twin's."""
    offset = view.ctypes.data - blob._data.host.ctypes.data
    twin._data.modify(None)
    try:
        return np.ndarray(view.shape, view.dtype, twin._data.host, offset, view.strides)
    except (TypeError, ValueError):  # the blob has shrunk since
        return view.copy()
