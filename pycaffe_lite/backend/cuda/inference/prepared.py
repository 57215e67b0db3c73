"""A segment of a frozen net on the GPU, and its executables for recent sizes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend import interop
from pycaffe_lite.backend.base import Backend, Call, Job, Prepared, Target
from pycaffe_lite.backend.cuda.inference.lowering import lowered, with_scaled_weights
from pycaffe_lite.backend.cuda.inference.placement import Placement
from pycaffe_lite.backend.interop import DeviceArray
from pycaffe_lite.errors import OutOfMemoryError
from pycaffe_lite.ir.memory import Array, Device, DType, Memory
from pycaffe_lite.ir.ops import Op
from pycaffe_lite.ir.options import Options
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Shape, Tensor

MAX_OPERATIONS = 20_000  # in all that a workspace keeps, which bounds its memory
MAX_EXECUTABLES = 256
BYTE = np.dtype(np.uint8)


class Executable(NamedTuple):
    operations: list[Op]
    run: Call
    inputs: list[Tensor]
    outputs: list[Tensor]
    by_layer: list[tuple[str, list[Op]]]


class Workspace:
    """What one call at a time may use: an arena, and the executables that point into it."""

    def __init__(self) -> None:
        self.executables: dict[Hashable, Executable] = {}
        self.arena = Memory(0, BYTE)

    def keep(self, key: Hashable, executable: Executable) -> None:
        """The oldest make room."""
        kept = self.executables
        operations = sum(len(each.operations) for each in kept.values())
        while len(kept) >= MAX_EXECUTABLES or operations > MAX_OPERATIONS:
            operations -= len(kept.pop(next(iter(kept))).operations)
        kept[key] = executable

    def reserve(self, size: int, device: Device) -> None:
        """A new arena loses every executable, so it is larger by half if there is room."""
        if size <= self.arena.capacity:
            self.arena.allocate(device)
            return
        generous = max(size, self.arena.capacity * 3 // 2)
        self.executables.clear()
        self.arena = Memory(0, BYTE)  # if the new one is refused, smaller requests still work
        arena = Memory(generous, BYTE)
        try:
            arena.allocate(device)
        except OutOfMemoryError:
            arena = Memory(size, BYTE)
            arena.allocate(device)
        self.arena = arena


_idle: dict[Backend, list[Workspace]] = {}  # all frozen nets share them
_binding = threading.Lock()  # their weights, which they may share too, are uploaded once


class CudaPrepared(Prepared):
    _release_workspaces = staticmethod(_idle.clear)  # still here when the interpreter exits

    def __init__(
        self,
        segment: Segment,
        dtype: DType,
        backend: Backend,
        algorithm: Callable[[Op, Options], str],
    ) -> None:
        assert backend.device
        self._backend = backend
        self._device = backend.device
        self._dtype = dtype
        steps = [with_scaled_weights(step, self._device) for step in segment.steps]
        self._segment = Segment(steps, segment.inputs, segment.outputs)
        self._algorithm = algorithm
        self._last: list[tuple[str, list[Op]]] = []
        self._last_options = Options()

    def __del__(self) -> None:
        self._release_workspaces()

    def run(
        self, inputs: Sequence[Array], targets: Sequence[Target | None], options: Options
    ) -> list[Array]:
        results = []
        with self._loaded(inputs, options) as executable:
            executable.run()
            for tensor, target in zip(executable.outputs, targets, strict=True):
                results.append(
                    target(tensor.shape) if target else np.empty(tensor.shape, self._dtype)
                )
                if tensor.size:
                    tensor.memory.buffers[self._device].download(results[-1])
        return results

    def run_on_device(
        self, inputs: Sequence[Array | DeviceArray], options: Options
    ) -> list[DeviceArray]:
        """Returns once the inputs have been read, while the card may still work."""
        results = []
        with self._loaded(inputs, options) as executable:
            wait_for_inputs = self._device.mark()
            try:
                executable.run()
            finally:
                wait_for_inputs()
            for tensor in executable.outputs:
                results.append(interop.new_array(tensor.shape, self._dtype, self._device))
                if tensor.size:
                    results[-1]._buffer.copy_from(tensor.memory.buffers[self._device])
        return results

    def jobs(self) -> list[Job]:
        """Only the CPU times its jobs."""
        jobs = []
        for layer, operations in self._last:
            names = dict.fromkeys(self._algorithm(op, self._last_options) for op in operations)
            if names:
                jobs.append(Job(layer, ", ".join(names), "NCHW", 0))
        return jobs

    @contextmanager
    def _loaded(
        self, inputs: Sequence[Array | DeviceArray], options: Options
    ) -> Iterator[Executable]:
        """An executable that holds these inputs, and is the caller's while the context lasts."""
        try:
            workspace = _idle[self._backend].pop()
        except LookupError:
            workspace = Workspace()
        try:
            shapes = [array.shape for array in inputs]
            key = self._segment, options, *shapes
            executable = workspace.executables.get(key)
            if executable is None:
                with _binding:
                    executable = self._bound(shapes, options, workspace)
                workspace.keep(key, executable)
            for tensor, array in zip(executable.inputs, inputs, strict=True):
                buffer = tensor.memory.buffers[self._device]
                if tensor.size and isinstance(array, DeviceArray):
                    buffer.copy_from(array._buffer)
                elif tensor.size:
                    buffer.upload(np.ascontiguousarray(array, self._dtype))
            self._last = executable.by_layer
            self._last_options = options
            yield executable
        finally:
            _idle.setdefault(self._backend, []).append(workspace)

    def _bound(self, shapes: list[Shape], options: Options, workspace: Workspace) -> Executable:
        operations, inputs, outputs, by_layer = lowered(self._segment, shapes, self._dtype)
        operations = self._backend.rewritten(operations, options)
        placement = Placement(operations, memories(inputs), memories(outputs))
        workspace.reserve(placement.size, self._device)
        for memory, offset in placement.offsets.items():
            memory.lodge_in(workspace.arena, offset, self._device)
        for memory in placement.constants:
            memory.read(self._device)
        run = self._backend.bind(operations, options, is_whole_pass=True)
        return Executable(operations, run, inputs, outputs, by_layer)
