"""The functions that read a net."""

from __future__ import annotations

import os
from contextlib import nullcontext
from types import NoneType
from typing import Any

import numpy as np

from pycaffe_lite.dnn.cv2_errors import raises_as_cv2
from pycaffe_lite.dnn.leniency import warn_of_ignored
from pycaffe_lite.dnn.model import Model
from pycaffe_lite.dnn.net import Net
from pycaffe_lite.errors import InvalidTypeError, located, require
from pycaffe_lite.files import FilePath, naming
from pycaffe_lite.garbage import seldom_collected
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import reading, recognise, weights
from pycaffe_lite.proto.caffe_pb2 import NetParameter
from pycaffe_lite.proto.opening import head_of
from pycaffe_lite.proto.upgrade import upgrade_net

Source = FilePath | bytes | bytearray | memoryview | Array | None


def _is_path(source: Source) -> bool:
    return isinstance(source, (str, os.PathLike))


def _is_given(source: Source) -> bool:
    if not isinstance(
        source, (str, os.PathLike, bytes, bytearray, memoryview, np.ndarray, NoneType)
    ):
        raise InvalidTypeError(f"expected a file's path or its bytes, not {type(source).__name__}")
    return source is not None and (isinstance(source, os.PathLike) or len(source) > 0)


def _is_text(source: Any) -> bool:
    return recognise.is_text(head_of(source, 4096) if _is_path(source) else bytes(source))


@raises_as_cv2
@seldom_collected()
def readNetFromCaffe(
    prototxt: Source = None,
    caffeModel: Source = None,
    *,
    bufferProto: Source = None,
    bufferModel: Source = None,
) -> Net:
    """Each argument is a path, or the file's bytes. A pass needs every layer's weights."""
    text: Any = prototxt if bufferProto is None else bufferProto
    binary: Any = caffeModel if bufferModel is None else bufferModel
    require(_is_given(text), "give the prototxt")
    with naming(text) if _is_path(text) else nullcontext():
        if _is_path(text):
            message = reading.read_text(text, NetParameter(), warn_of_ignored)
        else:
            message = reading.parse_text(bytes(text), NetParameter(), warn_of_ignored)
        upgrade_net(message)
    stored = []
    if _is_given(binary) and _is_path(binary):
        stored = reading.read_weights(binary, may_be_empty=True)
    elif _is_given(binary):
        stored = weights.decode(bytes(binary), may_be_empty=True)
    net = Net()
    file = os.fsdecode(text) if _is_path(text) else ""
    with located(file):
        net._model = Model(message, stored, file)
    return net


@raises_as_cv2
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
    sources.sort(key=_is_text, reverse=True)
    return readNetFromCaffe(*sources)
