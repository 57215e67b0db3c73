"""Changes a built net's layers, where only the weights show which fork's are meant."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from pycaffe_lite.blob import Blob
from pycaffe_lite.containers import BlobList
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.graph.alignment import align_crop
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.compute import ComputeLayer
from pycaffe_lite.layer.forks import dialects
from pycaffe_lite.layer.forks.signs import NO_FORK, Signs
from pycaffe_lite.layer.overrides import is_stock
from pycaffe_lite.layer.registry import registered_class
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

Settings = Mapping[Node, LayerParameter]


@contextmanager
def following_signs(nodes: list[Node], signs: Signs) -> Iterator[None]:
    """Gives layers the forks that the signs show. A fork that the user named stays."""
    forks = signs.forks_by_type()
    settings = {
        node: LayerParameter(fork=fork)
        for node in (nodes if forks else ())
        if node.is_builtin and not (node.is_fork_named or node.added_settings)
        if (fork := dialects.fork_for(node.message, forks)) not in ("", node.message.fork)
    }
    with ExitStack() as stack:
        try:
            stack.enter_context(_with_settings(nodes, settings))
        except InvalidInputError as error:
            shown = " and ".join(sorted({each.fork for each in settings.values()}))
            raise InvalidInputError(
                f"the weights are from the fork {shown}, whose layers do not suit this net "
                f'({error}); to use them all the same, write fork: "none" in the prototxt'
            ) from None
        yield


@contextmanager
def following_blobs(nodes: list[Node], shown: Settings) -> Iterator[None]:
    """Adds the settings that layers' own blobs show. Those may undo an inferred fork."""
    settings = {
        node: each
        for node, each in shown.items()
        if is_stock(node.layer) and not (each.fork == NO_FORK and node.is_fork_named)
    }
    with _with_settings(nodes, settings):
        yield
    for node, each in settings.items():
        node.added_settings = each


@contextmanager
def _with_settings(nodes: list[Node], settings: Settings) -> Iterator[None]:
    """In place, since users hold the layers and blobs. If the block fails, all is put back."""
    if not settings:
        yield
        return
    messages = {node: copy.deepcopy(node.message) for node in settings}
    for node, message in messages.items():
        message.MergeFrom(settings[node])
        logger.info("Layer %r: its weights show %s", node.name, str(settings[node]).strip())
    shapes = {node: [blob.shape for blob in node.bottom] for node in nodes}
    with ExitStack() as undo:
        undo.callback(_reshape, nodes)
        for position, node in enumerate(nodes):
            if node in messages:
                with located(layer=node.name):
                    align_crop(messages[node], nodes[:position])
            has_new_input = shapes[node] != [blob.shape for blob in node.bottom]
            may_need_new_blobs = isinstance(node.layer, ComputeLayer) and bool(node.layer.blobs)
            if node in messages or (has_new_input and may_need_new_blobs):
                _set_up_again(node, messages.get(node, node.message), undo)
            else:
                _reshape([node])
        yield
        undo.pop_all()


def _reshape(nodes: list[Node]) -> None:
    for node in nodes:
        with located(layer=node.name):
            node.reshape()


def _set_up_again(node: Node, message: LayerParameter, undo: ExitStack) -> None:
    """Blobs that still fit are kept, with their values."""
    layer = node.layer
    assert isinstance(layer, BuiltinLayer)
    blobs = layer.blobs
    undo.callback(_put_back, node, type(layer), node.message, dict(vars(layer)), list(blobs))
    if message is not node.message and is_stock(layer):
        layer.__class__ = registered_class(message) or type(layer)  # type: ignore[assignment]
    node.message = layer.layer_param = message
    made = vars(layer)["blobs"] = BlobList()
    node.setup()
    vars(layer)["blobs"] = blobs
    kept = {i: blob for i, blob in enumerate(blobs[: len(made)]) if blob.shape == made[i].shape}
    blobs._replace(kept.get(index, blob) for index, blob in enumerate(made))
    del message.param[len(blobs) :]
    node.reshape()


def _put_back(
    node: Node, cls: type, message: LayerParameter, attributes: dict[str, object], blobs: list[Blob]
) -> None:
    node.message = message
    node.layer.__class__ = cls
    node.layer.__dict__ = attributes
    node.layer.blobs._replace(blobs)
    if node.computer:
        node.computer.invalidate()
