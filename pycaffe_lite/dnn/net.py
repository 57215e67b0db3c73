"""cv2.dnn.Net: running it. `Structure` has the methods about its layers."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.data.feeding import layout_hint
from pycaffe_lite.dnn.constants import (
    DNN_TARGET_CPU,
    DNN_TARGET_CUDA,
    DNN_TARGET_CUDA_FP16,
    HALF_TARGETS,
)
from pycaffe_lite.dnn.cv2_errors import methods_raise_as_cv2
from pycaffe_lite.dnn.images import factor, from_mat, per_channel, thread_limit
from pycaffe_lite.dnn.layer import DnnLayer, as_mat
from pycaffe_lite.dnn.structure import Structure
from pycaffe_lite.errors import DeviceError, InvalidInputError, UnsupportedError, located, require
from pycaffe_lite.freeze.forking import pack_before_fork
from pycaffe_lite.freeze.frozen import FrozenNet
from pycaffe_lite.garbage import seldom_collected
from pycaffe_lite.graph import parameters
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.options import process
from pycaffe_lite.logs import logger

MAX_ENGINES = 64  # frozen nets, one for each set of outputs; they share their weights

Arrays = tuple[Array, ...]
Top = tuple[DnnLayer, str]


class ReadyArray:
    """What forwardAsync returns."""

    def __init__(self, result: Array) -> None:
        self._result: Array | None = result

    def valid(self) -> bool:
        return self._result is not None

    def wait_for(self, timeoutNs: float) -> bool:
        return True

    def release(self) -> None:
        self._result = None

    def get(self, timeoutNs: float | None = None) -> Any:
        return self._result if timeoutNs is None else (True, self._result)


@methods_raise_as_cv2
class Net(Structure):
    """What `readNetFromCaffe` returns. Call `setInput`, and then `forward`."""

    def __init__(self) -> None:
        super().__init__()
        self._engines: dict[tuple[str, ...], FrozenNet] = {}
        self._packed: list[FrozenNet] = []  # they only hold what was packed before a fork
        self._version: object = None
        self._fuses = True
        self._wants_speed = False
        self._ticks = 0
        self._last_engine: FrozenNet | None = None
        pack_before_fork(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own frozen nets."""
        return vars(self) | {"_engines": {}, "_packed": [], "_last_engine": None}

    def setPreferableBackend(self, backendId: int) -> None:
        """There is one backend. The target chooses between the CPU and the GPU."""

    def setPreferableTarget(self, targetId: int) -> None:
        """The CUDA targets run on the GPU; with none, as in OpenCV, on the CPU. The FP16 targets
        choose `precision="fast"`, unless exact math is on."""
        self._wants_speed = targetId in HALF_TARGETS
        self._model.shared.target = DNN_TARGET_CPU
        if targetId in (DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16):
            try:
                mode.gpu_backend()
            except DeviceError as error:
                logger.warning("Running on the CPU, because %s", error)
            else:
                self._model.shared.target = targetId

    def setHalideScheduler(self, scheduler: str) -> None:
        """Has no effect, as in an OpenCV that runs on another backend than Halide."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """With False, this net's convolutions are plain sums of products."""
        self._model.shared.allows_winograd = bool(useWinograd)

    def enableFusion(self, fusion: bool) -> None:
        """With False, each layer runs by itself, and has its own time in the profile."""
        self._fuses = bool(fusion)

    def getPerfProfile(self) -> tuple[int, Array]:
        """The ticks of the last pass, and of each layer. A layer fused into another has 0."""
        ticks = Counter[str]()
        for job in self._last_engine.describe() if self._last_engine else ():
            ticks[job.layer] += round(1e6 * job.milliseconds)
        each = [ticks[layer._message.name] for layer in self._model.layers[1:]]
        # Scripts divide by OpenCV's rate, which is not 1e9 on every system.
        rate = getattr(sys.modules.get("cv2"), "getTickFrequency", lambda: 1e9)() / 1e9
        return round(self._ticks * rate), np.array(each, float) * rate

    def setInput(
        self,
        blob: ArrayLike,
        name: str = "",
        scalefactor: float | None = 1.0,
        mean: ArrayLike | None = 0,
    ) -> None:
        """The input becomes (blob - mean) * scalefactor, at any size that the net can take."""
        name = self._model.input_blob(name)
        with located(self._model.file):
            values = from_mat(name, blob).astype(np.float32)
            if hint := layout_hint(values.shape, self._model.inputs[name] or ()):
                shape = values.shape
                raise InvalidInputError(f"{name!r} has the shape {shape}{hint}; see blobFromImage")
        if not _is_number(mean, 0) and np.any(mean) and values.ndim >= 2:
            values -= per_channel(mean, values.shape[1]).reshape(-1, *[1] * (values.ndim - 2))
        if not _is_number(scalefactor, 1) and (scale := factor(scalefactor)) != 1:
            values *= scale
        self._inputs.set(name, values)

    @overload
    def forward(self, outputName: str | None = None) -> Array: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...], second: None = None) -> Arrays: ...
    @overload
    def forward(self, outputName: None, second: str) -> Arrays: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> Arrays: ...
    def forward(
        self,
        outputName: Any = None,
        second: Any = None,
        *,
        outBlobNames: Any = None,
        outputBlobs: Any = False,
    ) -> Any:
        """The first output of the named layer, by default the last one; or of each of several.

        `forward(None, name)` gives every output of one layer.
        """
        if isinstance(second, str):
            return self.forwardAndRetrieve([second])[0]
        names = outputName if outBlobNames is None else outBlobNames
        if names is not None and not isinstance(names, str):
            return self._results([self._tops(name)[0] for name in list(names) or [""]])
        if outputBlobs is not False:
            return self.forwardAndRetrieve([names])[0]
        return self._results(self._tops(names)[:1])[0]

    def forwardAndRetrieve(self, outBlobNames: Sequence[Any]) -> tuple[Arrays, ...]:
        """Every output of each of these layers."""
        names = [outBlobNames] if isinstance(outBlobNames, str) else outBlobNames
        groups = list(map(self._tops, names))
        results = iter(self._results([top for group in groups for top in group]))
        return tuple(tuple(next(results) for _ in group) for group in groups)

    def forwardAsync(self, outputName: str = "") -> ReadyArray:
        """Runs at once. The result's `get()` gives what `forward` would."""
        return ReadyArray(self.forward(outputName))

    def quantize(self, *arguments: object, **keywords: object) -> NoReturn:
        """Raises: there is no 8-bit mode."""
        raise UnsupportedError("there is no 8-bit mode: export the net, and quantize the ONNX file")

    def getInputDetails(self) -> NoReturn:
        """Raises, as OpenCV does for a net that is not quantized."""
        raise UnsupportedError("the net is not quantized")

    def getOutputDetails(self) -> NoReturn:
        """Raises, as OpenCV does for a net that is not quantized."""
        raise UnsupportedError("the net is not quantized")

    def readFromModelOptimizer(self, *arguments: object, **keywords: object) -> NoReturn:
        """Raises: those files are OpenVINO's."""
        raise UnsupportedError("this is no Caffe model: call cv2.dnn.readNetFromModelOptimizer")

    def _tops(self, name: str | None) -> list[Top]:
        require(not self.empty(), "the net is empty")
        layer = self._model.layer(name or len(self._model.layers) - 1)
        require(layer is not self._model.layers[0], "'_input' computes nothing: name a layer")
        tops = self._model.tops(layer)
        if not tops:
            with located(self._model.file, layer.name):
                raise InvalidInputError("it has no top")
        return [(layer, top) for top in tops]

    def _results(self, tops: list[Top]) -> Arrays:
        started = time.perf_counter_ns()
        is_on_cpu = self._model.shared.target == DNN_TARGET_CPU
        with mode.running_on(CPU if is_on_cpu else mode.gpu_backend()):
            with self._lock.here():
                engine = self._engine(tuple([name for _, name in tops]))
            inputs = {name: self._input(name) for name in engine._needed_inputs}
            found = engine._forward(inputs, None, thread_limit())
        results = tuple(_as_opencv_gives(layer, found[name], inputs) for layer, name in tops)
        self._last_engine = engine
        self._ticks = time.perf_counter_ns() - started
        return results

    @property
    def _precision(self) -> str:
        return "fast" if self._wants_speed and not process.options.is_exact else "full"

    def _engine(self, tops: tuple[str, ...]) -> FrozenNet:
        version = self._model.version, self._fuses, self._precision
        if self._version != version:
            if self._version:
                self._packed = []
            self._version = version
            self._engines = {}
        if engine := self._engines.get(tops):
            return engine
        with seldom_collected():
            engine = self._frozen(self._graph_for(tops), tops)
        if len(self._engines) >= MAX_ENGINES:
            del self._engines[next(iter(self._engines))]
        self._engines[tops] = engine
        return engine

    def _frozen(self, graph: Graph, tops: Iterable[str]) -> FrozenNet:
        return FrozenNet(
            graph, tops, keeps_effects=False, fuses=self._fuses, precision=self._precision
        )

    def _pack_weights(self) -> None:
        """For all the outputs, at the declared shapes and for one image."""
        lock = self._lock.here()
        is_on_cpu = self._model.shared.target == DNN_TARGET_CPU
        if self._engines or not is_on_cpu or not lock.acquire(blocking=False):
            return
        try:
            ends = (self._model.layers[number] for number in self.getUnconnectedOutLayers())
            tops = [top for layer in ends for top in self._model.tops(layer)]
            inputs, layers = self._model.needed_for(tops)
            declared = {name: self._shape_of(name) for name in inputs}
            single = {name: (1, *shape[1:]) for name, shape in declared.items()}
            for shapes in [declared] if single == declared else [declared, single]:
                graph = self._model.build(shapes, layers, is_for_a_pass=False)
                parameters.require_weights(graph.nodes)
                self._packed.append(self._frozen(graph, tops))
                with mode.running_on(CPU):
                    self._packed[-1]._pack_weights()
        finally:
            lock.release()

    def _graph_for(self, tops: Iterable[str]) -> Graph:
        inputs, layers = self._model.needed_for(tops)
        with self._lock.here():
            graph = self._model.build({name: self._shape_of(name) for name in inputs}, layers)
        with located(graph.file):
            parameters.require_weights(graph.nodes)
        return graph


def _is_number(given: object, number: int) -> bool:
    """Spares a default the trip through NumPy."""
    return isinstance(given, (int, float)) and given == number


def _as_opencv_gives(layer: DnnLayer, result: Array, inputs: dict[str, Array]) -> Array:
    """Each image's detections come best first, and rows of zeros fill up to keep_top_k each."""
    if layer.type != "DetectionOutput" or result.ndim != 4:
        return as_mat(result)
    rows = result[0, 0]
    rows = rows[rows[:, 1] >= 0]
    rows = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]
    images = len(next(iter(inputs.values())))
    wanted = images * max(layer._message.detection_output_param.keep_top_k, 1)
    table = np.zeros((1, 1, max(wanted, len(rows)), rows.shape[1]), rows.dtype)
    table[0, 0, : len(rows)] = rows
    return table
