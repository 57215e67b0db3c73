"""OpenCV's kind of custom layer: a class with `getMemoryShapes` and `forward`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pycaffe_lite.dnn.cv2_errors import raises_as_cv2
from pycaffe_lite.errors import InvalidTypeError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.layer import Blobs, Layer

_classes: dict[str, list[Any]] = {}


@raises_as_cv2
def registerLayer(type: str, layer_class: Any) -> None:
    """As cv2.dnn_registerLayer, for this module's nets that have not yet run. It overrides ours."""
    if not all(hasattr(layer_class, name) for name in ("getMemoryShapes", "forward")):
        raise InvalidTypeError(f"{layer_class!r} needs the methods getMemoryShapes and forward")
    _classes.setdefault(type, []).append(layer_class)


def unregisterLayer(type: str) -> None:
    """Undo the last registration of this type."""
    del _classes.get(type, [])[-1:]


def registered() -> dict[str, Any]:
    return {kind: classes[-1] for kind, classes in _classes.items() if classes}


class CustomLayer(Layer):
    def __init__(self, layer_class: Any, settings: dict[str, Any], arrays: list[Array]) -> None:
        self._layer = layer_class(settings, tuple(arrays))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shapes = self._layer.getMemoryShapes(tuple(blob.shape for blob in bottom))
        require(
            len(shapes) == len(top),
            f"getMemoryShapes gave {len(shapes)} shapes for {len(top)} tops",
        )
        for blob, shape in zip(top, shapes, strict=True):
            blob.reshape(shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        results = list(
            map(np.asarray, self._layer.forward([blob.const_data.copy() for blob in bottom]))
        )
        sizes, promised = [result.size for result in results], [blob.count for blob in top]
        require(
            sizes == promised,
            f"forward gave {sizes} values, and getMemoryShapes promised {promised}",
        )
        for blob, result in zip(top, results, strict=True):
            blob._load(result)
