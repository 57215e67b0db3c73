"""Turns a layer into a fork's namesake, where only its stored weights show which is meant."""

from __future__ import annotations

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.builtin import BuiltinLayer, Stored
from pycaffe_lite.layer.overrides import is_stock
from pycaffe_lite.layer.registry import instantiate
from pycaffe_lite.proto.caffe_pb2 import LayerParameter


class Conversion:
    """`layer` is the namesake, set up apart from the net. Nothing changes before `commit`."""

    def __init__(self, node: Node, settings: LayerParameter) -> None:
        self._node = node
        self._settings = settings
        message = LayerParameter()
        message.CopyFrom(node.layer.layer_param)
        message.MergeFrom(settings)
        self.layer = instantiate(message)
        dtype = node.layer.blobs.dtype
        bottom = [Blob(blob.shape, dtype=dtype) for blob in node.bottom]
        self.layer.setup(bottom, [Blob(dtype=dtype) for _ in node.top])

    @classmethod
    def for_stored(cls, node: Node, stored: Stored) -> Conversion | None:
        if not (isinstance(node.layer, BuiltinLayer) and is_stock(node.layer)):
            return None
        settings = node.layer.settings_shown_by(stored)
        return None if settings is None else cls(node, settings)

    def commit(self) -> None:
        """In place, since users and nets hold the layer and its list of blobs."""
        node = self._node
        layer = node.layer
        assert node.computer
        layer.__class__ = type(self.layer)
        layer.layer_param.MergeFrom(self._settings)
        node.message.MergeFrom(self._settings)
        node.added_settings = self._settings
        del node.message.param[len(self.layer.blobs) :]
        layer.blobs._replace(self.layer.blobs)
        node.computer.prepare(node.bottom, node.top)
        node.reshape()
