"""Classifier: a net that scales, crops and classifies pictures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite import io
from pycaffe_lite.errors import located, require
from pycaffe_lite.files import FilePath
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN

__all__ = ["Classifier"]


class PictureNet(Net):
    """A net in the TEST phase, with a Transformer for its first input."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        with located(model_file):
            takes_pictures = self.inputs and self.blobs[self.inputs[0]].num_axes == 4
            require(takes_pictures, "the net needs an input of (N, C, H, W): use its deploy file")
        name = self.inputs[0]
        self.transformer = transformer = io.Transformer({name: self.blobs[name].shape})
        transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            transformer.set_mean(name, mean)
        if input_scale is not None:
            transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            transformer.set_channel_swap(name, channel_swap)

    def _predict(self, pictures: Iterable[Array]) -> Array:
        name = self.inputs[0]
        batch = np.array([self.transformer.preprocess(name, picture) for picture in pictures])
        return self.forward_all(None, **{name: batch})[self.outputs[0]]


class Classifier(PictureNet):
    """Pictures are resized to `image_dims`, and cropped to the net's input size."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | int | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        # Scripts also put the phase here, as they would for a Net.
        is_phase = isinstance(image_dims, int) and image_dims in (TRAIN, TEST)
        is_absent = image_dims is None or is_phase or not np.size(image_dims)
        self.image_dims: Any = self.crop_dims if is_absent else image_dims

    def predict(self, inputs: Iterable[ArrayLike], oversample: bool = True) -> Array:
        """A row for each picture: the mean over ten crops, or without `oversample` the centre's."""
        require(np.ndim(self.image_dims), f"image_dims is (height, width), not {self.image_dims!r}")
        crops = io.oversample((io.resize_image(x, self.image_dims) for x in inputs), self.crop_dims)
        if not oversample:
            return self._predict(crops[4::10])
        return np.asarray(self._predict(crops).reshape(len(crops) // 10, 10, -1).mean(axis=1))
