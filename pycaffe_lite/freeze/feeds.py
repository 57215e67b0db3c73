"""The inputs of a frozen net that a layer such as MemoryData fills, if the caller gives none."""

from __future__ import annotations

from collections.abc import Collection

from pycaffe_lite.flow.build import fed_by_caller
from pycaffe_lite.flow.copy_layers import LayerCopier
from pycaffe_lite.freeze.opaque import run_layer
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.steps import Flow, Value


class Feeds:
    def __init__(self, graph: Graph, flow: Flow) -> None:
        self._dtype = graph.dtype
        self._sources: list[tuple[Node, dict[str, Value]]] = []
        self.unread: set[str] = set()
        """Those that no step reads. They may be left out even if they are outputs."""
        uses = flow.uses()
        read = {value for step in flow.steps for value in step.inputs}
        for node in fed_by_caller(graph):
            tops = {graph.names[blob]: flow.inputs[graph.names[blob]] for blob in node.top}
            self.unread.update(name for name, value in tops.items() if value not in read)
            if any(uses[value] for value in tops.values()):
                copier = LayerCopier([node], graph.dtype, copies_weights=True)
                self._sources.append((copier.copy(node, []), tops))

    def draw(self, given: Collection[str]) -> dict[Value, Array]:
        """The next batch of each layer of which no top is given."""
        arrays: dict[Value, Array] = {}
        for node, tops in self._sources:
            if tops.keys().isdisjoint(given):
                batch = (array.copy() for array in run_layer(node, [], self._dtype))
                arrays.update(zip(tops.values(), batch, strict=True))
        return arrays
