"""FrozenNet: runs the plans, and between them the layers that must run as they are."""

from __future__ import annotations

import itertools
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.cpu.machine import get_num_threads
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import feeding
from pycaffe_lite.errors import CaffeError, InvalidInputError, located
from pycaffe_lite.freeze.fold import fold
from pycaffe_lite.freeze.fuse import fuse
from pycaffe_lite.freeze.lower import Lowering
from pycaffe_lite.freeze.plan import Plan, Workspace
from pycaffe_lite.freeze.prune import prune
from pycaffe_lite.freeze.steps import Flow, Opaque, Step, Value, flow_of
from pycaffe_lite.graph.graph import Graph


class _Segment(NamedTuple):
    """Steps between two opaque ones. All their shapes follow from those of `inputs`."""

    steps: list[Step]
    inputs: list[Value]
    outputs: list[Value]


def _stages(flow: Flow) -> list[_Segment | Opaque]:
    stages: list[_Segment | Opaque] = []
    uses = flow.uses()
    for is_opaque, run in itertools.groupby(flow.steps, lambda step: isinstance(step, Opaque)):
        steps = list(run)
        if is_opaque:
            stages += [step for step in steps if isinstance(step, Opaque)]
            continue
        read = Counter(value for step in steps for value in step.inputs)
        made = dict.fromkeys(value for step in steps for value in step.outputs)
        inputs, outputs = [v for v in read if v not in made], [v for v in made if uses[v] > read[v]]
        stages.append(_Segment(steps, inputs, outputs))
    return stages


class FrozenNet:
    """What Net.freeze returns. It takes any batch or image size, and calls from several threads."""

    def __init__(self, graph: Graph, outputs: Iterable[str]) -> None:
        """The graph becomes this net's own."""
        graph.reshape()
        flow = flow_of(graph, outputs)
        for improve in prune, fold, fuse:
            improve(flow)
        self.inputs, self.outputs = list(flow.inputs), list(flow.outputs)
        self._flow, self._stages = flow, _stages(flow)
        self._file, self._dtype = graph.file, graph.dtype
        uses = flow.uses()
        self._needed_inputs = [name for name, value in flow.inputs.items() if uses[value]]
        self._idle: dict[Backend, list[Workspace]] = {}
        self._last_run: list[Plan | Counter[str]] = []
        self._lock = threading.RLock()  # around planning, and around opaque layers
        _alive.add(self)

    def forward(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        """The outputs for these inputs, as arrays that the caller owns."""
        backend = active.backend
        idle = self._idle.setdefault(backend, [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = Workspace(backend)
        try:
            with backend.whole_pass():
                return self._run(self._checked(inputs), workspace)
        except CaffeError as error:
            located(self._file).mark(error)
            raise
        finally:
            idle.append(workspace)

    def _checked(self, inputs: dict[str, ArrayLike]) -> dict[Value, Array]:
        known = self._flow.inputs
        if (
            inputs.keys() != known.keys()
            and not set(self._needed_inputs) <= inputs.keys() <= known.keys()
        ):
            feeding.require_names(inputs, known, "inputs")
        arrays = {}
        for name, given in inputs.items():
            array, declared = feeding.as_numbers(name, given), known[name].shape
            if array.shape != declared:
                hint = feeding.layout_hint(checked_shape((array.shape,)), declared)
                if hint or array.ndim != len(declared):
                    array = _fitted_to_rank(name, array, declared, hint)
            arrays[known[name]] = array
        return arrays

    def _run(self, arrays: dict[Value, Array], workspace: Workspace) -> dict[str, Array]:
        borrowed, record = set(arrays), list[Plan | Counter[str]]()
        for number, stage in enumerate(self._stages):
            given = [arrays[value] for value in stage.inputs]
            if isinstance(stage, Opaque):
                started = time.perf_counter_ns()
                arrays.update(zip(stage.outputs, self._run_opaque(stage, given), strict=True))
                record.append(Counter({stage.name: time.perf_counter_ns() - started}))
                continue
            key = number, get_num_threads(), *[array.shape for array in given]
            plan = workspace.plans.get(key) or self._plan(stage, given, key, workspace)
            arrays.update(zip(stage.outputs, plan(given), strict=True))
            record.append(plan)
        self._last_run, results = record, {}
        for name, value in self._flow.outputs.items():
            results[name] = (
                np.array(arrays[value], self._dtype) if value in borrowed else arrays[value]
            )
            borrowed.add(value)
        return results

    def _plan(
        self, segment: _Segment, given: list[Array], key: object, workspace: Workspace
    ) -> Plan:
        shapes = {value: array.shape for value, array in zip(segment.inputs, given, strict=True)}
        with self._lock:
            return workspace.add(
                key,
                Lowering(segment.steps, shapes, segment.outputs, self._dtype, workspace.backend),
            )

    def _run_opaque(self, step: Opaque, given: list[Array]) -> list[Array]:
        with self._lock, located(layer=step.name):
            for blob, array in zip(step.node.bottom, given, strict=True):
                blob.reshape(array.shape)
                blob._load(array)
            step.node.forward()
            return [blob.const_data.copy() for blob in step.node.top]

    def _layer_ticks(self) -> Counter[str]:
        return sum(
            (p.layer_ticks() if isinstance(p, Plan) else p for p in self._last_run), Counter()
        )


def _fitted_to_rank(name: str, array: Array, declared: tuple[int, ...], hint: str) -> Array:
    """Axes of length 1 at the end may come or go, as in labels of (N, 1, 1, 1)."""
    shape = (*array.shape, *[1] * len(declared))[: len(declared)]
    if hint or np.prod(shape) != array.size or set(declared[array.ndim :]) - {1}:
        raise InvalidInputError(
            f"{name!r} has the shape {array.shape}, and the net's is {declared}{hint}"
        )
    return array.reshape(shape)


_alive: weakref.WeakSet[FrozenNet] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for net in _alive:
        net._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)
