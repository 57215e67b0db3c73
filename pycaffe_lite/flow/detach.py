"""Makes a flow independent of its graph, whose weights a user may go on changing.

It comes after the passes, so that what they have folded or merged is never copied.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from pycaffe_lite.errors import located
from pycaffe_lite.flow.copy_layers import LayerCopier
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.forms import Form
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.steps import Flow
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.overrides import is_stock


def detach(flow: Flow, graph: Graph) -> None:
    nodes = set(graph.nodes)
    weights = {blob._data for node in nodes for blob in node.layer.blobs}
    copier = LayerCopier([], graph.dtype, copies_weights=True)

    def reads_weights(layer: Layer) -> bool:
        return any(blob._data in weights for blob in layer.blobs) and is_stock(layer)

    for step in flow.steps:
        if not isinstance(step, LayerStep):
            step.form = _detached(step.form, weights, copier)
        elif step.node in nodes or reads_weights(step.node.layer):
            with located(graph.file, step.name):
                step.take(copier.copy(step.node, [value.shape for value in step.inputs]))


def _detached(part: Any, weights: set[Memory], copier: LayerCopier) -> Any:
    if isinstance(part, Tensor) and part.memory in weights:
        return Tensor(copier.copy_of(part.memory), part.shape, part.strides, part.offset)
    if isinstance(part, Form):
        fields = {name: _detached(field, weights, copier) for name, field in vars(part).items()}
        return dataclasses.replace(part, **fields)
    if isinstance(part, Epilogue) or type(part) is tuple:
        items = [_detached(item, weights, copier) for item in part]
        return Epilogue(*items) if isinstance(part, Epilogue) else tuple(items)
    return part
