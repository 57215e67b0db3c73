"""FrozenNet: runs the segments, and between them the layers that must run as they are."""

from __future__ import annotations

import functools
import itertools
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite import system
from pycaffe_lite.backend.base import Backend, Job, Prepared, Target, WholePass
from pycaffe_lite.backend.cpu._plan import release_workspaces
from pycaffe_lite.backend.interop import DeviceArray, lies_on_device
from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob
from pycaffe_lite.data import feeding
from pycaffe_lite.errors import (
    CaffeError,
    InvalidInputError,
    InvalidTypeError,
    located,
    require,
    require_known,
)
from pycaffe_lite.flow.build import flow_of
from pycaffe_lite.flow.detach import detach
from pycaffe_lite.flow.fold import fold
from pycaffe_lite.flow.fuse import fuse
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.flow.merge_heads import merge_heads
from pycaffe_lite.freeze import on_device
from pycaffe_lite.freeze.feeds import Feeds
from pycaffe_lite.freeze.forking import pack_before_fork
from pycaffe_lite.freeze.on_device import Either
from pycaffe_lite.freeze.opaque import needs_its_blobs, run_layer
from pycaffe_lite.freeze.report import Report
from pycaffe_lite.garbage import seldom_collected
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.ir.forms import Detect
from pycaffe_lite.ir.memory import Array, Device
from pycaffe_lite.ir.options import PRECISIONS, Options, process
from pycaffe_lite.ir.steps import Flow, Segment, Step, Value
from pycaffe_lite.ir.tensor import Shape, require_within_limits
from pycaffe_lite.layer.overrides import form_of

Stage = Segment | LayerStep


class _Ready(NamedTuple):
    """A segment, as one backend has prepared it."""

    inputs: list[Value]
    outputs: list[Value]
    targets: list[Target | None]
    prepared: Prepared


def _as_detection(step: Step, flow: Flow) -> Step:
    """A step that a segment can take, if this one finds SSD's boxes and no other reads them."""
    if step.is_opaque and isinstance(step, LayerStep):
        form = form_of(step.node.layer)
        if isinstance(form, Detect) and not any(step.outputs[0] in s.inputs for s in flow.steps):
            return Step(step.name, step.inputs[: form.input_count], step.outputs, form)
    return step


def _stages(flow: Flow, detects: bool) -> list[Stage]:
    stages: list[Stage] = []
    if detects:
        flow = Flow(flow.inputs, flow.outputs, [_as_detection(step, flow) for step in flow.steps])
    uses = flow.uses()
    for is_opaque, run in itertools.groupby(flow.steps, lambda step: step.is_opaque):
        steps = list(run)
        if is_opaque:
            stages += [step for step in steps if isinstance(step, LayerStep)]
            continue
        read = Counter(value for step in steps for value in step.inputs)
        made = dict.fromkeys(value for step in steps for value in step.outputs)
        inputs = [value for value in read if value not in made]
        outputs = [value for value in made if uses[value] > read[value]]
        stages.append(Segment(steps, inputs, outputs))
    return stages


class FrozenNet:
    """What Net.freeze returns. It takes any batch or image size, and calls from several threads."""

    _release_workspaces = staticmethod(release_workspaces)  # still here when the interpreter exits

    def __init__(
        self,
        graph: Graph,
        outputs: Iterable[str],
        keeps_effects: bool = True,
        fuses: bool = True,
        precision: str = "full",
    ) -> None:
        require_known("precision", precision, PRECISIONS)
        self._precision = precision
        self._dtype = graph.dtype
        self._options()
        flow = flow_of(graph, outputs, keeps_effects)
        if fuses:
            fold(flow, graph.dtype)
            fuse(flow)
            merge_heads(flow)
        if not graph.is_constant:
            detach(flow, graph)
        self.inputs = list(flow.inputs)
        self.outputs = list(flow.outputs)
        self._flow = flow
        self._file = graph.file
        uses = flow.uses()
        self._needed_inputs = [name for name, value in flow.inputs.items() if uses[value]]
        opaque = [step for step in flow.steps if step.is_opaque and isinstance(step, LayerStep)]
        on_blobs = [step for step in opaque if needs_its_blobs(step.node)]
        self._feeds = Feeds(graph, flow)
        self._takes_turns = bool(on_blobs)
        self._borrowed = {*flow.inputs.values(), *(v for step in on_blobs for v in step.outputs)}
        computed = {value for step in flow.steps if not step.is_opaque for value in step.outputs}
        # A value that only such a layer reads is computed straight into that layer's bottom.
        targets = {
            value: blob
            for step in on_blobs
            for value, blob in zip(step.inputs, step.node.bottom, strict=True)
            if uses[value] == 1 and value in computed
        }
        self._filled = set(targets.values())
        self._targets: dict[Value, Target] = {
            value: functools.partial(_data_to_overwrite, blob) for value, blob in targets.items()
        }
        self._prepared: dict[Backend, list[_Ready | LayerStep]] = {}
        self._last_run: list[Prepared | Job] | None = None
        self._replay: tuple[object, WholePass | None] = None, None
        """The settings of the last pass, and a quicker way to repeat it."""
        self._lock = threading.RLock()  # around preparing, and around a pass that takes turns
        _alive.add(self)
        pack_before_fork(self)

    def __del__(self) -> None:
        self._release_workspaces()

    def __copy__(self) -> FrozenNet:
        return self  # nothing in it can be changed

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "a frozen net cannot be deep-copied or pickled: threads may share one, and another "
            "process can load the Net and call freeze()"
        )

    def forward(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        """The outputs for these inputs, as arrays that the caller owns.

        In GPU mode an input may lie on the card: see `forward_gpu`.
        """
        return self._forward(inputs, None)

    def forward_gpu(self, /, **inputs: Any) -> dict[str, DeviceArray]:
        """As `forward`, but the outputs stay on the card, which may still be working on them.

        Inputs and outputs speak DLPack and `__cuda_array_interface__`.
        """
        return self._forward(inputs, on_device.device_of(active.backend))

    def describe(self) -> Report:
        """The last pass's jobs, each with its `layer`, `algorithm`, `layout` and `milliseconds`.

        Printed, they make a table. A layer that was fused into another has no job. Of layers
        that run together in bands, the first has the time of all.
        """
        require(self._last_run is not None, "there is no pass to describe yet: call forward")
        report = Report()
        for each in self._last_run or ():
            report += [each] if isinstance(each, Job) else each.jobs()
        return report

    def _options(self, max_threads: int | None = None) -> Options:
        options = process.options
        if max_threads and max_threads < options.threads:
            options = options._replace(threads=max_threads)
        if self._precision == "full":
            return options
        refusal = 'precision="fast" rounds to about 13 bits, which would defeat '
        require(self._dtype == np.float32, refusal + "float64")
        require(not options.is_exact, refusal + "exact math")
        return options._replace(precision=self._precision)

    def _forward(
        self, inputs: dict[str, Any], place: Device | None, max_threads: int | None = None
    ) -> dict[str, Any]:
        backend = active.backend
        settings = backend, process.options, place, max_threads
        last_settings, replay = self._replay
        try:
            if replay and settings == last_settings and (outputs := replay(inputs)):
                return outputs
            options = self._options(max_threads)
            with self._lock if self._takes_turns else nullcontext(), backend.whole_pass():
                arrays = self._checked(inputs)
                self._run(arrays, backend, options, place)
                self._replay = settings, self._replay_of(arrays, backend, options)
                return self._handed_out(arrays, place)
        except CaffeError as error:
            located(self._file).mark(error)
            raise

    def _replay_of(
        self, arrays: dict[Value, Any], backend: Backend, options: Options
    ) -> WholePass | None:
        """If one segment reads all of the net's inputs, and makes each of its outputs."""
        stages = self._prepared[backend]
        if len(stages) != 1 or not isinstance(stage := stages[0], _Ready):
            return None
        names = {value: name for name, value in self._flow.inputs.items()}
        wanted = self._flow.outputs
        if len(stage.inputs) != len(self.inputs) or len(stage.outputs) != len(wanted):
            return None
        if set(stage.outputs) != set(wanted.values()):
            return None
        shapes = {names[value]: arrays[value].shape for value in stage.inputs}
        positions = {name: stage.outputs.index(value) for name, value in wanted.items()}
        return stage.prepared.replay(shapes, positions, options)

    def _checked(self, inputs: dict[str, ArrayLike]) -> dict[Value, Any]:
        known = self._flow.inputs
        drawn: dict[Value, Any] = {}
        if inputs.keys() != known.keys():
            if inputs.keys() <= known.keys():
                with self._lock:
                    drawn = self._feeds.draw(inputs.keys())
            needed = {name for name in self._needed_inputs if known[name] not in drawn}
            if not needed - self._feeds.unread <= inputs.keys() <= known.keys():
                feeding.require_names(inputs, known, "inputs")
        arrays = drawn
        for name, given in inputs.items():
            array: Either
            if lies_on_device(given):
                array = on_device.taken(name, given, self._dtype, active.backend)
            else:
                array = feeding.as_numbers(name, given)
            declared = known[name].shape
            if array.shape != declared:
                require_within_limits(array.shape)
                hint = feeding.layout_hint(array.shape, declared)
                if hint or len(array.shape) != len(declared):
                    array = _fitted_to_rank(name, on_device.on_host(array), declared, hint)
            arrays[known[name]] = array
        return arrays

    def _prepare(self, backend: Backend) -> list[_Ready | LayerStep]:
        def ready(segment: Segment) -> _Ready:
            targets = list(map(self._targets.get, segment.outputs))
            prepared = backend.prepare(segment, self._dtype)
            return _Ready(segment.inputs, segment.outputs, targets, prepared)

        with self._lock, seldom_collected():
            if backend not in self._prepared:
                stages = _stages(self._flow, backend.detects)
                self._prepared[backend] = [
                    ready(s) if isinstance(s, Segment) else s for s in stages
                ]
            return self._prepared[backend]

    def _pack_weights(self) -> None:
        """For the shapes that it was frozen with."""
        backend = active.backend
        if backend.device or self._prepared or not self._lock.acquire(blocking=False):
            return
        try:
            options = self._options(max_threads=1)  # threads must not be started just before a fork
            for stage in self._prepare(backend):
                if isinstance(stage, _Ready):
                    stage.prepared.reshape([value.shape for value in stage.inputs], options)
        finally:
            self._lock.release()

    def _run(
        self, arrays: dict[Value, Any], backend: Backend, options: Options, place: Device | None
    ) -> None:
        ran: list[Prepared | Job] = []
        results: Sequence[Either]
        for stage in self._prepared.get(backend) or self._prepare(backend):
            given = [arrays[value] for value in stage.inputs]
            has_device_arrays = backend.device and DeviceArray in map(type, given)
            if isinstance(stage, _Ready):
                if place or has_device_arrays:
                    results = stage.prepared.run_on_device(given, options)
                else:
                    results = stage.prepared.run(given, stage.targets, options)
                ran.append(stage.prepared)
            else:
                started = time.perf_counter()
                filled = self._filled
                if has_device_arrays:
                    given = list(map(on_device.on_host, given))
                    filled = set()
                results = run_layer(stage.node, given, self._dtype, filled)
                milliseconds = 1e3 * (time.perf_counter() - started)
                ran.append(Job(stage.name, stage.node.message.type, "NCHW", milliseconds))
            arrays.update(zip(stage.outputs, results, strict=True))
        self._last_run = ran

    def _handed_out(self, arrays: dict[Value, Any], place: Device | None) -> dict[str, Either]:
        owned: dict[str, Either] = {}
        seen = set()
        for name, value in self._flow.outputs.items():
            if value not in arrays:  # labels that were not given, and that nothing reads
                continue
            array, needs_copy = arrays[value], value in self._borrowed or value in seen
            if place:
                owned[name] = on_device.handed_over(array, self._dtype, place, needs_copy)
            elif isinstance(array, DeviceArray):
                owned[name] = array.to_numpy()
            else:
                owned[name] = np.array(array, self._dtype) if needs_copy else array
            seen.add(value)
        return owned


def _data_to_overwrite(blob: Blob, shape: Shape) -> Array:
    if not shape or shape != blob._shape:
        blob.reshape(shape)
    blob._data.overwrite(None)
    return blob.data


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


system.at_fork(after_in_child=_unlock_after_fork)
