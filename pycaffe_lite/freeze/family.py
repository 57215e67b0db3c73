"""The frozen nets of one model, one for each set of outputs that is asked for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.flow.share import share_weights, weights_of
from pycaffe_lite.freeze.executable import Workspace
from pycaffe_lite.freeze.frozen import FrozenNet
from pycaffe_lite.ir.memory import Memory

FEWEST_KEPT = 2
MOST_KEPT = 64
# A net that ends between a convolution and its BatchNorm needs that convolution's weights unfolded.
SPARE_SHARE = 0.25
SPARE_WEIGHTS = 2**21


class Family:
    """Its members share their weights and their arenas. The least recently used make room."""

    def __init__(self) -> None:
        self._members: dict[Hashable, FrozenNet] = {}
        self._idle: dict[Backend, list[Workspace]] = {}

    def get(self, key: Hashable) -> FrozenNet | None:
        member = self._members.pop(key, None)
        if member is not None:
            self._members[key] = member
        return member

    def add(self, key: Hashable, member: FrozenNet, model_weights: int) -> FrozenNet:
        """`member` has not run yet. `model_weights` is how many values the whole model holds."""
        members = self._members
        share_weights(member._flow, [each._flow for each in members.values()])
        member._idle = self._idle
        members[key] = member
        allowed = model_weights + max(model_weights * SPARE_SHARE, SPARE_WEIGHTS)
        while len(members) > FEWEST_KEPT:
            if len(members) <= MOST_KEPT and _weights_held(members.values()) <= allowed:
                break
            del members[next(iter(members))]
            for workspace in (each for idle in self._idle.values() for each in idle):
                workspace.forget()
        return member


def _weights_held(members: Iterable[FrozenNet]) -> int:
    memories = set[Memory]().union(*(weights_of(member._flow) for member in members))
    return sum(memory.capacity for memory in memories)
