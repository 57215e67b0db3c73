"""Replaces cv2.dnn's classes by ones that serve our nets and OpenCV's alike."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from pycaffe_lite import dnn

SPECIAL_MODELS = "ClassificationModel", "DetectionModel", "KeypointsModel", "SegmentationModel"
CaffeTest = Callable[[list[object]], bool]
"""Whether a call's arguments are of a Caffe model."""


def is_our_net(given: object) -> bool:
    return "pycaffe_lite.dnn.net" in sys.modules and isinstance(given, dnn.Net)


class _Replacement(type):
    """What passed for the original class passes for this one. A user's subclass is ordinary."""

    def __instancecheck__(cls, instance: object) -> bool:
        admits = vars(cls).get("_admits")
        return super().__instancecheck__(instance) or bool(admits and admits(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        original = vars(cls).get("_original", ())
        return super().__subclasscheck__(subclass) or issubclass(subclass, original)


def _members(original: type, admits: Callable[[object], bool]) -> dict[str, Any]:
    return {
        "__module__": original.__module__,
        "__doc__": original.__doc__,
        "_original": original,
        "_admits": admits,
    }


def _net_class(original: Any) -> type:
    def new(cls: type, *arguments: object, **keywords: object) -> Any:
        return original() if cls is replacement else original.__new__(cls)

    members = _members(original, lambda net: isinstance(net, original) or is_our_net(net))
    replacement = _Replacement("Net", (original,), members | {"__new__": new})
    return replacement


def _forwarding(name: str, docstring: str | None) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = getattr(self._cv2_model, name)(*arguments, **keywords)
        return self if result is self._cv2_model else result

    method.__name__ = name
    method.__doc__ = docstring
    return method


def _model_class(original: type, bases: tuple[type, ...], is_caffe: CaffeTest) -> type:
    """It holds a model, since a subclass shows which kind it needs only once it exists."""

    def initialize(self: Any, *arguments: Any, **keywords: Any) -> None:
        is_ours = is_caffe([*arguments, *keywords.values()])
        cls = getattr(dnn, original.__name__) if is_ours else original
        self._cv2_model = cls(*arguments, **keywords)

    members = _members(original, lambda model: isinstance(model, original))
    members["__init__"] = initialize
    for name, method in vars(original).items():
        if not name.startswith("_"):
            members[name] = _forwarding(name, method.__doc__)
    return _Replacement(original.__name__, bases, members)


def replace(cv2: Any, is_caffe: CaffeTest) -> None:
    classes = {}
    if hasattr(cv2, "dnn_Net"):
        classes["Net"] = _net_class(cv2.dnn_Net)
    if hasattr(cv2, "dnn_Model"):
        base = classes["Model"] = _model_class(cv2.dnn_Model, (), is_caffe)
        for name in SPECIAL_MODELS:
            if original := getattr(cv2, f"dnn_{name}", None):
                classes[name] = _model_class(original, (base,), is_caffe)
    for name, cls in classes.items():
        setattr(cv2.dnn, name, cls)
        setattr(cv2, f"dnn_{name}", cls)
