"""A graph as steps from values to values. A value is written once, so nothing works in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.memory import Array, Memory
from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.stock.convolution import Convolution
from pycaffe_lite.layer.stock.inner_product import InnerProduct


class Value:
    """An array between steps. `shape` is the one it had when the net was frozen."""

    def __init__(self, blob: Blob) -> None:
        self.shape = blob._array_shape


@dataclass(eq=False)
class Step:
    name: str
    inputs: list[Value]
    outputs: list[Value]


@dataclass(eq=False)
class Opaque(Step):
    """Runs as it is, on its own blobs: a user's layer, or one with a state or a data-made shape."""

    node: Node


@dataclass(eq=False)
class Described(Step):
    """A layer that runs the program it describes."""

    layer: ComputeLayer


@dataclass(eq=False)
class Reshaped(Step):
    """The first input in the shape of the second."""


class Activation(NamedTuple):
    """clamp(x if x > 0 else x * slopes, low, high), with one slope or one for each channel."""

    slopes: Array | None = None
    low: float = -inf
    high: float = inf


@dataclass(eq=False)
class Affine(Step):
    """activation(linear(x) * scale + shift + the second input, if there is one).

    Scale and shift have one value, or one for each channel. Once folded, a linear layer's scale is
    in its weights, and its bias in the shift.
    """

    linear: Convolution | InnerProduct | None = None
    scale: Array = field(default_factory=lambda: np.ones(1))
    shift: Array = field(default_factory=lambda: np.zeros(1))
    activation: Activation | None = None
    prepared: dict[str, object] = field(default_factory=dict)  # what lowering makes only once


@dataclass
class Flow:
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    steps: list[Step]

    def uses(self) -> Counter[Value]:
        return Counter([*self.outputs.values(), *(v for step in self.steps for v in step.inputs)])


def layer_of(step: Step) -> Layer | None:
    return step.layer if isinstance(step, Described) else None


def flow_of(graph: Graph, outputs: Iterable[str]) -> Flow:
    latest = {blob: Value(blob) for blob in graph.inputs}
    flow = Flow({graph.names[blob]: value for blob, value in latest.items()}, {}, [])
    sharers: dict[Memory, dict[Blob, None]] = {}
    for node in (node for node in graph.nodes if node.message.type != "Input"):
        layer, inputs, results = (
            node.layer,
            [latest[b] for b in node.bottom],
            list(map(Value, node.top)),
        )
        if isinstance(layer, ComputeLayer) and not (
            layer.has_memory or layer.shape_depends_on_data
        ):
            flow.steps.append(Described(node.name, inputs, results, layer))
        else:
            flow.steps.append(Opaque(node.name, inputs, results, node))
        for blob, value in zip(node.top, results, strict=True):
            latest[blob], group = value, sharers.setdefault(blob._data, {})
            if blob not in node.bottom:
                group |= {b: None for b in (blob, *node.bottom) if b._data is blob._data}
                continue
            # As in Caffe, work in place also changes the blobs that share the memory.
            for other in (other for other in group if other is not blob):
                before, latest[other] = latest[other], Value(other)
                flow.steps.append(Reshaped(node.name, [value, before], [latest[other]]))
    flow.outputs = {name: latest[graph.blobs[name]] for name in outputs}
    return flow
