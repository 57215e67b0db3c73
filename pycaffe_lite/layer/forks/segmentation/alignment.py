"""Finds the offset at which a crop lines up with its second bottom, from the layers' windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.registry import builtin_class
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

SHRINKING = "Convolution", "Pooling", "Im2col"
GROWING = "Deconvolution", "Unpooling"
CROPS = "Crop", "AutoCrop"
KEEPING = """AbsVal BatchNorm Bias BN BNLL Clip Concat Dropout Eltwise ELU Exp Log LRN MVN Normalize
    Power PReLU ReLU ReLU6 Scale Sigmoid Slice Softmax Split Swish TanH Threshold""".split()


class Place(NamedTuple):
    """A blob's position p is `scale * p + shift` in `origin`, on each of the two axes."""

    origin: object
    scale: Array
    shift: Array


def _setting(param: Any, name: str, default: int) -> Array:
    prefix = name.removesuffix("_size")
    if name != "dilation" and param.HasField(f"{prefix}_h"):
        return np.array([getattr(param, f"{prefix}_{side}") for side in "hw"])
    given = np.ravel(getattr(param, name, default))
    return np.resize(given if given.size else default, 2)


def _after(message: LayerParameter, place: Place) -> Place | None:
    """None for a layer that does not keep positions."""
    origin, scale, shift = place
    if message.type in CROPS:
        offset = np.resize(message.crop_param.offset[-2:] or [0], 2)
        return Place(origin, scale, shift + scale * offset)
    if message.type not in SHRINKING + GROWING:
        return place if message.type in KEEPING else None
    blocks = {"Pooling": message.pooling_param, "Unpooling": message.unpooling_param}
    param = blocks.get(message.type, message.convolution_param)
    stride = np.maximum(_setting(param, "stride", 1), 1)
    extent = (_setting(param, "kernel_size", 1) - 1) * _setting(param, "dilation", 1)
    centre = extent / 2 - _setting(param, "pad", 0)
    if message.type in SHRINKING:
        return Place(origin, scale * stride, shift + scale * centre)
    return Place(origin, scale / stride, shift - scale * centre / stride)


def _offset(cropped: Place, model: Place) -> list[int]:
    require(
        cropped.origin is model.origin, "no path of windows leads from one blob to both bottoms"
    )
    require(np.allclose(cropped.scale, model.scale), "its bottoms are not at the same scale")
    offset = (model.shift - cropped.shift) / cropped.scale
    is_usable = np.allclose(offset, offset.round()) and offset.round().min() >= 0
    require(is_usable, f"its offset would be {offset.tolist()}, and must be whole and not negative")
    return list(map(int, offset.round()))


def _needs_offset(message: LayerParameter) -> bool:
    is_automatic = message.type == "AutoCrop" or (message.type, message.fork) == ("Crop", "hed")
    is_ours = builtin_class(message.type) is not None and len(message.bottom) == 2
    return is_automatic and is_ours and not message.crop_param.offset


def align_crops(messages: Sequence[LayerParameter]) -> None:
    """Follows first bottoms, as HED does."""
    places: dict[str, Place] = {}
    for message in messages if any(map(_needs_offset, messages)) else ():
        given = [places[name] for name in message.bottom if name in places]
        if _needs_offset(message) and len(given) == 2:
            with located(layer=message.name):
                message.crop_param.offset.extend(_offset(*given))
        place = _after(message, given[0]) if given else None
        places |= dict.fromkeys(message.top, place or Place(object(), np.ones(2), np.zeros(2)))
