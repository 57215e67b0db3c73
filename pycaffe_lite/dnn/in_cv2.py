"""Puts the Caffe calls back into OpenCV 5."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

from pycaffe_lite import dnn
from pycaffe_lite.dnn import constants, cv2_errors

CAFFE_SUFFIXES = ".caffemodel", ".prototxt"


def install_in_cv2() -> None:
    """Give OpenCV 5 back `readNetFromCaffe`, Caffe files in `readNet`, and custom layers for them.

    Other formats still go to OpenCV. An OpenCV that reads Caffe models itself is left as it is.
    """
    repair(importlib.import_module("cv2"))


def repair(cv2: Any) -> None:
    if not hasattr(cv2, "dnn") or hasattr(cv2.dnn, "readNetFromCaffe"):
        return
    cv2_errors.derive_from(cv2.error)
    cv2.dnn.readNetFromCaffe = _imported_when_called("readNetFromCaffe")
    cv2.dnn.readNet = _reading_caffe_too(cv2.dnn.readNet)
    cv2.dnn_registerLayer = _both(cv2.dnn_registerLayer, _imported_when_called("registerLayer"))
    cv2.dnn_unregisterLayer = _both(
        cv2.dnn_unregisterLayer, _imported_when_called("unregisterLayer")
    )
    for name, value in vars(constants).items():
        if name.startswith("DNN_") and not hasattr(cv2.dnn, name):
            setattr(cv2.dnn, name, value)


def _imported_when_called(name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return getattr(dnn, name)(*arguments, **keywords)

    call.__name__ = name
    call.__doc__ = f"See pycaffe_lite.dnn.{name}."
    return call


def _both(theirs: Callable[..., None], ours: Callable[..., None]) -> Callable[..., None]:
    def call(type: str, *arguments: Any, **keywords: Any) -> None:
        theirs(type, *arguments, **keywords)
        ours(type, *arguments, *keywords.values())

    return call


def _names_caffe(argument: object) -> bool:
    """As OpenCV 4 tells: by the framework's name, or by a file's suffix."""
    text = os.fsdecode(argument).lower() if isinstance(argument, (str, os.PathLike)) else ""
    return text == "caffe" or text.endswith(CAFFE_SUFFIXES)


def _reading_caffe_too(theirs: Callable[..., Any]) -> Callable[..., Any]:
    def readNet(*arguments: Any, **keywords: Any) -> Any:
        if not any(map(_names_caffe, [*arguments, *keywords.values()])):
            return theirs(*arguments, **keywords)
        keywords.pop("engine", None)  # OpenCV 5's choice among its own, also the fourth argument
        return dnn.readNet(*arguments[:3], **keywords)

    readNet.__doc__ = theirs.__doc__
    return readNet
