"""Layers in order, and the blobs between them."""

from __future__ import annotations

from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

AUTOMATIC_TOP = "(automatic)"


class Graph:
    """All that a flow is made from. `file` is named in errors."""

    def __init__(self, name: str, dtype: DType, file: str, is_constant: bool = False) -> None:
        self.name = name
        self.dtype = dtype
        self.file = file
        self.is_constant = is_constant
        """Whether nobody runs its layers or writes their weights, so that a flow may use them."""
        self.nodes: list[Node] = []
        self.inputs: list[Blob] = []
        self.names: dict[Blob, str] = {}
        self.blobs: dict[str, Blob] = {}

    def add(self, message: LayerParameter, layer: Layer) -> Node:
        """Wires the layer up as its message says, and runs its setup."""
        names = message.bottom[:]
        flags = len(message.propagate_down)
        if flags not in (0, len(names)):
            raise InvalidInputError(
                f"{flags} propagate_down values are given for {len(names)} bottom(s)"
            )
        message.ClearField("blobs")
        bottom = [self.blobs[name] for name in names]
        top = [self.blobs[n] if n in names else self._new_blob(n) for n in message.top[:]]
        if message.type == "Input":
            self.inputs += top
        if not top and isinstance(layer, BuiltinLayer) and layer.is_loss:
            top.append(self._new_blob(AUTOMATIC_TOP))
        node = Node(message, layer, bottom, top)
        self.nodes.append(node)
        node.setup()
        return node

    def _new_blob(self, name: str) -> Blob:
        if self.blobs.get(name) in self.inputs:
            raise InvalidInputError(
                f"it cannot work in place on the input {name!r}, which other layers read too"
            )
        blob = Blob(dtype=self.dtype)
        self.name_blob(blob, name)
        return blob

    def name_blob(self, blob: Blob, name: str) -> None:
        self.blobs[name] = blob
        self.names[blob] = name

    def reshape(self) -> None:
        for node in self.nodes:
            with located(self.file, node.name):
                node.reshape()
