"""resize_param: brings a picture to a size, and its boxes with it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data.augment.colour import as_bytes
from pycaffe_lite.data.geometry import seen_from
from pycaffe_lite.data.images.resize_opencv import resize_by
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto.caffe_pb2 import ResizeParameter

PADS = {
    ResizeParameter.MIRRORED: "reflect",
    ResizeParameter.REPEAT_NEAREST: "edge",
}


def check(param: ResizeParameter) -> None:
    sides = param.height, param.width
    require(0 < min(sides) <= max(sides) < 2**15, "resize_param needs a height and a width")


def _unrounded_size(size: Sequence[int], param: ResizeParameter) -> Array:
    """The picture's own part of the result. Both are (height, width)."""
    wanted = np.array([param.height, param.width], float)
    if param.resize_mode == param.WARP:
        return wanted
    zooms = wanted / size
    deciding = zooms.argmax() if param.resize_mode == param.FIT_SMALL_SIZE else zooms.argmin()
    return np.asarray(np.multiply(size, wanted[deciding]) / size[deciding])


def content_window(size: Sequence[int], param: ResizeParameter) -> Array:
    """Where the picture lies in the result, as a box of fractions."""
    if param.resize_mode != param.FIT_LARGE_SIZE_AND_PAD:
        return np.array([0.0, 0, 1, 1])
    margins = (1 - _unrounded_size(size, param) / [param.height, param.width])[::-1] / 2
    return np.hstack([margins, 1 - margins])


def _has_units(param: ResizeParameter) -> bool:
    is_scaled = param.height_scale and param.width_scale
    return bool(is_scaled) and param.resize_mode == param.FIT_SMALL_SIZE


def in_own_units(boxes: Array, size: Sequence[int], param: ResizeParameter, shown: Array) -> Array:
    """Fractions of the window `shown` become multiples of height_scale and width_scale, if any."""
    if not _has_units(param):
        return boxes
    pixels = _unrounded_size(size, param)[::-1] * (shown[2:] - shown[:2])
    return np.asarray(boxes * np.tile(pixels / [param.width_scale, param.height_scale], 2))


def in_pixels(boxes: Array, size: Sequence[int], param: ResizeParameter) -> Array:
    """Takes boxes on the result back to the picture."""
    if _has_units(param):
        return np.asarray(boxes * np.array([param.width_scale, param.height_scale] * 2, np.float32))
    if param.resize_mode == param.FIT_LARGE_SIZE_AND_PAD:
        check(param)
        boxes = seen_from(content_window(size, param), boxes)
    return np.asarray(boxes.clip(0, 1) * np.array([size[1], size[0]] * 2, np.float32))


def resized(picture: Array, param: ResizeParameter, random: Generator) -> Array:
    methods = param.interp_mode or [param.LINEAR]
    method = param.Interp_mode.Name(methods[int(random.integers(len(methods)))])
    height, width = _unrounded_size(picture.shape[:2], param).astype(int).clip(1).tolist()
    picture = resize_by(method, picture, height, width)
    if param.resize_mode != param.FIT_LARGE_SIZE_AND_PAD:
        return picture
    room = param.height - height, param.width - width
    top, left = room[0] // 2, room[1] // 2
    if mode := PADS.get(param.pad_mode):
        return np.pad(picture, [(top, room[0] - top), (left, room[1] - left), (0, 0)], mode)  # type: ignore[call-overload, no-any-return]
    fill = param.pad_value or [0]
    require(len(fill) in (1, picture.shape[2]), "give one pad_value, or one for each channel")
    canvas = np.full((param.height, param.width, picture.shape[2]), as_bytes(np.array(fill)))
    canvas[top : top + height, left : left + width] = picture
    return canvas
