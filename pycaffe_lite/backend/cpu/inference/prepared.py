"""A segment of a frozen net on the CPU: its planner, and the plans of recent sizes."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence

from pycaffe_lite import system
from pycaffe_lite.backend.base import Job, Prepared, Target
from pycaffe_lite.backend.cpu._kernels import Isa
from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.backend.cpu.inference._costs import CostModel
from pycaffe_lite.backend.cpu.inference._sized import Replay, SizedPlan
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


def _detections(table: Array) -> Array:
    from pycaffe_lite.backend.cpu._boxes import rows_of

    return rows_of(table)[0]


class CpuPrepared(Prepared):
    def __init__(self, segment: Segment, dtype: DType, isa: Isa) -> None:
        self._segment = segment
        self._dtype = dtype
        self._isa = isa
        self._last: Plan | None = None
        tables = [step.outputs[0] for step in segment.steps if isinstance(step.form, Detect)]
        self._finishers: list[Callable[[Array], Array] | None] = [
            _detections if value in tables else None for value in segment.outputs
        ]
        self._start_afresh()
        _alive.add(self)

    def _start_afresh(self) -> None:
        self._planner = planner_for(self._segment, self._dtype)
        self._plans: dict[Hashable, SizedPlan] = {}
        self._lock = threading.Lock()  # around planning

    def run(
        self, inputs: Sequence[Array], targets: Sequence[Target | None], options: Options
    ) -> list[Array]:
        sized = self._sized([array.shape for array in inputs], options)
        outputs = sized.run(inputs, targets)
        self._last = sized.plan
        return outputs

    def reshape(self, shapes: list[Shape], options: Options) -> None:
        self._sized(shapes, options)

    def replay(self, inputs: dict[str, Shape], outputs: dict[str, int], options: Options) -> Replay:
        return Replay(self._sized(list(inputs.values()), options), list(inputs), outputs)

    def _sized(self, shapes: list[Shape], options: Options) -> SizedPlan:
        key = options, *shapes
        if sized := self._plans.get(key):
            return sized
        costs = _cost_model(machine_for(self._isa, options))
        with self._lock:
            plan, output_shapes = self._planner.reshape(shapes, costs)
            plans = self._plans
            while plans and len(plans) >= min(MAX_PLANS, MAX_CALLS // (len(plan.calls) + 1)):
                del plans[next(iter(plans))]
            sized = SizedPlan(plan, self._dtype, shapes, output_shapes, self._finishers)
            plans[key] = sized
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
