"""A BatchNorm, a learned scale and a ReLU on one blob, as one operation of the backend.

Blobs and diffs end up as if each layer had run. Whenever only some of the three are to run, or
something watches between them, they do run one by one.
"""

from __future__ import annotations

import dataclasses
import itertools
from math import prod

from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Stamp, stamp_of
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.overrides import BOTH_WAYS, form_of

STANDARDIZED = 1  # the first layer's stand-in for its top
UNSCALED = 0  # the second layer's stand-in for its bottom


class FusedBatchNorm:
    def __init__(self, first: int, nodes: list[Node]) -> None:
        self.positions = range(first, first + len(nodes))
        self.nodes = nodes
        self.name = nodes[0].name
        self.needs_backward = nodes[0].needs_backward
        self.ran_last = False
        """Whether the last forward pass was ours, so that the layers lack what they would keep."""
        self._forward = Program()
        self._backward = Program()
        self._stamp: Stamp | None = None
        self._op: ops.Normalize | None = None

    def _is_usable(self) -> bool:
        if not all(vars(node.layer).keys().isdisjoint(BOTH_WAYS) for node in self.nodes):
            return False  # a method was patched
        return self._op is not None and active.backend.offers(self._op)

    def forward(self) -> None:
        self._keep_current()
        if self._is_usable():
            self._forward.run(active.backend)
            self.ran_last = True
            return
        self.ran_last = False
        for node in self.nodes:
            node.forward()

    def backward(self) -> None:
        self._keep_current()
        if self.ran_last and self._is_usable():
            self._backward.run(active.backend)
            return
        self.hand_over()
        for node in reversed(self.nodes):
            node.backward()

    def ready_programs(self, is_backward: bool) -> list[Program] | None:
        """As a node's."""
        if self._present_stamp() != self._stamp or self.ran_last != self._is_usable():
            return None
        if self.ran_last:
            return [self._backward if is_backward else self._forward]
        programs: list[Program] = []
        for node in reversed(self.nodes) if is_backward else self.nodes:
            own = node.ready_programs(is_backward)
            if own is None:
                return None
            programs += own
        return programs

    def hand_over(self) -> None:
        """Give the layers what they would have kept, so that each can run on its own."""
        if self.ran_last and self.needs_backward:
            norm, scale = self.nodes[:2]
            program = Program()
            program.copy(_stash(scale, UNSCALED), _stash(norm, STANDARDIZED))
            program.run(active.backend)
        self.ran_last = False

    def _present_stamp(self) -> Stamp:
        norm, scale = self.nodes[:2]
        return stamp_of(*norm.bottom, *norm.top, *norm.layer.blobs, *scale.layer.blobs)

    def _keep_current(self) -> None:
        if self._present_stamp() != self._stamp:
            for node in self.nodes:
                node.reshape()
            self._describe()
            self._stamp = self._present_stamp()

    def _describe(self) -> None:
        norm, scale = self.nodes[:2]
        assert norm.computer and scale.computer
        form = norm.computer.form()
        assert isinstance(form, forms.BatchNorm)
        shape = norm.top[0]._array_shape
        view = shape[0], shape[1], prod(shape[2:])
        x, y = (blob._tensor().reshape(*view) for blob in (*norm.bottom, *norm.top))
        dx, dy = (blob._tensor(diff=True).reshape(*view) for blob in (*norm.bottom, *norm.top))
        factors, *shifts = scale.computer.weights
        self._op = op = ops.Normalize(
            x=x,
            y=y,
            standardized=_stash(norm, STANDARDIZED) if self.needs_backward else None,
            mean=form.mean,
            variance=None if form.stored else form.variance,
            gain=form.gain,
            eps=form.eps,
            scale=factors.data,
            shift=shifts[0].data if shifts else None,
            rectifies=len(self.nodes) == 3,
        )
        self._forward = Program()
        self._forward.ops += [form.stored, op] if form.stored else [op, *form.updates]
        self._backward = Program()
        if self.needs_backward:
            factors_diff = factors.diff if factors.wanted else None
            shift_diff = shifts[0].diff if shifts and shifts[0].wanted else None
            diffs = dx, dy, factors_diff, shift_diff
            self._backward.add(dataclasses.replace(op, diffs=diffs))


def _stash(node: Node, position: int) -> Tensor:
    assert node.computer
    return node.computer._stashes(node.bottom, node.top)[position]


def _continues(node: Node, first: Node) -> bool:
    return (
        node.bottom == node.top == first.top
        and not node.losses
        and not node.aliases
        and node.needs_backward == node.propagate_down[0] == first.needs_backward
    )


def _starts(node: Node) -> bool:
    form = form_of(node.layer, BOTH_WAYS)
    return (
        isinstance(form, forms.BatchNorm)
        and (form.scale, form.shift) == (1, 0)
        and node.top[0].num_axes >= 2
        and not node.losses
        and not node.aliases
        and node.needs_backward == node.propagate_down[0]
    )


def _is_learned_scale(node: Node) -> bool:
    """Its weights must be a factor for each channel, and then perhaps a shift."""
    form = form_of(node.layer, BOTH_WAYS)
    if not (node.computer and isinstance(form, forms.ChannelAffine)):
        return False
    operands = [form.scale] if form.shift == 0 else [form.scale, form.shift]
    weights = [pair.data for pair in node.computer.weights]
    return operands == weights and weights[0].shape == node.top[0].shape[1:2]


def _is_relu(node: Node) -> bool:
    form = form_of(node.layer, BOTH_WAYS)
    if not (isinstance(form, forms.Activation) and form.is_relu):
        return False
    # A user's formula may change from one pass to the next.
    return node.computer is node.layer and not node.computer.overwritten_later


def find_fused(nodes: list[Node]) -> dict[int, FusedBatchNorm]:
    """By the position of each layer that takes part."""
    found: dict[int, FusedBatchNorm] = {}
    for position, (first, second) in enumerate(itertools.pairwise(nodes)):
        if not (first.top and _continues(second, first)):
            continue
        if _is_learned_scale(second) and _starts(first):
            following = nodes[position + 2 : position + 3]
            relu = [node for node in following if _continues(node, first) and _is_relu(node)]
            fused = FusedBatchNorm(position, [first, second, *relu])
            found |= dict.fromkeys(fused.positions, fused)
    return found
