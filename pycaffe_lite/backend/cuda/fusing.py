"""Rewrites a list of operations so that it takes fewer launches, and fewer passes over memory.

Every array ends up as it would have. Only what nothing could have seen is left unwritten.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pycaffe_lite.backend.cuda import normalization
from pycaffe_lite.backend.cuda.copies import without_copies
from pycaffe_lite.backend.cuda.elementwise import flat_kind
from pycaffe_lite.backend.cuda.expanding import expanded
from pycaffe_lite.backend.cuda.joining import are_apart, joined
from pycaffe_lite.backend.cuda.own_ops import GradientSums, Many
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.fusion import attach_activations
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.program import memories

MAX_BATCHED = 2**22  # elements; a larger map hides the cost of its launch


def fused(
    operations: Sequence[ops.Op], takes_epilogue: Callable[[ops.Convolve], bool]
) -> list[ops.Op]:
    pieces = expanded(attach_activations(operations), takes_epilogue)
    return _batched(_chained(without_copies(pieces)))


class _Schedule:
    """Operations in their order, and for each memory the latest that writes it or touches it."""

    def __init__(self) -> None:
        self.slots: list[ops.Op | None] = []
        self.writer: dict[Memory, int] = {}
        self._user: dict[Memory, int] = {}

    def note(self, op: ops.Op, position: int) -> None:
        written = memories(op.writes())
        for memory in memories(op.reads()) + written:
            self._user[memory] = max(position, self._user.get(memory, -1))
        self.writer.update(dict.fromkeys(written, position))

    def append(self, op: ops.Op) -> int:
        self.note(op, len(self.slots))
        self.slots.append(op)
        return len(self.slots) - 1

    def latest_conflict(self, op: ops.Op) -> int:
        """The last position whose operation must keep its order with this one."""
        changes = (self.writer.get(memory, -1) for memory in memories(op.reads()))
        uses = (self._user.get(memory, -1) for memory in memories(op.writes()))
        return max([-1, *changes, *uses])

    def last_in_line(self, position: int) -> ops.Op | None:
        """The operation there, if it could as well run after all the others."""
        op = self.slots[position]
        return op if op and self.latest_conflict(op) <= position else None

    def operations(self) -> list[ops.Op]:
        return list(filter(None, self.slots))


def _chained(operations: list[ops.Op]) -> list[ops.Op]:
    """Joins each map, and each pass for sums, to the maps that write its inputs."""
    schedule = _Schedule()
    for op in operations:
        while isinstance(op, (ops.Map, GradientSums)):
            written = (schedule.writer.get(memory, -1) for memory in memories(op.reads()))
            for position in sorted(set(written) - {-1}, reverse=True):
                source = schedule.slots[position]
                if not (isinstance(source, ops.Map) and schedule.last_in_line(position)):
                    continue
                if isinstance(op, ops.Map):
                    both: ops.Map | GradientSums | None = joined(source, op)
                else:
                    both = normalization.with_map(source, op)
                if both:
                    schedule.slots[position] = None
                    op = both
                    break
            else:
                break
        schedule.append(op)
    return schedule.operations()


def _batched(operations: list[ops.Op]) -> list[ops.Op]:
    """Gathers independent flat maps of one formula, such as the updates of all parameters."""
    schedule = _Schedule()
    latest: dict[object, int] = {}
    for op in operations:
        kind = flat_kind(op) if isinstance(op, ops.Map) else None
        if not (kind and isinstance(op, ops.Map)) or _is_large_activation(op):
            schedule.append(op)
            continue
        position = latest.get(kind, -1)
        batch = schedule.slots[position] if position >= 0 else None
        if isinstance(batch, Many) and schedule.latest_conflict(op) < position:
            batch.maps.append(op)
            schedule.note(op, position)
            continue
        maps = [op]
        if isinstance(batch, Many) and schedule.last_in_line(position) and are_apart(batch, op):
            schedule.slots[position], maps = None, [*batch.maps, op]
        latest[kind] = schedule.append(Many(maps))
    return [
        op.maps[0] if isinstance(op, Many) and len(op.maps) == 1 else op
        for op in schedule.operations()
    ]


def _is_large_activation(op: ops.Map) -> bool:
    """Moving it would keep its arrays alive for longer, to no gain."""
    return op.outputs[0].size > MAX_BATCHED and len(op.outputs[0].shape) > 1
