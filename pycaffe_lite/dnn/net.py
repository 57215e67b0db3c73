"""cv2.dnn.Net, and the functions that read one."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from types import NoneType
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.backend import mode
from pycaffe_lite.backend.cpu.backend import CPU
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.data.feeding import as_numbers, layout_hint
from pycaffe_lite.dnn.images import factor, per_channel
from pycaffe_lite.dnn.model import DnnLayer, Model, as_mat, logger
from pycaffe_lite.errors import (
    DeviceError,
    InvalidTypeError,
    UnknownNameError,
    located,
    require,
    suggestion,
)
from pycaffe_lite.files import FilePath, using
from pycaffe_lite.freeze.frozen import FrozenNet
from pycaffe_lite.proto import reading, recognise, weights
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from pycaffe_lite.proto.upgrade import upgrade_net

DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV = range(4)
DNN_BACKEND_CUDA = 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_MYRIAD = range(4)
DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 6, 7

Source = FilePath | bytes | bytearray | memoryview | Array | None


class Net:
    """What `readNetFromCaffe` returns. Call `setInput`, and then `forward`."""

    def __init__(self) -> None:
        self._model = Model(NetParameter(), [], "")
        self._inputs: dict[str, Array] = {}
        self._engines: dict[tuple[str, ...], FrozenNet] = {}
        self._version = self._model.version
        self._wants_gpu = False
        self._ticks = 0
        self._last_engine: FrozenNet | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its own frozen nets."""
        return vars(self) | {"_engines": {}, "_last_engine": None}

    def empty(self) -> bool:
        """Whether the net has no layers."""
        return len(self._model.layers) == 1

    def getLayerNames(self) -> tuple[str, ...]:
        """Layer number n, counted from 1, is entry n - 1."""
        return tuple(layer.name for layer in self._model.layers[1:])

    def getLayerId(self, layer: str) -> int:
        """-1 if there is no such layer."""
        return max(
            (i for i, each in enumerate(self._model.layers) if each.name == layer), default=-1
        )

    def getLayer(self, layerId: int | str) -> DnnLayer:
        """The layer of this number or name."""
        number = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= number < len(self._model.layers):
            with located(self._model.file):
                raise UnknownNameError(
                    f"there is no layer {layerId!r}{suggestion(layerId, self.getLayerNames())}"
                )
        return self._model.layers[number]

    def getUnconnectedOutLayers(self) -> Array:
        """The numbers of the layers whose results no other layer reads."""
        return np.array(self._model.unconnected(), np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """The names of the layers whose results no other layer reads."""
        return tuple(self._model.layers[number].name for number in self._model.unconnected())

    def setPreferableBackend(self, backendId: int) -> None:
        """There is one backend. The target chooses between the CPU and the GPU."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Both CUDA targets run in float32 on the GPU; with none, as in OpenCV, on the CPU."""
        self._wants_gpu = targetId in (DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16)
        try:
            if self._wants_gpu:
                mode.gpu_backend()
        except DeviceError as error:
            self._wants_gpu = False
            logger.warning("Running on the CPU, because %s", error)

    def enableWinograd(self, useWinograd: bool) -> None:
        """With False, this net's convolutions are plain sums of products."""
        self._model.allows_winograd = bool(useWinograd)

    def getPerfProfile(self) -> tuple[int, Array]:
        """Nanoseconds of the last pass, and of each layer. A layer fused into another has 0."""
        ticks = self._last_engine._layer_ticks() if self._last_engine else {}
        return self._ticks, np.array([ticks.get(name, 0) for name in self.getLayerNames()], float)

    def setInput(
        self,
        blob: ArrayLike,
        name: str = "",
        scalefactor: float | None = 1.0,
        mean: ArrayLike | None = 0,
    ) -> None:
        """The input becomes (blob - mean) * scalefactor, at any size that the net can take."""
        inputs = self._model.inputs
        with located(self._model.file):
            name = name or next(iter(inputs), "")
            if name not in inputs:
                raise UnknownNameError(f"there is no input {name!r}{suggestion(name, inputs)}")
            values, declared = as_numbers(name, blob).astype(np.float32), inputs[name] or ()
            hint = layout_hint(values.shape, declared)
            require(not hint, f"{name!r} has the shape {values.shape}{hint}; see blobFromImage")
        if np.any(mean) and values.ndim >= 2:
            values -= per_channel(mean, values.shape[1]).reshape(-1, *[1] * (values.ndim - 2))
        if (scale := factor(scalefactor)) != 1:
            values *= scale
        self._inputs[name] = values

    @overload
    def forward(self, outputName: str | None = None) -> Array: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[Array, ...]: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[Array, ...]: ...
    def forward(self, outputName: Any = None, *, outBlobNames: Any = None) -> Any:
        """The first output of the named layer, by default the last one; or of each of several."""
        names, started = (
            outputName if outBlobNames is None else outBlobNames,
            time.perf_counter_ns(),
        )
        is_single = names is None or isinstance(names, str)
        require(not self.empty(), "the net is empty")
        layers = [
            self.getLayer(name or len(self._model.layers) - 1)
            for name in ([names] if is_single else list(names) or [""])
        ]
        require(self._model.layers[0] not in layers, "'_input' computes nothing: name a layer")
        tops = tuple(self._model.tops(layer)[0] for layer in layers)
        with mode.running_on(mode.gpu_backend() if self._wants_gpu else CPU):
            engine = self._last_engine = self._engine(tops)
            found = engine.forward(**{name: self._input(name) for name in engine._needed_inputs})
        results = tuple(
            _as_opencv_gives(layer, found[top], self._inputs)
            for layer, top in zip(layers, tops, strict=True)
        )
        self._ticks = time.perf_counter_ns() - started
        return results[0] if is_single else results

    def _input(self, name: str) -> Array:
        with located(self._model.file):
            require(name in self._inputs, f"the input {name!r} is not set: call setInput first")
        return self._inputs[name]

    def _engine(self, tops: tuple[str, ...]) -> FrozenNet:
        if self._version != self._model.version:
            self._version, self._engines = self._model.version, {}
        if tops not in self._engines:
            shapes = {
                name: shape if name not in self._inputs and shape else self._input(name).shape
                for name, shape in self._model.inputs.items()
            }
            self._engines[tops] = FrozenNet(self._model.build(shapes), tops, keeps_effects=False)
        return self._engines[tops]


def _as_opencv_gives(layer: DnnLayer, result: Array, inputs: dict[str, Array]) -> Array:
    """Each image's detections come best first, and rows of zeros fill up to keep_top_k each."""
    if layer.type != "DetectionOutput" or result.ndim != 4:
        return as_mat(result)
    rows, images = result[0, 0], len(next(iter(inputs.values())))
    rows = rows[rows[:, 1] >= 0]
    rows = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]
    wanted = images * max(layer._message.detection_output_param.keep_top_k, 1)
    return np.pad(rows, [(0, max(wanted - len(rows), 0)), (0, 0)])[None, None]


def _is_path(source: Source) -> bool:
    return isinstance(source, (str, os.PathLike))


def _is_given(source: Source) -> bool:
    if not isinstance(
        source, (str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, NoneType)
    ):
        raise InvalidTypeError(f"expected a file's path or its bytes, not {type(source).__name__}")
    return source is not None and (isinstance(source, os.PathLike) or len(source) > 0)


def _content(source: Any, limit: int) -> bytes:
    return reading.content_of(source, limit) if _is_path(source) else bytes(source)


def readNetFromCaffe(
    prototxt: Source = None,
    caffeModel: Source = None,
    *,
    bufferProto: Source = None,
    bufferModel: Source = None,
) -> Net:
    """Each argument is a path, or the file's bytes. Without weights, the fillers apply."""
    text: Any = prototxt if bufferProto is None else bufferProto
    binary: Any = caffeModel if bufferModel is None else bufferModel
    require(_is_given(text), "give the prototxt")
    with using(text) if _is_path(text) else nullcontext():
        message = reading.parse_text(_content(text, reading.MAX_TEXT_BYTES), NetParameter())
        upgrade_net(message)
    stored = []
    if _is_given(binary):
        stored = reading.read_weights(binary) if _is_path(binary) else weights.decode(bytes(binary))
    net, file = Net(), os.fsdecode(text) if _is_path(text) else ""
    with located(file):
        net._model = Model(message, stored, file)
    return net


def readNet(
    model: Source = None,
    config: Source = None,
    framework: Source = None,
    *,
    bufferModel: Source = None,
    bufferConfig: Source = None,
) -> Net:
    """The prototxt and the weights in either order; or "caffe" and then the two files' bytes."""
    given = [s for s in (model, config, framework, bufferModel, bufferConfig) if _is_given(s)]
    sources = [s for s in given if not (isinstance(s, str) and s.lower() == "caffe")]
    require(
        1 <= len(sources) <= 2, "readNet reads Caffe models only: give a prototxt and its weights"
    )
    sources.sort(key=lambda source: not recognise.is_text(_content(source, 4096)))
    return readNetFromCaffe(*sources)
