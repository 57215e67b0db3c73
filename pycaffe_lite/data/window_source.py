"""R-CNN's training windows: random foreground and background boxes, warped to a square."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import lists, pictures, resize_opencv
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import InvalidInputError, require
from pycaffe_lite.proto.caffe_pb2 import WindowDataParameter


class Window(NamedTuple):
    line: lists.Line
    path: str
    channels: int
    label: float
    overlap: float
    corners: Sequence[float]  # x1, y1, x2, y2, inclusive


def _read_windows(source: str) -> Iterator[Window]:
    """Each image has `# index`, its path, channels, height, width, a count, and the windows."""
    lines = iter(lists.read_lines(source))

    def numbers(count: int, line: lists.Line) -> tuple[list[float], lists.Line]:
        found: list[str] = []
        while len(found) < count and (following := next(lines, None)):
            line, found = following, found + following.text.split()
        with line.blamed():
            try:
                values = list(map(float, found))
            except ValueError:
                values = []
            require(len(values) == count and np.isfinite(values).all(), f"expected {count} numbers")
        return values, line

    for heading in lines:
        with heading.blamed():
            path = next(lines, None)
            if path is None or not heading.text.startswith("#"):
                raise InvalidInputError("expected `# index`, and then a picture's path")
        (channels, _, _, count), line = numbers(4, path)
        for _ in range(int(count)):
            (label, overlap, *corners), line = numbers(6, line)
            yield Window(line, path.text, int(channels), label, overlap, corners)


def _rounded(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)), int)


class WindowSource:
    def __init__(self, param: WindowDataParameter, transform: Transform) -> None:
        require(transform.crop > 2 * param.context_pad, "crop_size must be over twice context_pad")
        require(param.crop_mode in ("warp", "square"), "crop_mode is warp or square")
        require(0 <= param.fg_fraction <= 1, "fg_fraction must be from 0 to 1")
        self._param, self._transform = param, transform
        self._prefix = os.getcwd(), lists.prefix_of(param.root_folder)
        windows = list(_read_windows(param.source))
        self._foreground = [w for w in windows if np.float32(w.overlap) >= param.fg_threshold]
        background = min(param.fg_threshold, param.bg_threshold)
        self._background = [
            w._replace(label=0) for w in windows if np.float32(w.overlap) < background
        ]
        cached = functools.lru_cache(None if param.cache_images else 1)
        self._read = cached(pictures.read_as_opencv)

    def batch(self, key: int, numbers: Sequence[int]) -> list[Array]:
        foreground = int(np.float32(len(numbers)) * np.float32(self._param.fg_fraction))
        images, labels = [], []
        checked_shape((len(numbers), 3, self._transform.crop, self._transform.crop))
        for row, number in enumerate(numbers):
            is_foreground, bits = row >= len(numbers) - foreground, rng.bits_at(key, number)
            pool = self._foreground if is_foreground else self._background
            require(
                pool,
                f"{self._param.source} has no {'fore' if is_foreground else 'back'}ground window",
            )
            window = pool[(bits >> 1) % len(pool)]
            with window.line.blamed():
                require(window.label > 0 or not is_foreground, "a foreground label must be over 0")
                images.append(self._warp(window, self._transform.mirror and bool(bits & 1)))
                require(
                    images[-1].shape == images[0].shape, "the pictures differ in their channels"
                )
            labels.append(window.label)
        return [np.array(images), np.array(labels)]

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
