"""Places a program's intermediate arrays in one block."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.backend.cpu._arena import Arena
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.ops import Op
from pycaffe_lite.ir.program import memories


class Placement:
    """`offsets` has each array's place in bytes, in a block of `size`. Constants get no place."""

    def __init__(
        self, ops: Sequence[Op], inputs: Sequence[Memory], outputs: Sequence[Memory]
    ) -> None:
        self.constants: set[Memory] = set()
        first = dict.fromkeys(inputs, 0)
        last = dict(first)
        for position, op in enumerate(ops):
            for memory in memories(op.writes()):
                first.setdefault(memory, position)
                last[memory] = position
            for memory in memories(op.reads()):
                if memory in first:
                    last[memory] = position
                else:
                    self.constants.add(memory)
        last |= dict.fromkeys(outputs, len(ops))
        arena = Arena(len(first))
        self.offsets = {
            memory: arena.place(memory.capacity * memory.dtype.itemsize, position, last[memory])
            for memory, position in first.items()
        }
        self.size = arena.size
