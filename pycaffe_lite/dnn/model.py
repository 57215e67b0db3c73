"""A Caffe model as OpenCV sees it: numbered layers, whose weights may be replaced after loading."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.data.feeding import as_numbers
from pycaffe_lite.dnn import custom
from pycaffe_lite.errors import located, require
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.rules import choose_state, included_layers
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.builtin import BuiltinLayer
from pycaffe_lite.layer.registry import PYTHON, instantiate, refuse_unknown
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter, NetParameter, NetState
from pycaffe_lite.proto.fields import assign
from pycaffe_lite.proto.weights import StoredLayer

logger = logging.getLogger(__name__)


def as_mat(array: Array) -> Array:
    """OpenCV's arrays have two axes at least."""
    return array if array.ndim >= 2 else array.reshape(-1, 1)


class DnnLayer:
    """What getLayer returns. Assigning `blobs` takes effect at the next forward pass."""

    def __init__(self, model: Model, message: LayerParameter) -> None:
        self._model, self._message = model, message
        self.name, self.type = message.name, message.type
        self._arrays = [arrays.from_message(blob).values() for blob in message.blobs]
        message.ClearField("blobs")

    @property
    def blobs(self) -> tuple[Array, ...]:
        return tuple(as_mat(array).astype(np.float32) for array in self._arrays)

    @blobs.setter
    def blobs(self, values: Iterable[ArrayLike]) -> None:
        self._arrays = [as_numbers("a blob", each).astype(np.float32) for each in values]
        self._model.version += 1


class Model:
    def __init__(self, net: NetParameter, stored: list[StoredLayer], file: str) -> None:
        self.file, self.version, self._custom = file, 0, custom.registered()
        choose_state(net, TEST, None, [])
        messages = included_layers(net)
        refuse_unknown([message for message in messages if message.type not in self._custom])
        _give_each_top_its_own_name(messages)
        self.inputs: dict[str, Shape | None] = {}
        for message in (message for message in messages if message.type == "Input"):
            shapes: list[Shape | None] = [tuple(shape.dim) for shape in message.input_param.shape]
            shapes = shapes or [None]
            self.inputs |= {name: shapes[i % len(shapes)] for i, name in enumerate(message.top)}
        layers = [LayerParameter(name="_input"), *(m for m in messages if m.type != "Input")]
        self.layers = [DnnLayer(self, message) for message in layers]
        waiting = defaultdict(list)
        for each in (each for each in stored if each.blobs):
            waiting[each.name].append([blob.values() for _, blob in sorted(each.blobs.items())])
        matched = [layer for layer in self.layers if layer.name in waiting]
        require(matched or not waiting, "the weights match no layer of the net")
        for layer in matched:
            layer._arrays = waiting[layer.name].pop(0) if waiting[layer.name] else []

    def tops(self, layer: DnnLayer) -> list[str]:
        """OpenCV reads Silence as passing its bottoms on."""
        return list(layer._message.top or layer._message.bottom)

    def unconnected(self) -> list[int]:
        read = {name for layer in self.layers for name in layer._message.bottom}
        return [
            i for i, layer in enumerate(self.layers) if i and read.isdisjoint(layer._message.top)
        ]

    def build(self, shapes: Mapping[str, Shape]) -> Graph:
        net = NetParameter(state=NetState(phase=TEST))
        source = net.layer.add(name="_input", type="Input", top=shapes)
        assign(source.input_param, "shape", list(shapes.values()))
        net.layer.extend(layer._message for layer in self.layers[1:])
        owners = {}  # by identity: the graph is handed these very messages
        for message, layer in zip(net.layer, self.layers, strict=True):
            owners[id(message)] = message, layer
            message.ClearField("param")  # sharing would hide assigned blobs
            if message.type in self._custom:
                message.type = PYTHON
                message.ClearField("unknown_field")

        def make_layer(message: LayerParameter) -> Layer:
            _, layer = owners.get(id(message), (None, None))
            if layer is None or layer.type not in self._custom:
                return instantiate(message)
            settings = custom.settings_of(layer._message)
            return custom.CustomLayer(self._custom[layer.type], settings, list(layer.blobs))

        graph = Graph(net, np.dtype(np.float32), self.file, make_layer)
        for node in graph.nodes:
            if id(node.message) in owners and not isinstance(node.layer, custom.CustomLayer):
                with located(self.file, node.name):
                    _load_loosely(node.layer, owners[id(node.message)][1])
        return graph


def _load_loosely(layer: Layer, source: DnnLayer) -> None:
    """Shapes may differ in their axes of length 1, and a flat array fits any shape."""
    given = source._arrays
    if isinstance(layer, BuiltinLayer):
        layer.blobs.extend(layer.optional_blobs(len(given)))
    if layer.blobs and not given:
        logger.warning("Layer %r has no weights, so it keeps its fillers' values", source.name)
    require(
        len(given) <= len(layer.blobs), f"it takes {len(layer.blobs)} blob(s), not {len(given)}"
    )
    for blob, values in zip(layer.blobs, given, strict=False):
        theirs, ours = (np.squeeze(values).shape, tuple(size for size in blob.shape if size != 1))
        fits = theirs == ours or (
            values.size == blob.count
            and min(len(theirs), len(ours)) <= 2
            and theirs[:1] in (ours[:1], (blob.count,))
        )
        require(fits, f"a blob of shape {values.shape} does not fit the shape {blob.shape}")
        blob._load(values)


def _give_each_top_its_own_name(messages: list[LayerParameter]) -> None:
    """Nothing works in place then, so any layer's output can be asked for."""
    latest: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for message in messages:
        message.bottom[:] = [latest.get(name, name) for name in message.bottom]
        for index, name in enumerate(message.top):
            counts[name] += 1
            message.top[index] = latest[name] = (
                name if counts[name] == 1 else f"{name} #{counts[name]}"
            )
