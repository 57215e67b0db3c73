"""Steps bound to memory for one set of input shapes, and a caller's cache of such plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.memory import Array, Memory
from pycaffe_lite.backend.program import memories
from pycaffe_lite.backend.tensor import Tensor
from pycaffe_lite.freeze.arena import plan_offsets
from pycaffe_lite.freeze.lower import Lowering

MOST_PLANS = 256


class Workspace:
    """What one call at a time may use: an arena, and the plans that point into it."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.plans = backend, dict[object, Plan]()
        self._arena = Memory(0, np.dtype(np.uint8))

    def add(self, key: object, lowered: Lowering) -> Plan:
        place, operations = self.backend.device, lowered.program.ops
        offsets, size = plan_offsets(
            operations, memories(lowered.inputs), memories(lowered.outputs)
        )
        if size > self._arena.capacity:  # by half at least, since every plan is lost
            self.plans.clear()
            self._arena = Memory(max(size, self._arena.capacity * 3 // 2), self._arena.dtype)
        self._arena.allocate(place)
        for memory, offset in offsets.items():
            memory.lodge_in(self._arena, offset, place)
        for memory in {m for op in operations for m in memories(op.reads())} - offsets.keys():
            memory.read(place)
        if len(self.plans) >= MOST_PLANS:
            del self.plans[next(iter(self.plans))]
        plan = self.plans[key] = Plan(lowered, self.backend)
        return plan


class Plan:
    def __init__(self, lowered: Lowering, backend: Backend) -> None:
        bound = list(map(backend.bind, lowered.program.ops))
        self._names = [
            name for name, steps in zip(lowered.names, bound, strict=True) for _ in steps
        ]
        self._run = backend.link([step for steps in bound for step in steps], is_whole_pass=True)
        self._lowered, self._place = lowered, backend.device
        if self._place is None:
            self._views = [list(map(_view, side)) for side in (lowered.inputs, lowered.outputs)]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._place is None:
            for view, values in zip(self._views[0], inputs, strict=True):
                view[...] = values
            self._run()
            return [view.copy() for view in self._views[1]]
        for tensor, values in zip(self._lowered.inputs, inputs, strict=True):
            if tensor.size:
                tensor.memory.buffers[self._place].upload(
                    np.ascontiguousarray(values, tensor.dtype)
                )
        self._run()
        results = [np.empty(tensor.shape, tensor.dtype) for tensor in self._lowered.outputs]
        for tensor, result in zip(self._lowered.outputs, results, strict=True):
            if tensor.size:
                tensor.memory.buffers[self._place].download(result)
        return results

    def layer_ticks(self) -> Counter[str]:
        """Nanoseconds of the last run, which only the CPU measures."""
        ticks = Counter[str]()
        for name, spent in zip(self._names, getattr(self._run, "ticks", ()), strict=False):
            ticks[name] += spent
        return ticks


def _view(tensor: Tensor) -> Array:
    return tensor.host_view() if tensor.size else np.empty(tensor.shape, tensor.dtype)
