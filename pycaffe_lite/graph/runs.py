"""Neighbouring layers' programs as one, so that a device can fuse and replay across layers.

A run is made from layers that have just run one by one. It is bound only if the next pass finds
their shapes unchanged, so a net whose shapes keep changing pays nothing for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pycaffe_lite.backend.mode import active
from pycaffe_lite.graph.merged import MergedNorm
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.overrides import BOTH_WAYS, faithful_computer

Unit = Node | MergedNorm
Visit = tuple[int, Unit | None]
"""A position, and what ran there."""


def _program_of(unit: Unit | None, is_backward: bool) -> Program | None:
    """None unless it is all that the unit does in this direction."""
    if unit is None or (is_backward and not unit.needs_backward):
        return _NOTHING
    if isinstance(unit, MergedNorm):
        return unit.backward_program if is_backward else unit.forward_program
    layer = faithful_computer(unit.layer, BOTH_WAYS)
    # A user's formula, which is not its own computer, may change from one pass to the next.
    if layer is not unit.layer or layer.shape_depends_on_data or unit.alias_diffs:
        return None
    return layer._backward.get(tuple(unit.propagate_down)) if is_backward else layer._forward


_NOTHING = Program()


class Run:
    def __init__(
        self,
        nodes: list[Node],
        merged: dict[int, MergedNorm],
        visits: list[Visit],
        is_backward: bool,
    ) -> None:
        self.length = len(visits)
        self._is_backward = is_backward
        self._units = [unit for _, unit in visits if unit]
        near = {merged[position] for position, _ in visits if position in merged}
        self._merged = {each: each in self._units for each in near}
        """The layers that could be merged, and whether they are."""
        own = [nodes[position] for position, _ in visits]
        self._layers = [node.layer for node in own]
        self._blobs = list({b: None for n in own for b in (*n.bottom, *n.top, *n.layer.blobs)})
        self._state = self._present_state()
        self._program = Program(is_whole_pass=True)
        for unit in self._units:
            self._program.ops += (_program_of(unit, is_backward) or _NOTHING).ops

    def _present_state(self) -> list[object]:
        """A layer drops its programs together, so the forward one stands for all."""
        state: list[object] = [active.backend, *(blob._layout for blob in self._blobs)]
        for layer in self._layers:
            attributes = vars(layer)
            is_patched = not attributes.keys().isdisjoint(BOTH_WAYS)
            state += is_patched, attributes.get("_forward"), *layer.blobs
        if self._is_backward:
            state += [merged.ran_last for merged in self._merged]
        return state

    def is_current(self) -> bool:
        return self._present_state() == self._state

    def __call__(self) -> None:
        self._program.run(active.backend)
        for merged, is_used in self._merged.items():
            merged.ran_last = is_used


def runs_in(
    nodes: list[Node], merged: dict[int, MergedNorm], visits: Sequence[Visit], is_backward: bool
) -> dict[int, Run]:
    """By their first positions. The visits must be of neighbours."""
    found = {}
    for is_plain, group in itertools.groupby(
        visits, lambda v: bool(_program_of(v[1], is_backward))
    ):
        members = list(group)
        if is_plain and len(members) > 1:
            found[members[0][0]] = Run(nodes, merged, members, is_backward)
    return found
