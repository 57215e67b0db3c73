"""R-CNN's training windows: random foreground and background boxes, warped to a square."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import lists, rows
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.data.sources.base import Source
from pycaffe_lite.data.sources.window_file import Window, WindowFile
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto.caffe_pb2 import WindowDataParameter


def _rounded(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)), int)


def _read_encoded(path: str) -> bytes:
    with using(path) as source:
        return pictures.read_encoded(source)


def _decode(read: Callable[[str], bytes], path: str, color: bool) -> Array:
    with located(path):
        return pictures.decode_as_opencv(read(path), color, path)


class WindowSource(Source):
    def __init__(self, param: WindowDataParameter, transform: Transform) -> None:
        require(transform.crop > 2 * param.context_pad, "crop_size must be over twice context_pad")
        require(param.crop_mode in ("warp", "square"), "crop_mode is warp or square")
        require(0 <= param.fg_fraction <= 1, "fg_fraction must be from 0 to 1")
        transform.warn_of_unused("")
        self._param, self._transform = param, transform
        self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)
        self._windows = WindowFile(param.source)
        overlaps = self._windows.overlaps()
        self._foreground = np.flatnonzero(overlaps >= param.fg_threshold)
        self._background = np.flatnonzero(overlaps < min(param.fg_threshold, param.bg_threshold))
        cached = functools.lru_cache(None if param.cache_images else 0)
        self._read = functools.lru_cache(1)(functools.partial(_decode, cached(_read_encoded)))

    def _window(self, key: int, number: int, is_foreground: bool) -> tuple[Window, bool]:
        """A window, and whether to mirror it."""
        pool = self._foreground if is_foreground else self._background
        kind = "foreground" if is_foreground else "background"
        require(len(pool), f"{self._param.source} has no {kind} window")
        bits = rng.bits_at(key, number)
        window = self._windows[pool[(bits >> 1) % len(pool)]]
        with window.line.blamed():
            require(window.label > 0 or not is_foreground, "a foreground label must be over 0")
        mirror = self._transform.mirror and bool(bits & 1)
        return window if is_foreground else window._replace(label=0), mirror

    def batch(self, key: int, numbers: Numbers) -> list[Array]:
        count, side = len(numbers), self._transform.crop
        background = count - int(np.float32(count) * np.float32(self._param.fg_fraction))
        checked_shape((count, 3, side, side))
        data, labels = np.empty(0), np.empty(count)

        def fill_row(row: int, number: int) -> None:
            nonlocal data
            window, mirror = self._window(key, number, is_foreground=row >= background)
            with window.line.blamed():
                image = self._warp(window, mirror)
                if not row:
                    data = np.empty((count, *image.shape), image.dtype)
                require(image.shape == data.shape[1:], "the pictures differ in their channels")
            data[row], labels[row] = image, window.label

        rows.fill(numbers, count, fill_row)
        return [data, labels]

    def _warp(self, window: Window, mirror: bool) -> Array:
        """Context that lies outside the picture is 0, which is to say the mean."""
        param, transform, side = self._param, self._transform, self._transform.crop
        picture = self._read(
            os.path.join(self._prefix[0], self._prefix[1] + window.path), window.channels != 1
        )
        first, last = np.trunc(np.reshape(window.corners, (2, 2))[:, ::-1]).astype(int)
        if param.context_pad or param.crop_mode == "square":
            half = (last - first + 1) / 2
            reach = (half.max() if param.crop_mode == "square" else half) * (
                side / (side - 2 * param.context_pad)
            )
            first, last = _rounded(first + half - reach), _rounded(first + half + reach)
        start, stop = np.maximum(first, 0), np.minimum(last + 1, picture.shape[:2])
        require((stop > start).all(), "the window is empty, or outside its picture")
        zoom = side / (last - first + 1)
        (top, left), (_, right) = (
            _rounded((start - first) * zoom),
            _rounded((last + 1 - stop) * zoom),
        )
        top, left = np.minimum([top, right if mirror else left], side - 1)
        height, width = np.clip(_rounded((stop - start) * zoom), 1, [side - top, side - left])
        patch = resize_opencv.resize(picture[start[0] : stop[0], start[1] : stop[1]], height, width)
        patch = patch.transpose(2, 0, 1)[..., :: -1 if mirror else 1].astype(transform.dtype)

        region, mean = np.s_[:, top : top + height, left : left + width], transform.mean_image
        transform.check_channels(len(patch))
        if mean is not None:
            margin = (mean.shape[2] - side) // 2
            fits = len(mean) == len(patch) and 0 <= margin <= mean.shape[1] - side
            require(fits, f"the mean {mean.shape} does not cover a crop of {side}")
            patch -= mean[:, margin:, margin:][region]
        elif transform.mean_values.size:
            patch -= transform.mean_values
        result = np.zeros((len(patch), side, side), transform.dtype)
        result[region] = patch * transform.scale
        return result
