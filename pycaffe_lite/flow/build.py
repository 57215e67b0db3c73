"""From a graph to a flow."""

from __future__ import annotations

from collections.abc import Iterable

from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import located
from pycaffe_lite.flow.copy_layers import LayerCopier
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.flow.prune import prune
from pycaffe_lite.graph.aliases import memory_roots
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import SourceLayer
from pycaffe_lite.layer.overrides import is_stock


def flow_of(graph: Graph, outputs: Iterable[str], keeps_effects: bool) -> Flow:
    """The steps that these blobs need, at the inputs' present shapes.

    If it `keeps_effects`, layers with no tops stay too, since they may write or show something.
    To run the flow changes nothing in the graph, whose weights it reads: see detach.py.
    """
    flow = _Wiring(graph).flow(outputs)
    prune(flow, keeps_effects)
    layers = [step for step in flow.steps if isinstance(step, LayerStep)]
    # A layer of ours that only describes its work serves as it is, for any number of flows.
    running = {step for step in layers if step.is_opaque or not is_stock(step.node.layer)}
    nodes = [step.node for step in layers if step in running]
    copier = LayerCopier(nodes, graph.dtype, copies_weights=False)
    for step in flow.steps:
        shapes = [value.shape for value in step.inputs]
        if not isinstance(step, LayerStep):
            step.outputs[0].shape = shapes[1]  # ShapedLike
        elif step in running or not _is_resolved_for(step.node, shapes):
            with located(graph.file, step.name):
                step.take(copier.copy(step.node, shapes))
            for value, blob in zip(step.outputs, step.node.top, strict=True):
                value.shape = blob._array_shape
    return flow


def _is_resolved_for(node: Node, shapes: list[Shape]) -> bool:
    is_current = node.computer is not None and node.computer.is_resolved_for(node.bottom, node.top)
    return is_current and shapes == [blob._array_shape for blob in node.bottom]


def fed_by_caller(graph: Graph) -> list[Node]:
    sources = [node for node in graph.nodes if not node.bottom and is_stock(node.layer)]
    return [n for n in sources if isinstance(n.layer, SourceLayer) and n.layer.is_fed_by_caller]


class _Wiring:
    """Follows the blobs through the layers. Work in place makes a new value.

    It also changes the blob's other views. Each catches up only when it is next read, so that a
    long chain of views costs no more than its length.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._roots = memory_roots(graph.nodes, graph.inputs)
        self._sources = set(fed_by_caller(graph))
        inputs = [*graph.inputs, *(blob for node in fed_by_caller(graph) for blob in node.top)]
        self._values = {blob: Value(blob._array_shape) for blob in inputs}
        self._last_writes: dict[Blob, tuple[str, Value]] = {}  # by root: a layer's name and result
        self._seen: dict[Blob, object] = {}  # the last write that a blob's value shows
        self._steps: list[Step] = []

    def flow(self, outputs: Iterable[str]) -> Flow:
        graph = self._graph
        inputs = {graph.names[blob]: value for blob, value in self._values.items()}
        for node in graph.nodes:
            if node.message.type != "Input" and node not in self._sources:
                self._add(node)
        results = {name: self._read(graph.blobs[name]) for name in outputs}
        return Flow(inputs, results, self._steps)

    def _add(self, node: Node) -> None:
        inputs = list(map(self._read, node.bottom))
        results = [Value(blob._array_shape) for blob in node.top]
        step = LayerStep(node.name, inputs, results)
        step.take(node)
        self._steps.append(step)
        for blob, value in zip(node.top, results, strict=True):
            if blob in node.bottom:
                self._last_writes[self._roots[blob]] = node.name, value
            self._values[blob] = value
            self._seen[blob] = self._last_writes.get(self._roots[blob])

    def _read(self, blob: Blob) -> Value:
        write = self._last_writes.get(self._roots[blob])
        if write and write is not self._seen.get(blob):
            name, written = write
            stale = self._values[blob]
            fresh = self._values[blob] = Value(stale.shape)
            self._steps.append(Step(name, [written, stale], [fresh], forms.ShapedLike()))
            self._seen[blob] = write
        return self._values[blob]
