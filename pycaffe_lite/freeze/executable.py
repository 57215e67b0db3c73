"""A segment bound to memory for one set of input shapes, and a caller's cache of those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.backend.base import Backend, Call
from pycaffe_lite.backend.lowering import Lowering
from pycaffe_lite.errors import OutOfMemoryError
from pycaffe_lite.freeze.arena import Placement
from pycaffe_lite.ir.memory import Array, Memory
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import Shape

MOST_OPERATIONS = 20_000  # in all that a workspace keeps, which bounds its memory
MOST_EXECUTABLES = 256
BYTE = np.dtype(np.uint8)


class Executable:
    def __init__(
        self, lowering: Lowering, placement: Placement, backend: Backend, may_point: bool = True
    ) -> None:
        """Unless it `may_point` its calls at the caller's arrays, it copies those."""
        self.operations = lowering.program.ops
        bound = list(map(backend.bind, self.operations))
        self._names = [
            name for name, calls in zip(lowering.names, bound, strict=True) for _ in calls
        ]
        self.calls = [call for calls in bound for call in calls]
        self.run = backend.link(self.calls, is_whole_pass=True)
        ends = Counter(memories([*lowering.inputs, *lowering.outputs]))

        def sole_users(memory: Memory) -> list[Call]:
            """None if two inputs or outputs are views of the memory, which only copies serve."""
            positions = placement.users[memory] if may_point and ends[memory] == 1 else ()
            return [call for position in positions for call in bound[position]]

        self.inputs = [backend.port(t, sole_users(t.memory)) for t in lowering.inputs]
        self.outputs = [backend.port(t, sole_users(t.memory)) for t in lowering.outputs]

    def fit(self, given: Sequence[Shape]) -> None:
        """Before a call with inputs of these shapes, which for this class are always the same."""

    def __call__(self, inputs: Sequence[Array], targets: Sequence[Array | None]) -> list[Array]:
        """An output goes into its target, which is a blob's data, or else into a new array."""
        for port, values in zip(self.inputs, inputs, strict=True):
            port.put(values)
        results = [port.open(target) for port, target in zip(self.outputs, targets, strict=True)]
        self.run()
        for port, result in zip(self.outputs, results, strict=True):
            port.fill(result)
        return results

    def layer_ticks(self) -> list[tuple[str, int]]:
        """The nanoseconds of each call in the last run, which only the CPU measures."""
        return list(zip(self._names, getattr(self.run, "ticks", ()), strict=False))


class Workspace:
    """What one call at a time may use: an arena, and the executables that point into it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.executables: dict[object, Executable] = {}
        self.inelastic: set[object] = set()
        """The keys of size classes in which each size needs its own executable."""
        self._arena = Memory(0, BYTE)
        self._operations = 0

    def add(
        self, key: object, lowering: Lowering, fewest_kept: int, kind: type[Executable] = Executable
    ) -> Executable:
        """The oldest executables make room, but `fewest_kept` stay: those of one whole pass."""
        place = self.backend.device
        inputs, outputs = memories(lowering.inputs), memories(lowering.outputs)
        placement = Placement(lowering.program.ops, inputs, outputs)
        self._reserve(placement.size)
        for memory, offset in placement.offsets.items():
            memory.lodge_in(self._arena, offset, place)
        for memory in placement.constants:
            memory.read(place)
        executable = kind(lowering, placement, self.backend)
        kept = self.executables
        while len(kept) >= fewest_kept and (
            len(kept) >= MOST_EXECUTABLES or self._operations > MOST_OPERATIONS
        ):
            self._operations -= len(kept.pop(next(iter(kept))).operations)
        kept[key] = executable
        self._operations += len(executable.operations)
        return executable

    def forget(self) -> None:
        self.executables.clear()
        self.inelastic.clear()
        self._operations = 0

    def _reserve(self, size: int) -> None:
        """A new arena loses every executable, so it is larger by half if there is room."""
        place = self.backend.device
        if size <= self._arena.capacity:
            self._arena.allocate(place)
            return
        generous = max(size, self._arena.capacity * 3 // 2)
        self.forget()
        self._arena = Memory(0, BYTE)  # if the new one is refused, smaller requests still work
        arena = Memory(generous, BYTE)
        try:
            arena.allocate(place)
        except OutOfMemoryError:
            arena = Memory(size, BYTE)
            arena.allocate(place)
        self._arena = arena
