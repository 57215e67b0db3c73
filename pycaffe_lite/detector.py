"""Detector: classifies windows of pictures, as R-CNN does."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite import io
from pycaffe_lite.classifier import PictureNet
from pycaffe_lite.errors import require
from pycaffe_lite.files import FilePath
from pycaffe_lite.ir.memory import Array

__all__ = ["Detector"]


class Detector(PictureNet):
    """With `context_pad`, that many pixels of the net's input show a window's surroundings."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """Set `context_pad`, and take the crop's size and mean colour from the net's input."""
        name = self.inputs[0]
        _, channels, height, width = self.blobs[name].shape
        require(0 <= 2 * (context_pad or 0) < min(height, width), "context_pad leaves no window")
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # What preprocessing turns into zeros.
        self.crop_mean = self.transformer.deprocess(name, np.zeros((channels, height, width), "f4"))

    def crop(self, im: Array, window: ArrayLike) -> Array:
        """Cut out (top, left, bottom, right). Context beyond the picture is the mean colour."""
        start, stop = np.reshape(window, (2, 2)).astype(int)
        if not self.context_pad:
            return im[start[0] : stop[0], start[1] : stop[1]]
        size, half = self.crop_dims[:2], (stop - start + 1) / 2
        reach = half * size / (size - 2 * self.context_pad)
        start, stop = np.round(start + half - reach), np.round(start + half + reach)
        zoom = size / (stop - start + 1)
        first, last = (np.clip(corner, 0, im.shape[:2]).astype(int) for corner in (start, stop))
        require((last > first).all(), f"the window {window!r} is outside the picture")
        top, left = margin = np.round((first - start) * zoom).astype(int)
        height, width = np.minimum(np.round((last - first + 1) * zoom).astype(int), size - margin)
        result = np.array(np.broadcast_to(self.crop_mean, self.crop_dims), np.float32)
        seen = im[first[0] : last[0], first[1] : last[1]]
        result[top : top + height, left : left + width] = io.resize_image(seen, (height, width))
        return result

    def detect_windows(
        self, images_windows: Iterable[tuple[FilePath, Iterable[ArrayLike]]]
    ) -> list[dict[str, Any]]:
        """For each window of each (file, windows): its `filename`, `window` and `prediction`."""
        detections: list[dict[str, Any]] = []
        for filename, given in images_windows:
            source = Path(filename) if isinstance(filename, str) else filename  # never an address
            image, windows = io.load_image(source, self.crop_dims[2] != 1), list(given)
            if not windows:
                continue
            predictions = self._predict(self.crop(image, window) for window in windows)
            for window, prediction in zip(windows, predictions, strict=True):
                detections.append(
                    {"window": window, "prediction": prediction, "filename": filename}
                )
        return detections

    def detect_selective_search(self, image_fnames: Iterable[str]) -> list[dict[str, Any]]:
        """As in pycaffe, the windows come from the package selective_search_ijcv_with_python."""
        search = importlib.import_module("selective_search_ijcv_with_python")
        paths = list(map(os.path.abspath, image_fnames))
        windows = search.get_windows(paths, cmd="selective_search_rcnn")
        return self.detect_windows(zip(paths, windows, strict=True))
