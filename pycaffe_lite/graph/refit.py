"""Changes a net's shapes to those of stored weights, where a layer type has had two meanings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pycaffe_lite.backend.tensor import Shape
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import located
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.builtin import BuiltinLayer


@contextmanager
def refitted(nodes: list[Node], first_shapes: Mapping[Node, Shape]) -> Iterator[None]:
    """`first_shapes` are those of the layers' first stored blobs. If the block fails, so that
    nothing is loaded, every weight is put back."""
    changing = {
        node: shape
        for node, shape in first_shapes.items()
        if isinstance(node.layer, BuiltinLayer)
        and node.layer.blobs
        and node.layer.blobs[0].shape != shape
        and node.layer.may_take(shape)
    }
    if not changing:
        yield
        return
    blobs = [blob for node in nodes for blob in node.layer.blobs]
    before = [(blob, blob._array_shape, blob._data, blob._diff) for blob in blobs]
    try:
        for node, shape in changing.items():
            node.layer.blobs[0]._remake(shape)
        _carry_shapes(nodes)
        yield
    except BaseException:
        for blob, shape, data, diff in before:
            blob._remake(shape)
            blob._data, blob._diff = data, diff
        _carry_shapes(nodes)
        raise


def _carry_shapes(nodes: list[Node]) -> None:
    """Weights that no longer fit their bottoms are made afresh, and shared again."""
    owners: dict[str, Blob] = {}
    for node in nodes:
        with located(layer=node.name):
            if node.computer:
                node.computer.may_remake_weights = True
            try:
                node.reshape()
            finally:
                if node.computer:
                    node.computer.may_remake_weights = False
            for index, blob in enumerate(node.layer.blobs):
                if name := node.param_spec(index).name:
                    blob.share_data(owners.setdefault(name, blob))
                    blob.share_diff(owners[name])
