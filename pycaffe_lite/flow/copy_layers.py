"""Copies of layers, with their weights and their state, on blobs of their own."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any, cast

import numpy as np

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.blob import Blob
from pycaffe_lite.containers import BlobList
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array, DType, Memory
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.overrides import faithful_computer, is_stock
from pycaffe_lite.layer.parts.scratch import Scratch

MIN_SHARED_COPY = 2**17  # elements, from which threads repay the planning


class LayerCopier:
    """Copies the layers of these nodes, and runs no `setup`. What users' layers share, their
    copies share too."""

    def __init__(self, nodes: Iterable[Node], dtype: DType, copies_weights: bool) -> None:
        """Without `copies_weights`, our layers' copies read the originals', which must stay put."""
        self._dtype = dtype
        self._copies_weights = copies_weights
        self._copies: dict[int, Any] = {}  # by the original's id, as deepcopy keeps them
        self._weights: dict[Memory, Memory] = {}
        for node in nodes:
            if not is_stock(node.layer):
                self._copies[id(node.layer)] = _shallow_copy(node.layer)
                self._copies |= {id(blob): blob._copy() for blob in node.layer.blobs}

    def copy(self, node: Node, shapes: Sequence[Shape]) -> Node:
        """For bottoms of these shapes."""
        pairs = zip(node.bottom, shapes, strict=True)
        stand_ins = {blob: Blob(shape, dtype=self._dtype) for blob, shape in pairs}
        # Other layers may fill a top once, and leave it alone from then on.
        rewrites_tops = faithful_computer(node.layer) is not None
        for blob in node.top:
            if blob not in stand_ins:
                stand_ins[blob] = Blob(dtype=self._dtype) if rewrites_tops else blob._copy()
        is_ours = id(node.layer) not in self._copies
        if is_ours:
            layer = self._copy_of_ours(node.layer)
        else:
            layer = self._copy_of_users(node.layer, stand_ins)
        bottom = [stand_ins[blob] for blob in node.bottom]
        top = [stand_ins[blob] for blob in node.top]
        copied = Node(node.message, layer, bottom, top)
        if copied.computer:
            copied.computer.diff_sharers = ()
            copied.computer.brief(False, (), ())
        copied.reshape()
        if is_ours and isinstance(layer, BuiltinLayer):
            layer.continue_from(node.layer)
        return copied

    def _copy_of_ours(self, original: Layer) -> Layer:
        """It shares the original's attributes, which our layers replace rather than change."""
        layer = object.__new__(type(original))
        attributes = vars(layer)
        attributes.update(vars(original))
        is_written = isinstance(original, BuiltinLayer) and original.writes_weights()
        copies_weights = self._copies_weights or is_written
        if isinstance(layer, ComputeLayer):
            attributes.update(layer.__getstate__(), _scratch=Scratch())
        blobs = attributes["blobs"] = BlobList(
            blob._copy(self.copy_of(blob._data) if copies_weights else blob._data)
            for blob in original.blobs
        )
        blobs.dtype = self._dtype
        return layer

    def copy_of(self, weights: Memory) -> Memory:
        """Weights that layers share are copied once."""
        if weights not in self._weights:
            self._weights[weights] = _copy_on_all_cores(weights)
        return self._weights[weights]

    def _copy_of_users(self, layer: Layer, stand_ins: Mapping[Blob, Blob]) -> Layer:
        """With all that was set on it."""
        copied: Layer = self._copies[id(layer)]
        if copied is layer:
            return layer
        self._copies |= {id(blob): stand_in for blob, stand_in in stand_ins.items()}
        attributes = _attributes(copied)
        for array in _arrays_among(attributes.values()):
            for blob in *stand_ins, *layer.blobs:
                if np.may_share_memory(array, blob._data.host):
                    self._copies[id(array)] = _same_view(array, blob, self._copies[id(blob)])
        for name, value in attributes.items():
            _set(copied, name, self._copy_if_possible(value))
        return copied

    def _copy_if_possible(self, value: object) -> object:
        """What cannot be copied, such as a file, a thread or a net, is shared with the original."""
        known = len(self._copies)
        try:
            return copy.deepcopy(value, self._copies)
        except Exception:  # each kind of object refuses in its own way
            while len(self._copies) > known:  # these copies may be half made
                self._copies.popitem()
            return value


def _copy_on_all_cores(memory: Memory) -> Memory:
    if memory.capacity < MIN_SHARED_COPY or not memory.current:
        return memory.copy()
    copied = Memory(memory.capacity, memory.dtype)
    program = Program()
    program.copy(Tensor(copied, (memory.capacity,)), Tensor(memory, (memory.capacity,)))
    program.run(cast(Backend, CPU))
    return copied


def _shallow_copy(layer: Layer) -> Layer:
    """By its attributes, since a layer's own rules for pickling may drop some, or refuse."""
    cls = type(layer)
    if hasattr(cls, "__del__"):
        # Only the original may close what the two share, and not while the copy lives.
        members = {"__del__": lambda copied: None, "__module__": cls.__module__}
        cls = type(cls.__name__, (cls,), members)
    try:
        copied = object.__new__(cls)
    except TypeError:  # it has compiled parts
        return _copy_of_compiled(layer)
    for name, value in _attributes(layer).items():
        _set(copied, name, value)
    if isinstance(copied, ComputeLayer):
        vars(copied).update(ComputeLayer.__getstate__(copied))
    if cls is not type(layer):
        vars(copied)["_keeps_original"] = lambda: layer  # deepcopy leaves a function as it is
    return copied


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


def _same_view(view: Array, blob: Blob, copied: Blob) -> Array:
    """A layer may keep a view of a blob's data. Its copy needs that view of the blob's copy."""
    offset = view.ctypes.data - blob._data.host.ctypes.data
    copied._data.modify(None)
    try:
        return np.ndarray(view.shape, view.dtype, copied._data.host, offset, view.strides)
    except (TypeError, ValueError):  # the blob has shrunk since
        return view.copy()
