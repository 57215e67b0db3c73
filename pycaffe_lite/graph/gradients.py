"""Works out which gradients anybody needs, and what the layers must keep for them."""

from __future__ import annotations

from pycaffe_lite.backend.memory import Memory
from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.compute import ComputeLayer
from pycaffe_lite.layer.stock.routing import Split


def plan_backward(nodes: list[Node], force: bool) -> None:
    _follow_learned_weights(nodes)
    _follow_losses(nodes)
    for node in nodes if force else []:
        node.needs_backward = True
        for index in filter(node.is_differentiable, range(len(node.bottom))):
            node.propagate_down[index] = True
    _brief_layers(nodes, force)
    _share_shortcut_diffs(nodes)


def _follow_learned_weights(nodes: list[Node]) -> None:
    """A gradient is of use only after something that learns."""
    affected: set[Blob] = set()
    for node in nodes:
        inherited = [blob in affected for blob in node.bottom]
        node.propagate_down = list(node.message.propagate_down) or inherited
        # As in Caffe, BatchNorm's statistics count as learned here unless the file says otherwise.
        count, specs = len(node.layer.blobs), node.message.param
        learns = count > len(specs) or any(node.param_spec(i).lr_mult for i in range(count))
        node.needs_backward = learns or any(inherited)
        if node.needs_backward:
            affected.update(node.top)


def _follow_losses(nodes: list[Node]) -> None:
    """A gradient exists only before a loss, and only where no later layer cuts it off."""
    under_loss: set[Blob] = set()
    cut_off: set[Blob] = set()
    for node in reversed(nodes):
        contributes = bool(node.losses) or not under_loss.isdisjoint(node.top)
        if not contributes or (node.needs_backward and cut_off.issuperset(node.top)):
            node.needs_backward, node.propagate_down = False, [False] * len(node.bottom)
        if contributes:
            under_loss.update(node.bottom)
        pairs = zip(node.bottom, node.propagate_down, strict=True)
        cut_off.update(blob for blob, is_wanted in pairs if not is_wanted)


def _brief_layers(nodes: list[Node], force: bool) -> None:
    overwritten: set[Memory] = set()
    for node in reversed(nodes):
        layer = node.layer
        if isinstance(layer, ComputeLayer):
            blobs, weights = node.bottom + node.top, range(len(layer.blobs))
            fixed = [i for i in weights if not (force or node.param_spec(i).lr_mult)]
            lost = [i for i, blob in enumerate(blobs) if blob._data in overwritten]
            layer.brief(node.needs_backward, fixed, lost)
        overwritten.update(blob._data for blob in node.top if blob in node.bottom)


def _share_shortcut_diffs(nodes: list[Node]) -> None:
    """A shortcut's diff is a copy of its sum's, and Split only reads it: one array serves both."""
    shortcuts: set[Blob] = set()
    for node in nodes:
        layer = node.layer
        if isinstance(layer, ComputeLayer) and set(node.top).isdisjoint(node.bottom):
            sharers = [
                index
                for index, blob in enumerate(node.bottom)
                if blob in shortcuts
                and node.propagate_down[index]
                and layer.passes_gradient_on(index)
            ]
            if sharers:
                layer.diff_sharers = sharers
                layer.invalidate()
        shortcuts.difference_update(node.top)
        if type(layer) is Split and not node.losses:
            shortcuts.update(node.top)
