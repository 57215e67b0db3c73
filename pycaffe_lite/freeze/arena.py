"""Places a program's intermediate arrays in one block, reusing what is no longer needed."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from pycaffe_lite.backend.memory import ALIGNMENT, Memory
from pycaffe_lite.backend.ops import Op
from pycaffe_lite.backend.program import memories

MOST_GAPS = 200  # that are tried, which keeps planning linear
GRAIN = 4 * ALIGNMENT  # what cuDNN's vector loads want


def plan_offsets(
    ops: Sequence[Op], inputs: Sequence[Memory], outputs: Sequence[Memory]
) -> tuple[dict[Memory, int], int]:
    """Each array's place in bytes, and the size of the block. Constants get no place."""
    born: dict[int, list[Memory]] = defaultdict(list, {-1: list(inputs)})
    last_use = dict.fromkeys(inputs, -1)
    for time, op in enumerate(ops):
        for memory in memories(op.writes()):
            if memory not in last_use:
                born[time].append(memory)
            last_use[memory] = time
        last_use |= {memory: time for memory in memories(op.reads()) if memory in last_use}
    dying: dict[int, list[Memory]] = defaultdict(list)
    for memory in last_use.keys() - set(outputs):
        dying[last_use[memory]].append(memory)

    spans: dict[Memory, tuple[int, int]] = {}
    taken: list[tuple[int, int]] = []
    for time in range(-1, len(ops)):
        for memory in born[time]:
            size = (memory.capacity * memory.dtype.itemsize // GRAIN + 1) * GRAIN
            start = taken[-MOST_GAPS - 1][1] if len(taken) > MOST_GAPS else 0
            for other_start, other_stop in taken[-MOST_GAPS:]:  # the lowest gap that fits
                if other_start - start >= size:
                    break
                start = other_stop
            spans[memory] = start, start + size
            bisect.insort(taken, spans[memory])
        for memory in dying[time]:
            del taken[bisect.bisect_left(taken, spans[memory])]
    return {memory: start for memory, (start, _) in spans.items()}, max(
        (stop for _, stop in spans.values()), default=0
    )
