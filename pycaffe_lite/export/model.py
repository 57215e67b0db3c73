"""Walks a graph, and assembles what the layers' exporters write into a model."""

from __future__ import annotations

from typing import Any

from onnx import helper

from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import UnsupportedError, located, require
from pycaffe_lite.export import arithmetic, detection, movement, windows  # noqa: F401 (they register)
from pycaffe_lite.export.builder import EXPORTERS, FLOAT, Builder, Exporter, Wire
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.forks.region_pooling import RegionPooling
from pycaffe_lite.proto.text import listing
from pycaffe_lite.version import __version__

OPSET, IR_VERSION = 17, 8


def _exporter(node: Node) -> Exporter[Any] | None:
    return next((EXPORTERS[cls] for cls in type(node.layer).__mro__ if cls in EXPORTERS), None)


def _needed(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.message.type not in ("Input", "Silence")]


def refuse_unsupported(graph: Graph) -> None:
    refused = [node for node in _needed(graph) if not _exporter(node)]
    if refused:
        raise UnsupportedError(
            listing(
                [f"layer {n.name!r}: the type {n.message.type} cannot be exported" for n in refused]
            )
        )
    require(
        graph.outputs or any(n.message.type == "Silence" for n in graph.nodes),
        "the net has no output",
    )


class Translation:
    def __init__(self, graph: Graph, dynamic_size: bool) -> None:
        self._graph, self.dynamic_size = graph, dynamic_size
        self._builder = builder = Builder(list(graph.blobs), dynamic_size)
        wires = {blob: Wire(builder, graph.names[blob]) for blob in graph.inputs}
        self.wiring: dict[Node, tuple[list[Wire], list[Wire]]] = {}
        graph.reshape()
        views: dict[object, list[Blob]] = {}
        for node in _needed(graph):
            exporter, builder.scope = _exporter(node), node.name
            assert exporter
            with located(layer=node.name):
                bottom = [wires[blob] for blob in node.bottom]
                made = exporter(builder, node.layer, bottom, [b._array_shape for b in node.bottom])
            top = [made] if isinstance(made, Wire) else list(made)
            self.wiring[node] = bottom, top
            for blob, wire in zip(node.top, top, strict=True):
                wires[blob] = wire
                sharers = views.setdefault(blob._data, [])
                if blob not in node.bottom:
                    sharers += [
                        b
                        for b in (blob, *node.bottom)
                        if b._data is blob._data and b not in sharers
                    ]
                    continue
                for other in sharers:  # work in place also changes the blobs that share its memory
                    if other is not blob:
                        wires[other] = wire.reshape(wires[other].sizes())

        silenced = [
            b for node in graph.nodes if node.message.type == "Silence" for b in node.bottom
        ]
        self.outputs: dict[str, Blob] = {}
        for blob in graph.outputs or silenced:
            name = graph.names[blob]
            if wires[blob].name == name:  # an input that nothing reads
                continue
            if name in map(graph.names.get, graph.inputs):  # ONNX names cannot be used twice
                name = f"{name}_output"
            builder.nodes.append(helper.make_node("Identity", [wires[blob].name], [name]))
            self.outputs[name] = blob
        require(self.outputs, "the net computes nothing")

    def input_axes(self, blob: Blob) -> list[int | str]:
        """Inputs that agree with the first on a size share its name for it."""
        name, first = self._graph.names[blob], self._graph.inputs[0].shape
        is_regions = any(
            isinstance(node.layer, RegionPooling) and bottom[1].name == name
            for node, (bottom, _) in self.wiring.items()
        )
        axes: list[int | str] = list(blob.shape)
        if blob.shape:
            axes[0] = "batch" if blob.shape[:1] == first[:1] and not is_regions else f"{name}_batch"
        if self.dynamic_size and len(axes) >= 4 and not is_regions:
            prefix = "" if blob.shape[-2:] == first[-2:] else f"{name}_"
            axes[-2:] = f"{prefix}height", f"{prefix}width"
        return axes

    def serialized(self, every_top: bool = False) -> bytes:
        graph, builder = self._graph, self._builder
        inputs = [
            helper.make_tensor_value_info(graph.names[b], FLOAT, self.input_axes(b))
            for b in graph.inputs
        ]
        outputs = [
            helper.make_tensor_value_info(n, FLOAT, [None] * b.num_axes)
            for n, b in self.outputs.items()
        ]
        if every_top:
            names = {wire.name for sides in self.wiring.values() for side in sides for wire in side}
            outputs = [helper.make_tensor_value_info(name, FLOAT, None) for name in names]
        body = helper.make_graph(
            builder.nodes, graph.name or "net", inputs, outputs, builder.constants
        )
        model = helper.make_model(
            body,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="pycaffe_lite",
            producer_version=__version__,
        )
        return bytes(model.SerializeToString())
