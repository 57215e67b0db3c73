"""Builds each of a model's layers once, when it is first needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from pycaffe_lite.blob import Blob
from pycaffe_lite.dnn.layer import DnnLayer
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.graph import parameters, ties
from pycaffe_lite.graph.alignment import align_crop
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.forks import dialects
from pycaffe_lite.layer.forks.signs import Signs
from pycaffe_lite.layer.registry import refuse_unknown
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter
from pycaffe_lite.proto.weights import StoredLayer


class Builder:
    """Its graphs share their nodes, and so their weights, which are the model's own arrays.

    What depends on other layers is decided from the whole model, so that it does not matter which
    outputs are asked for first. No top is written twice, so no splits are needed.
    """

    def __init__(self, layers: Sequence[DnnLayer], inputs: list[str], fork: str, signs: Signs):
        self._messages: dict[DnnLayer, LayerParameter] = {}
        for layer in layers:
            with suppress(InvalidInputError):  # until the layer is needed
                self._messages[layer] = layer._message_to_build()
        messages = [LayerParameter(type="Input", top=inputs), *self._messages.values()]
        self._inferred = set(map(id, dialects.identify(messages, fork, signs)))
        self._exact = set(map(id, ties.before_masks(messages)))
        self._inputs: dict[str, Blob] = {}
        self._nodes: dict[DnnLayer, Node] = {}

    def graph(
        self, name: str, file: str, shapes: Mapping[str, Shape], layers: Sequence[DnnLayer]
    ) -> Graph:
        """These layers, at inputs of these shapes. It holds until the next call."""
        graph = Graph(name, np.dtype(np.float32), file, is_constant=True)
        for name, shape in shapes.items():
            blob = self._inputs.setdefault(name, Blob())
            with located(layer="_input"):
                blob.reshape(shape)
            graph.name_blob(blob, name)
            graph.inputs.append(blob)
        refuse_unknown([self._message(layer) for layer in layers if layer not in self._nodes])
        added: dict[DnnLayer, Node] = {}
        for layer in layers:
            with located(layer=layer._message.name):
                if layer in self._nodes:
                    _reuse(graph, self._nodes[layer])
                else:
                    added[layer] = self._add(graph, layer)
        self._load(added)
        self._nodes |= added
        return graph

    def _message(self, layer: DnnLayer) -> LayerParameter:
        return self._messages[layer] if layer in self._messages else layer._message_to_build()

    def _add(self, graph: Graph, layer: DnnLayer) -> Node:
        message = self._messages[layer]
        if not message.HasField("phase"):
            message.phase = TEST
        align_crop(message, graph.nodes)
        node = graph.add(message, layer._instantiate(message))
        if id(message) in self._inferred:
            node.is_fork_named = False
        if id(message) in self._exact:
            ties.keep_ties(node.layer)
        return node

    def _load(self, added: Mapping[DnnLayer, Node]) -> None:
        """The file first, and then the blobs that were assigned, which no other layer shares."""
        nodes = list(added.values())
        with_specs = [node for node in nodes if node.message.param]
        if with_specs:
            earlier = [n for layer, n in self._nodes.items() if layer._assigned is None]
            parameters.share_by_name(earlier + with_specs)
        loaded = {layer: node for layer, node in added.items() if not layer._custom_class}
        stored = [
            StoredLayer(node.name, layer._stored)
            for layer, node in loaded.items()
            if layer._assigned is None or node.message.param
        ]
        parameters.load(nodes, stored, keeps_arrays=True)
        for layer, node in loaded.items():
            if layer._assigned is not None:
                for blob in node.layer.blobs:
                    blob.share_data(blob._copy())
                node.reshape()
                assigned = StoredLayer(node.name, layer._assigned)
                parameters.load([node], [assigned], keeps_arrays=True)
        if with_specs or any(layer._assigned is not None for layer in loaded):
            for node in nodes:
                node.reshape()


def _reuse(graph: Graph, node: Node) -> None:
    for blob, name in zip(node.top, node.message.top, strict=False):
        graph.name_blob(blob, name)
    graph.nodes.append(node)
    node.reshape()
