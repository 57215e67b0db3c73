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
from pycaffe_lite.graph import parameters
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.graph.rules import choose_state, included_layers
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.registry import PYTHON, instantiate, refuse_unknown
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter, NetParameter, NetState
from pycaffe_lite.proto.fields import assign
from pycaffe_lite.proto.weights import StoredLayer

logger = logging.getLogger(__name__)


def as_mat(array: Array) -> Array:
    """OpenCV's arrays have two axes at least."""
    return array if array.ndim >= 2 else array.reshape(-1, 1)


class _Changes:
    """Counts assignments. A layer that held its model would keep it alive in a cycle."""

    count = 0


class DnnLayer:
    """What getLayer returns. Assigning `blobs` takes effect at the next forward pass."""

    def __init__(self, message: LayerParameter, changes: _Changes) -> None:
        self._changes = changes
        self.name, self.type = message.name, message.type
        self._message = message
        self._stored: dict[int, StoredBlob] = {}  # what the file has, to show
        self._assigned: dict[int, StoredBlob] | None = None
        if message.blobs:
            self._assigned = dict(enumerate(map(arrays.from_message, message.blobs)))
            message.ClearField("blobs")

    @property
    def blobs(self) -> tuple[Array, ...]:
        """The layer's weights, as arrays of two axes or more."""
        held = self._stored if self._assigned is None else self._assigned
        return tuple(as_mat(held[index].values()).astype(np.float32) for index in sorted(held))

    @blobs.setter
    def blobs(self, values: Iterable[ArrayLike]) -> None:
        given = [as_numbers("a blob", each).astype(np.float32) for each in values]
        self._assigned = {i: StoredBlob(each.shape, each.ravel()) for i, each in enumerate(given)}
        self._changes.count += 1


class Model:
    def __init__(self, net: NetParameter, stored: list[StoredLayer], file: str) -> None:
        self.file = file
        self.allows_winograd = True
        self._changes = _Changes()
        self._custom = custom.registered()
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
        self.layers = [DnnLayer(message, self._changes) for message in layers]
        self._stored = [each for each in stored if each.blobs]
        self._show_stored()

    def _show_stored(self) -> None:
        """Lets `blobs` answer before any shape is known. The net itself loads as Net does."""
        waiting = defaultdict(list)
        for each in self._stored:
            waiting[each.name].append(each.blobs)
        require(
            not waiting or any(layer.name in waiting for layer in self.layers),
            "the weights match no layer of the net",
        )
        shared: dict[str, StoredBlob] = {}
        for layer in (layer for layer in self.layers if waiting[layer.name]):
            layer._stored = dict(waiting[layer.name].pop(0))
            layer._assigned = None  # the file's weights replace the prototxt's
            names = _param_names(layer)
            shared |= {names[i]: blob for i, blob in layer._stored.items() if i in names}
        for layer in self.layers:
            layer._stored |= {i: shared[n] for i, n in _param_names(layer).items() if n in shared}

    @property
    def version(self) -> tuple[int, bool]:
        """Changes whenever the net must be built again."""
        return self._changes.count, self.allows_winograd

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
            if message.HasField("convolution_param"):  # OpenCV ignores `engine`
                param = message.convolution_param
                param.engine = param.DEFAULT if self.allows_winograd else param.CAFFE
            if message.type in self._custom:
                message.type = PYTHON
                message.ClearField("unknown_field")
                message.ClearField("param")

        def make_layer(message: LayerParameter) -> Layer:
            _, layer = owners.get(id(message), (None, None))
            if layer is None or layer.type not in self._custom:
                return instantiate(message)
            settings = custom.settings_of(layer._message)
            return custom.CustomLayer(self._custom[layer.type], settings, list(layer.blobs))

        graph = Graph(net, np.dtype(np.float32), self.file, make_layer)
        layers = {n: owners[id(n.message)][1] for n in graph.nodes if id(n.message) in owners}
        with located(self.file):
            self._load(graph, layers)
        return graph

    def _load(self, graph: Graph, layers: Mapping[Node, DnnLayer]) -> None:
        """The file first, and then the blobs that were assigned, which no other layer shares."""
        own = {n: layer for n, layer in layers.items() if layer.type not in self._custom}
        assigned = {n: layer._assigned for n, layer in own.items() if layer._assigned is not None}
        skipped = {layer.name for layer in layers.values()} - {
            layer.name for n, layer in own.items() if n not in assigned or _param_names(layer)
        }
        stored = [each for each in self._stored if each.name not in skipped]
        loaded = set(parameters.load(graph.nodes, stored, as_opencv=True))
        for node, blobs in assigned.items():
            for blob in node.layer.blobs:
                blob._data = blob._data.copy()
            loaded.update(parameters.load([node], [StoredLayer(node.name, blobs)], as_opencv=True))
        for node in parameters.without_weights(graph.nodes, loaded):
            logger.warning("Layer %r has no weights, so it keeps its fillers' values", node.name)


def _param_names(layer: DnnLayer) -> dict[int, str]:
    return {index: spec.name for index, spec in enumerate(layer._message.param) if spec.name}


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
