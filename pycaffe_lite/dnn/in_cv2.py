"""Puts the Caffe calls back into OpenCV 5. It imports the engine only once a model is read."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

from pycaffe_lite import dnn
from pycaffe_lite.dnn import constants, cv2_classes, cv2_errors

CAFFE_SUFFIXES = ".caffemodel", ".prototxt"


def install_in_cv2(replace: bool = False) -> None:
    """Make cv2.dnn read Caffe models again: its readers, model classes and custom layers.

    Other formats still go to OpenCV. An OpenCV that reads Caffe models itself is left as it is,
    unless `replace` is true.
    """
    repair(importlib.import_module("cv2"), replace)


def repair(cv2: Any, replace: bool = False) -> None:
    if not hasattr(cv2, "dnn"):
        return
    reader = getattr(cv2.dnn, "readNetFromCaffe", None)
    if reader and (reader.__module__ == __name__ or not replace):
        return
    cv2_errors.derive_from(cv2.error)
    cv2_classes.replace(cv2, _is_for_caffe)
    cv2.dnn.readNetFromCaffe = _imported_when_called("readNetFromCaffe")
    cv2.dnn.shrinkCaffeModel = _imported_when_called("shrinkCaffeModel")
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


def _is_for_caffe(arguments: list[object]) -> bool:
    return any(_names_caffe(each) or cv2_classes.is_our_net(each) for each in arguments)


def _reading_caffe_too(theirs: Callable[..., Any]) -> Callable[..., Any]:
    def readNet(*arguments: Any, **keywords: Any) -> Any:
        if not _is_for_caffe([*arguments, *keywords.values()]):
            return theirs(*arguments, **keywords)
        keywords.pop("engine", None)  # OpenCV 5's choice among its own, also the fourth argument
        return dnn.readNet(*arguments[:3], **keywords)

    readNet.__doc__ = theirs.__doc__
    return readNet
