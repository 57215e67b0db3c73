"""Works out which gradients anybody needs, and what the layers must keep for them."""

from __future__ import annotations

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.alias_diffs import AliasDiffs
from pycaffe_lite.graph.aliases import find_aliases, memory_roots
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.overrides import BOTH_WAYS, faithful_computer


def plan_backward(nodes: list[Node], force: bool) -> None:
    roots = memory_roots(nodes)
    find_aliases(nodes, roots)
    _follow_learned_weights(nodes)
    _follow_losses(nodes)
    for node in nodes if force else []:
        node.needs_backward = True
        for index in filter(node.is_differentiable, range(len(node.bottom))):
            node.propagate_down[index] = True
    _gather_alias_diffs(nodes, force)
    _brief_layers(nodes, roots, force)
    _share_shortcut_diffs(nodes)


def _follow_learned_weights(nodes: list[Node]) -> None:
    """A gradient is of use only after something that learns."""
    affected: set[Blob] = set()
    for node in nodes:
        inherited = [blob in affected for blob in node.bottom]
        node.propagate_down = list(node.message.propagate_down) or inherited
        # As in Caffe, BatchNorm's statistics count as learned here unless the file says otherwise.
        count, specs = len(node.layer.blobs), node.message.param
        learns = count > len(specs) or any(map(node.learns, range(count)))
        node.needs_backward = learns or any(inherited)
        if node.needs_backward:
            affected.update(node.top, node.aliases)


def _follow_losses(nodes: list[Node]) -> None:
    """A gradient exists only before a loss, and only where no later layer cuts it off."""
    under_loss: set[Blob] = set()
    cut_off: set[Blob] = set()
    for node in reversed(nodes):
        written = [*node.top, *node.aliases]
        contributes = bool(node.losses) or not under_loss.isdisjoint(written)
        if not contributes or (node.needs_backward and cut_off.issuperset(written)):
            node.needs_backward, node.propagate_down = False, [False] * len(node.bottom)
        if contributes:
            under_loss.update(node.bottom)
        pairs = zip(node.bottom, node.propagate_down, strict=True)
        cut_off.update(blob for blob, is_wanted in pairs if not is_wanted)


def _gather_alias_diffs(nodes: list[Node], force: bool) -> None:
    has_gradient: dict[Blob, bool] = {}  # as its next reader leaves it
    for node in reversed(nodes):
        has_gradient |= {blob: True for blob, _ in node.losses}
        # With force_backward, the caller gives the gradient of a blob that nothing reads.
        sources = {view: top for view, top in node.aliases.items() if has_gradient.get(view, force)}
        if sources:
            unread = [top for top in set(sources.values()) if not has_gradient.get(top, force)]
            node.alias_diffs = AliasDiffs(sources, unread)
        for blob, is_wanted in zip(node.bottom, node.propagate_down, strict=True):
            has_gradient[blob] = is_wanted and node.needs_backward


def _brief_layers(nodes: list[Node], roots: dict[Blob, Blob], force: bool) -> None:
    overwritten: set[Blob] = set()
    for node in reversed(nodes):
        if node.computer:
            weights = range(len(node.computer.blobs))
            fixed = [i for i in weights if not (force or node.learns(i))]
            blobs = [*node.bottom, *node.top]
            lost = [i for i, blob in enumerate(blobs) if roots[blob] in overwritten]
            node.computer.brief(node.needs_backward, fixed, lost)
        overwritten.update(roots[blob] for blob in node.top if blob in node.bottom)


def _share_shortcut_diffs(nodes: list[Node]) -> None:
    """A shortcut's diff is a copy of its sum's, and a split only reads it: one array serves."""
    shortcuts: set[Blob] = set()
    for node in nodes:
        shortcuts.difference_update(node.aliases)
        layer = faithful_computer(node.layer, BOTH_WAYS)
        if layer and set(node.top).isdisjoint(node.bottom):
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
        if layer and layer.shares_data and not layer.shares_diff and not node.losses:
            shortcuts.update(node.top)
