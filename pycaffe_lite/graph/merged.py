"""BatchNorm, Scale and ReLU on one blob, run as one operation where the backend has it.

Blobs and diffs end up as if each layer had run. Whenever only some of the three are to run, or
something watches between them, they do run one by one.
"""

from __future__ import annotations

import dataclasses
import itertools
from math import prod

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.mode import active
from pycaffe_lite.backend.program import Program
from pycaffe_lite.graph.node import Node
from pycaffe_lite.layer.stock.activations import ReLU
from pycaffe_lite.layer.stock.normalization import BatchNorm
from pycaffe_lite.layer.stock.scale import Scale

FEWEST_PIXELS = 16  # the kernel's vectors run along them


class MergedNorm:
    def __init__(self, first: int, nodes: list[Node], norm: BatchNorm, scale: Scale) -> None:
        self.positions, self.name = range(first, first + len(nodes)), nodes[0].name
        self.ran_last = False
        """Whether the last forward pass was ours, so that the layers lack what they would keep."""
        self.needs_backward = nodes[0].needs_backward
        self._nodes, self._norm, self._scale = nodes, norm, scale
        self._layouts: object = None
        self._forward, self._backward = Program(), Program()

    def is_usable(self) -> bool:
        shape = self._nodes[0].bottom[0]._array_shape
        is_large = prod(shape[2:]) >= FEWEST_PIXELS and all(shape)
        return is_large and active.backend.normalizes_in_one_pass(self._norm.blobs.dtype)

    def forward(self) -> None:
        self._keep_current()
        self._forward.run(active.backend)
        self.ran_last = True

    def backward(self) -> None:
        self._keep_current()
        self._backward.run(active.backend)

    def hand_over(self) -> None:
        """Give the layers what they would have kept, so that each can run on its own."""
        if self.ran_last and self.needs_backward:
            program, (norm, scale, *_) = Program(), self._nodes
            kept = self._norm._stashes(norm.bottom, norm.top)[1]
            program.copy(self._scale._stashes(scale.bottom, scale.top)[0], kept)
            program.run(active.backend)
        self.ran_last = False

    def _keep_current(self) -> None:
        node = self._nodes[0]
        blobs = *node.bottom, *node.top, *self._norm.blobs, *self._scale.blobs
        if [blob._layout for blob in blobs] != self._layouts:
            for each in self._nodes:
                each.reshape()
            self._describe()
            self._layouts = [blob._layout for blob in blobs]

    def _describe(self) -> None:
        norm, node = self._norm, self._nodes[0]
        x, dx, y, dy = (
            blob._tensor(diff=diff).reshape(*norm.view)
            for blob in (*node.bottom, *node.top)
            for diff in (False, True)
        )
        scale, shift, *_ = *self._scale.weights, None
        assert scale
        op = ops.Normalize(
            x=x,
            y=y,
            standardized=norm._stashes(node.bottom, node.top)[1] if self.needs_backward else None,
            mean=norm.stat("mean"),
            variance=None if norm.uses_stored else norm.stat("variance"),
            gain=norm.stat("gain"),
            eps=norm.layer_param.batch_norm_param.eps,
            scale=scale.data,
            shift=shift.data if shift else None,
            rectifies=len(self._nodes) == 3,
        )
        self._forward, self._backward = Program(), Program()
        if norm.uses_stored:
            norm.describe_stored_statistics(self._forward)
        self._forward.add(op)
        if not norm.uses_stored:
            norm.describe_running_sums(self._forward)
        if self.needs_backward:
            learned = (pair.diff if pair and pair.wanted else None for pair in (scale, shift))
            self._backward.add(dataclasses.replace(op, diffs=(dx, dy, *learned)))


def _continues(node: Node, first: Node) -> bool:
    return (
        node.bottom == node.top == first.top
        and not node.losses
        and node.needs_backward == node.propagate_down[0] == first.needs_backward
    )


def _is_plain_relu(node: Node) -> bool:
    layer = node.layer
    return type(layer) is ReLU and not layer.rule.settings and not layer.overwritten_later


def find_merged(nodes: list[Node]) -> dict[int, MergedNorm]:
    """By the position of each layer that takes part."""
    found: dict[int, MergedNorm] = {}
    for position, (first, second) in enumerate(itertools.pairwise(nodes)):
        norm, scale = first.layer, second.layer
        if type(norm) is not BatchNorm or type(scale) is not Scale or scale.cuts != (1, 2):
            continue
        if first.losses or first.needs_backward != first.propagate_down[0]:
            continue
        if _continues(second, first):
            third = nodes[position + 2 : position + 3]
            relu = [node for node in third if _is_plain_relu(node) and _continues(node, first)]
            merged = MergedNorm(position, [first, second, *relu], norm, scale)
            found |= dict.fromkeys(merged.positions, merged)
    return found
