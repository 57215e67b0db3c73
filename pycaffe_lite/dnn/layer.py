"""cv2.dnn.Layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.blob import Blob
from pycaffe_lite.data.feeding import as_numbers
from pycaffe_lite.dnn import custom, leniency
from pycaffe_lite.dnn.constants import DNN_TARGET_CPU
from pycaffe_lite.dnn.cv2_errors import methods_raise_as_cv2, raises_as_cv2
from pycaffe_lite.graph import parameters
from pycaffe_lite.graph.node import Node
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.registry import PYTHON, instantiate, refuse_unknown
from pycaffe_lite.permissions import without_imports_by_default
from pycaffe_lite.proto import arrays
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import TEST, LayerParameter
from pycaffe_lite.proto.weights import StoredLayer

BIASED_BLOCKS: set[Any] = {"convolution_param", "inner_product_param", "scale_param"}


def as_mat(array: Array) -> Array:
    """OpenCV's arrays have two axes at least."""
    return array if array.ndim >= 2 else array.reshape(-1, 1)


class Shared:
    """What a model's layers share. A layer that held its model would keep it alive in a cycle."""

    def __init__(self) -> None:
        self.changes = 0
        self.target = DNN_TARGET_CPU
        self.allows_winograd = True
        self.custom = custom.registered()
        self.input_names: list[str] = []


@methods_raise_as_cv2
class DnnLayer:
    """What getLayer returns. Assigning `blobs` takes effect at the next forward pass."""

    def __init__(self, message: LayerParameter, shared: Shared, kind: str | None = None) -> None:
        self.name = message.name
        self.type = message.type if kind is None else kind
        self._message = message
        self._shared = shared
        self._stored: dict[int, StoredBlob] = {}  # what the file has
        self._assigned: dict[int, StoredBlob] | None = None
        self._has_warned = False
        if message.blobs:
            self._assigned = dict(enumerate(map(arrays.from_message, message.blobs)))
            message.ClearField("blobs")

    @property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of the layer's weights, as arrays of two axes or more."""
        held = self._held
        blobs = [as_mat(held[index].values()).astype(np.float32) for index in sorted(held)]
        if self.type == "InnerProduct" and len(blobs) == 2:
            return blobs[0].reshape(blobs[1].size, -1), blobs[1].reshape(1, -1)
        return tuple(blobs)

    @blobs.setter
    @raises_as_cv2
    def blobs(self, values: Iterable[ArrayLike]) -> None:
        given = [as_numbers("a blob", each).astype(np.float32) for each in values]
        self._assigned = {i: StoredBlob(each.shape, each.ravel()) for i, each in enumerate(given)}
        self._shared.changes += 1

    @property
    def preferableTarget(self) -> int:
        """The net's."""
        return self._shared.target

    def outputNameToIndex(self, outputName: str) -> int:
        """Of layer 0, the place of this input among the net's, or -1. Of any other layer, 0."""
        if self._message.type != "Input":
            return 0
        names = self._shared.input_names
        return names.index(outputName) if outputName in names else -1

    def run(
        self, inputs: Sequence[ArrayLike], internals: Sequence[Array] = (), outputs: object = None
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """This layer alone, on these arrays. Returns new outputs, and `internals` as they came."""
        given = [as_numbers("an input", each) for each in inputs]
        node = self._alone([array.shape for array in given])
        parameters.require_weights([node])
        for blob, array in zip(node.bottom, given, strict=True):
            blob._load(array)
        node.forward()
        return tuple(as_mat(blob.const_data).copy() for blob in node.top), tuple(internals)

    def finalize(self, inputs: Sequence[ArrayLike], outputs: object = None) -> tuple[Array, ...]:
        """Checks that the layer takes such inputs. Returns zeros in the shapes of its outputs."""
        node = self._alone([np.shape(each) for each in inputs])
        return tuple(as_mat(np.zeros(blob.shape, np.float32)) for blob in node.top)

    def empty(self) -> bool:
        """Always False, as in OpenCV."""
        return False

    def clear(self) -> None:
        """Does nothing, as in OpenCV."""

    def getDefaultName(self) -> str:
        """The same for every layer, as in OpenCV."""
        return "my_object"

    @property
    def _held(self) -> dict[int, StoredBlob]:
        return self._stored if self._assigned is None else self._assigned

    @property
    def _custom_class(self) -> Any:
        classes = self._shared.custom
        return (classes.get(self._message.type) or classes.get(self.type)) if classes else None

    def _message_to_build(self) -> LayerParameter:
        message = LayerParameter(as_opencv=True)
        message.MergeFrom(self._message)
        specs = message.param
        while specs and not specs[-1].name:  # only a name matters in inference
            del specs[-1]
        if self._custom_class:
            message.type = PYTHON
            message.ClearField("unknown_field")
            message.ClearField("param")
            return message
        leniency.use_caffe_type(message)
        ignored = leniency.settle_stray_fields(message)
        if not self._has_warned:
            leniency.warn_of_ignored(ignored)
            self._has_warned = True
        if list(self._held) == [0] and not specs:  # OpenCV adds no bias that it lacks
            for block in filter(message.HasField, BIASED_BLOCKS):
                getattr(message, block).ClearField("bias_filler")
        if message.HasField("convolution_param"):  # OpenCV ignores `engine`
            param = message.convolution_param
            param.engine = param.DEFAULT if self._shared.allows_winograd else param.CAFFE
        return message

    def _instantiate(self, message: LayerParameter) -> Layer:
        if not self._custom_class:
            with without_imports_by_default():
                return instantiate(message)
        settings = leniency.all_settings(self._message)
        return custom.CustomLayer(self._custom_class, settings, list(self.blobs))

    def _alone(self, shapes: Sequence[Shape]) -> Node:
        self._shared.custom = custom.registered() | self._shared.custom
        message = self._message_to_build()
        message.phase = TEST
        refuse_unknown([message])
        tops = [Blob() for _ in message.top]
        node = Node(message, self._instantiate(message), list(map(Blob, shapes)), tops)
        node.setup()
        if not self._custom_class:
            stored = StoredLayer(node.name, self._held)
            parameters.load([node], [stored])
        return node
