"""A segment of a frozen net on the CPU: its planner, and the plans of recent sizes."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from pycaffe_lite import system
from pycaffe_lite.backend.base import Job, Prepared, Target
from pycaffe_lite.backend.cpu import blas_threads
from pycaffe_lite.backend.cpu._kernels import Isa
from pycaffe_lite.backend.cpu._plan import Plan, as_input, new_output
from pycaffe_lite.backend.cpu.inference._costs import CostModel
from pycaffe_lite.backend.cpu.inference.nodes import planner_for
from pycaffe_lite.backend.cpu.machine import machine_for
from pycaffe_lite.ir.forms import Detect
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.options import Options
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Shape

# Planning a size again is cheap, so few are kept.
MAX_PLANS = 64
MAX_CALLS = 4096  # in all of a segment's plans

_cost_model = functools.lru_cache(maxsize=64)(CostModel)


class _Sized(NamedTuple):
    plan: Plan
    run: Callable[..., object]
    output_shapes: list[Shape]


class CpuPrepared(Prepared):
    def __init__(self, segment: Segment, dtype: DType, isa: Isa) -> None:
        self._segment = segment
        self._dtype = dtype
        self._isa = isa
        self._last: Plan | None = None
        tables = [step.outputs[0] for step in segment.steps if isinstance(step.form, Detect)]
        self._tables = list(map(segment.outputs.index, tables))
        self._start_afresh()
        _alive.add(self)

    def _start_afresh(self) -> None:
        self._planner = planner_for(self._segment, self._dtype)
        self._plans: dict[Hashable, _Sized] = {}
        self._lock = threading.Lock()  # around planning

    def run(
        self, inputs: Sequence[Array], targets: Sequence[Target | None], options: Options
    ) -> list[Array]:
        dtype = self._dtype
        shapes = [array.shape for array in inputs]
        key = options, *shapes
        sized = self._plans.get(key) or self._reshape(key, shapes, options)
        outputs = [
            target(shape) if target else new_output(shape, dtype)
            for target, shape in zip(targets, sized.output_shapes, strict=True)
        ]
        sized.run(*[as_input(array, dtype) for array in inputs], *outputs)
        self._last = sized.plan
        for position in self._tables:
            from pycaffe_lite.backend.cpu._boxes import rows_of

            outputs[position], _ = rows_of(outputs[position])
        return outputs

    def reshape(self, shapes: list[Shape], options: Options) -> None:
        self._reshape((options, *shapes), shapes, options)

    def _reshape(self, key: Hashable, shapes: list[Shape], options: Options) -> _Sized:
        costs = _cost_model(machine_for(self._isa, options))
        with self._lock:
            plan, output_shapes = self._planner.reshape(shapes, costs)
            plans = self._plans
            while plans and len(plans) >= min(MAX_PLANS, MAX_CALLS // (len(plan.calls) + 1)):
                del plans[next(iter(plans))]
            run = blas_threads.single_threaded(plan) if plan.uses_blas else plan
            sized = plans[key] = _Sized(plan, run, output_shapes)
        return sized

    def jobs(self) -> list[Job]:
        assert self._last
        jobs = []
        for call, nanoseconds in zip(self._last.calls, self._last.nanoseconds(), strict=True):
            milliseconds = nanoseconds / 1e6
            for stage in call.stages or [call]:
                algorithm = f"{stage.algorithm} in bands" if call.stages else call.algorithm
                jobs.append(Job(stage.layer, algorithm, stage.layout, milliseconds))
                milliseconds = 0
        return jobs


_alive: weakref.WeakSet[CpuPrepared] = weakref.WeakSet()


def _after_fork() -> None:
    """A thread that was planning has not come along, and has left its planner half way."""
    for prepared in _alive:
        if prepared._lock.locked():
            prepared._start_afresh()


system.at_fork(after_in_child=_after_fork)
