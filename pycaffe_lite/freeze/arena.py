"""Places a program's intermediate arrays in one block, reusing what is no longer needed."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from pycaffe_lite.ir.memory import ALIGNMENT, Memory
from pycaffe_lite.ir.ops import Op
from pycaffe_lite.ir.tensor import Tensor

MOST_GAPS = 200  # that are tried, which keeps planning linear
GRAIN = 4 * ALIGNMENT  # what cuDNN's vector loads want


class Placement:
    """`offsets` has each array's place in bytes, in a block of `size`. Constants get no place."""

    def __init__(
        self, ops: Sequence[Op], inputs: Sequence[Memory], outputs: Sequence[Memory]
    ) -> None:
        self.offsets: dict[Memory, int] = {}
        self.size = 0
        self.constants: set[Memory] = set()
        self.users: dict[Memory, list[int]] = defaultdict(list)
        """The positions of the operations that touch each placed array."""
        self._taken: list[tuple[int, int]] = []
        births = self._follow(ops, inputs)
        deaths: dict[int, list[Memory]] = defaultdict(list)
        for memory in self.users.keys() - set(outputs):
            if self.users[memory]:
                deaths[self.users[memory][-1]].append(memory)
        for memory in inputs:
            self._place(memory)
        for position, born in enumerate(births):
            for memory in born:
                self._place(memory)
            for memory in deaths.get(position, ()):
                del self._taken[bisect.bisect_left(self._taken, (self.offsets[memory],))]

    def _follow(self, ops: Sequence[Op], inputs: Sequence[Memory]) -> list[list[Memory]]:
        """Finds the users and the constants. Returns what each operation is the first to write."""
        users = self.users
        users.update({memory: [] for memory in inputs})
        births = []
        for position, op in enumerate(ops):
            written = {x.memory: None for x in op.writes() if isinstance(x, Tensor)}
            births.append([memory for memory in written if memory not in users])
            for memory in written:
                users[memory].append(position)
            for memory in {x.memory for x in op.reads() if isinstance(x, Tensor)}:
                if memory not in users:
                    self.constants.add(memory)
                elif memory not in written:
                    users[memory].append(position)
        return births

    def _place(self, memory: Memory) -> None:
        """In the lowest gap that fits."""
        taken = self._taken
        size = (memory.capacity * memory.dtype.itemsize // GRAIN + 1) * GRAIN
        start = taken[-MOST_GAPS - 1][1] if len(taken) > MOST_GAPS else 0
        for other_start, other_stop in taken[-MOST_GAPS:]:
            if other_start - start >= size:
                break
            start = other_stop
        bisect.insort(taken, (start, start + size))
        self.offsets[memory] = start
        self.size = max(self.size, start + size)
