"""The half of cv2.dnn.Net that asks about its layers, or changes them."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.blob import checked_shape
from pycaffe_lite.dnn.cv2_errors import methods_raise_as_cv2
from pycaffe_lite.dnn.inputs import Inputs
from pycaffe_lite.dnn.layer import DnnLayer
from pycaffe_lite.dnn.model import Model
from pycaffe_lite.errors import InvalidInputError, located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.registry import apply_setting, builtin_class
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter

if TYPE_CHECKING:
    from pycaffe_lite.dnn.measures import Measured

INPUT_LAYER_TYPE = "__NetInputLayer__"
ShapeLists = tuple[tuple[Array, ...], ...]


class _Lock:
    """A copy gets a free lock of its own, and so does a forked child."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Lock, ()

    def here(self) -> threading.RLock:
        process = os.getpid()
        locks = self._by_process
        return locks.get(process) or locks.setdefault(process, threading.RLock())


@methods_raise_as_cv2
class Structure:
    def __init__(self) -> None:
        self._model = Model(NetParameter(), [], "")
        self._inputs = Inputs()
        self._lock = _Lock()  # around building layers, and choosing and building a frozen net
        self._registered: dict[str, int] = {}

    def empty(self) -> bool:
        """Whether the net has no layers."""
        return len(self._model.layers) == 1

    def getLayerNames(self) -> tuple[str, ...]:
        """Layer number n, counted from 1, is entry n - 1. A Convolution is named by its top."""
        return tuple(layer.name for layer in self._model.layers[1:])

    def getLayerId(self, layer: str) -> int:
        """-1 if there is no such layer. Its name in the prototxt serves too."""
        return self._model.number_of(layer)

    def getLayer(self, layerId: int | str = -1, *, layerName: str | None = None) -> DnnLayer:
        """The layer of this number or name. Number 0 stands for the inputs."""
        return self._model.layer(layerId if layerName is None else layerName)

    def _types(self) -> list[str]:
        return [layer.type or INPUT_LAYER_TYPE for layer in self._model.layers]

    def getLayerTypes(self) -> tuple[str, ...]:
        """Each type once, in order."""
        return tuple(sorted(set(self._types())))

    def getLayersCount(self, layerType: str) -> int:
        """How many layers have this type."""
        return self._types().count(layerType)

    def getUnconnectedOutLayers(self) -> Array:
        """The numbers of the registered outputs, or else of the layers that no other reads."""
        numbers = [number for _, number in sorted(self._registered.items())]
        return np.array(numbers or self._model.unconnected(), np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """The names of the same layers."""
        return tuple(self._model.layers[number].name for number in self.getUnconnectedOutLayers())

    def getParam(self, layer: int | str = -1, numParam: int = 0, *, layerName: Any = None) -> Array:
        """A copy of one of a layer's blobs."""
        return self._blobs_with(self.getLayer(layer, layerName=layerName), numParam)[numParam]

    def setParam(
        self,
        layer: int | str = -1,
        numParam: int = 0,
        blob: ArrayLike | None = None,
        *,
        layerName: Any = None,
    ) -> None:
        """Replace one of a layer's blobs."""
        owner = self.getLayer(layer, layerName=layerName)
        blobs: list[Any] = self._blobs_with(owner, numParam)
        blobs[numParam] = blob
        with located(self._model.file, owner.name):
            owner.blobs = blobs

    def _blobs_with(self, layer: DnnLayer, index: int) -> list[Array]:
        blobs = list(layer.blobs)
        with located(self._model.file, layer.name):
            require(0 <= index < len(blobs), f"it has {len(blobs)} blob(s), so no number {index}")
        return blobs

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        """Name the inputs, in order."""
        self._model.name_inputs(list(inputBlobNames))

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Replace the shape that the prototxt declares, which an export starts from."""
        self._model.inputs[self._model.input_blob(inputName)] = checked_shape((shape,))

    def addLayer(self, name: str, type: str, dtype: int, params: Mapping[str, Any]) -> int:
        """A new last layer, with one top and the prototxt's fields `params`. Gives its number."""
        message = LayerParameter(name=name, type=type)
        with located(self._model.file, name):
            settings = params if builtin_class(type) else {"custom_param": dict(params)}
            for key, value in settings.items():
                apply_setting(message, key, value)
        return self._model.add(message)

    def addLayerToPrev(self, name: str, type: str, dtype: int, params: Mapping[str, Any]) -> int:
        """As `addLayer`, reading the layer that was the last."""
        number = self.addLayer(name, type, dtype, params)
        self._model.connect(self._model.layers[number - 1], 0, self._model.layers[number])
        return number

    def connect(self, outPin: str, inpPin: str) -> None:
        """Make one layer's first top another's first bottom. "" stands for the first input."""
        self._model.connect(self._model.layer(outPin or 0), 0, self._model.layer(inpPin))

    def registerOutput(self, outputName: str, layerId: int, outputPort: int) -> int:
        """Name a layer's top, and make it an output of the net. Returns its layer's number."""
        source = self._model.layer(layerId)
        number = int(layerId)
        if outputPort or source.name != outputName:
            number = self._model.add(LayerParameter(name=outputName, type="Identity"))
            self._model.connect(source, outputPort, self._model.layers[number])
        self._registered[outputName] = number
        return number

    def getLayersShapes(
        self, netInputShapes: Any = None, *, netInputShape: Any = None
    ) -> tuple[Array, ShapeLists, ShapeLists]:
        """For one input shape, or a list: the layers' numbers, input shapes and output shapes."""
        found = self._measured(netInputShapes if netInputShape is None else netInputShape)
        inputs = tuple(_as_arrays(each.inputs) for each in found)
        outputs = tuple(_as_arrays(each.outputs) for each in found)
        return np.arange(len(found), dtype=np.int32), inputs, outputs

    def getFLOPS(self, *layer_and_shapes: Any, **keywords: Any) -> int:
        """`([layerId, ]netInputShapes)`: the operations of the net or a layer, as in OpenCV."""
        from pycaffe_lite.dnn import measures

        return sum(map(measures.operations, self._chosen(*layer_and_shapes, **keywords)))

    def getMemoryConsumption(self, *layer_and_shapes: Any, **keywords: Any) -> tuple[int, int]:
        """As `getFLOPS`, for the bytes of the weights and of the outputs, with no reuse."""
        sizes = [each.memory for each in self._chosen(*layer_and_shapes, **keywords)]
        return sum(weights for weights, _ in sizes), sum(outputs for _, outputs in sizes)

    def dump(self) -> str:
        """The layers and their shapes, for Graphviz."""
        from pycaffe_lite.dnn import dumps

        return dumps.as_dot(self._model, self._measured(None))

    def dumpToFile(self, path: FilePath) -> None:
        """Write what `dump` returns."""
        _write(path, self.dump())

    def dumpToPbtxt(self, path: FilePath) -> None:
        """Write the layers and their shapes, for Netron."""
        from pycaffe_lite.dnn import dumps

        _write(path, dumps.as_pbtxt(self._model, self._measured(None)))

    def _chosen(
        self,
        *given: Any,
        layerId: Any = None,
        netInputShapes: Any = None,
        netInputShape: Any = None,
    ) -> list[Measured]:
        arguments = [layerId, *given, netInputShapes, netInputShape]
        arguments = [each for each in arguments if each is not None]
        require(
            1 <= len(arguments) <= 2, "give the inputs' shapes, after a layer's number or alone"
        )
        found = self._measured(arguments.pop())
        layers = [self._model.layer(*arguments)] if arguments else self._model.layers
        return [each for each in found if each.layer in layers]

    def _measured(self, given: Any) -> list[Measured]:
        if given is None:
            given = []
        elif not all(map(np.iterable, given)):
            given = [given]
        names = list(self._model.inputs)
        with located(self._model.file):
            require(
                len(given) <= len(names), f"{len(given)} shapes are given for the inputs {names}"
            )
        shapes = {name: checked_shape((shape,)) for name, shape in zip(names, given, strict=False)}
        read = {name for layer in self._model.layers for name in layer._message.bottom}
        shapes |= {name: self._shape_of(name) for name in names[len(given) :] if name in read}
        with self._lock.here():
            from pycaffe_lite.dnn import measures

            return measures.measure(self._model, shapes)

    def _shape_of(self, blob: str) -> Shape:
        """That of the array that was set, or else the declared one."""
        declared = self._model.inputs[blob]
        is_set = blob in self._inputs.current()
        return declared if declared and not is_set else self._input(blob).shape

    def _input(self, blob: str) -> Array:
        arrays = self._inputs.current()
        if blob not in arrays:
            with located(self._model.file):
                raise InvalidInputError(f"the input {blob!r} is not set: call setInput first")
        return arrays[blob]


def _as_arrays(shapes: list[Shape]) -> tuple[Array, ...]:
    return tuple(np.array(shape, np.int32) for shape in shapes)


def _write(path: FilePath, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", "surrogateescape")
