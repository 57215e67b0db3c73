"""distort_param: brightness, contrast, saturation, hue and the channels' order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data import _pictures
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto.caffe_pb2 import DistortionParameter

LEVELS = np.arange(256)
HUES = 180
# How far round the circle, in sixths, each of blue, green and red is from its peak's start.
_SIXTHS = (LEVELS[:, None] * 6 / HUES + [1, 3, 5]) % 6
_LOSSES = (np.minimum(_SIXTHS, 4 - _SIXTHS).clip(0, 1) / 255).astype(np.float32)


def as_bytes(values: Array) -> Array:
    return np.asarray(np.rint(values).clip(0, 255), np.uint8)


def _looked_up(picture: Array, tables: Sequence[Array], out: Array) -> Array:
    _pictures.look_up(picture, as_bytes(np.array(tables)), out)
    return out


def with_levels(picture: Array, levels: Array = LEVELS) -> Array:
    """A new, dense picture."""
    return _looked_up(picture, [levels] * picture.shape[2], np.empty(picture.shape, np.uint8))


def as_hsv(picture: Array) -> Array:
    hsv = with_levels(picture)
    _pictures.to_hsv(hsv.reshape(-1, 3))
    return hsv


def _through_hsv(picture: Array, hues: Array, saturations: Array) -> Array:
    if picture.shape[2] != 3:
        return picture
    hsv = as_hsv(picture)
    _looked_up(hsv, [hues, saturations, LEVELS], hsv)
    _pictures.from_hsv(hsv.reshape(-1, 3), _LOSSES)
    return hsv


def check(param: DistortionParameter) -> None:
    numbers = [value for _, value in param.ListFields()]
    require(
        all(0 <= value < 1e6 for value in numbers), "distort_param's numbers cannot be negative"
    )
    for name in "contrast", "saturation":
        lower, upper = (getattr(param, f"{name}_{end}") for end in ("lower", "upper"))
        require(lower <= upper, f"{name}_lower cannot be over {name}_upper")


def distorted(picture: Array, param: DistortionParameter, random: Generator) -> Array:
    """Each step rounds to bytes."""
    order = ["brightness", "saturation", "hue"]
    order.insert(1 if random.random() < 0.5 else 3, "contrast")
    for name in order:
        if random.random() >= getattr(param, f"{name}_prob"):
            continue
        if name in ("brightness", "hue"):
            levels = LEVELS + random.uniform(-1, 1) * getattr(param, f"{name}_delta")
        else:
            ends = getattr(param, f"{name}_lower"), getattr(param, f"{name}_upper")
            levels = LEVELS * random.uniform(*ends)
        if name == "hue":
            picture = _through_hsv(picture, levels, LEVELS)
        elif name == "saturation":
            picture = _through_hsv(picture, LEVELS, levels)
        else:
            picture = with_levels(picture, levels)
    if random.random() < param.random_order_prob:
        picture = picture[..., random.permutation(picture.shape[2])]
    return picture
