"""transform_param: crop, subtract the mean, mirror and scale."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.memory import Array, DType
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import rows
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.proto.caffe_pb2 import TransformationParameter
from pycaffe_lite.proto.reading import read_blob

EVERY = slice(None)
Sample = TypeVar("Sample")


class Transform:
    """A sample's crop and mirror depend only on the key and on its number, not on who loads it."""

    def __init__(self, param: TransformationParameter, is_training: bool, dtype: DType) -> None:
        require(
            not (param.mean_file and param.mean_value), "give mean_file or mean_value, not both"
        )
        require(
            not (param.force_color and param.force_gray), "give force_color or force_gray, not both"
        )
        self.crop, self.mirror, self.scale = param.crop_size, param.mirror, param.scale
        self.color = True if param.force_color else False if param.force_gray else None
        self.is_training, self.dtype = is_training, dtype
        self.mean_values = np.array(param.mean_value, dtype)[:, None, None]
        self.mean_image: Array | None = None
        if param.mean_file:
            mean = read_blob(param.mean_file).values()
            with located(param.mean_file):
                require(
                    mean.ndim >= 2 and mean.size, f"a mean image cannot have the shape {mean.shape}"
                )
            self.mean_image = mean.reshape(-1, *mean.shape[-2:]).astype(dtype)

    def check_channels(self, channels: int) -> None:
        given = len(self.mean_values)
        require(
            given in (0, 1, channels), f"{given} mean values are given for {channels} channel(s)"
        )

    def _window(self, image: Array, bits: int) -> tuple[slice, slice, slice]:
        """The part of the image, and of the mean image, that goes into the batch."""
        if self.mean_image is not None and image.shape != self.mean_image.shape:
            raise InvalidInputError(
                f"the image is {image.shape}, and the mean {self.mean_image.shape}"
            )
        _, height, width = image.shape
        y = x = 0
        if self.crop:
            down, right = height - self.crop, width - self.crop
            if min(down, right) < 0:
                raise InvalidInputError(
                    f"the image {image.shape} is smaller than crop_size {self.crop}"
                )
            y, x = down // 2, right // 2
            if self.is_training:
                y, x = divmod((bits >> 1) % ((down + 1) * (right + 1)), right + 1)
            height = width = self.crop
        if self.mirror and bits & 1:
            return EVERY, slice(y, y + height), slice(x + width - 1, x - 1 if x else None, -1)
        return EVERY, slice(y, y + height), slice(x, x + width)

    def batch(
        self,
        samples: Iterable[tuple[int, Sample]],
        count: int,
        key: int,
        decode: Callable[[Sample], tuple[Array, float]],
        origin: Callable[[Sample], str],
    ) -> list[Array]:
        """The data and the labels of numbered samples. `decode` may run on several threads."""
        data, labels = np.empty(0), np.empty(count, self.dtype)
        is_random = self.mirror or (self.crop and self.is_training)
        has_window = self.mirror or self.crop or self.mean_image is not None

        def fill_row(row: int, numbered: tuple[int, Sample]) -> None:
            nonlocal data
            number, sample = numbered
            image, labels[row] = decode(sample)
            try:
                if has_window:
                    window = self._window(image, rng.bits_at(key, number) if is_random else 0)
                    image = image[window]
                if not row:
                    self.check_channels(len(image))
                    data = np.empty(checked_shape((count, *image.shape)), self.dtype)
                elif image.shape != data.shape[1:]:
                    raise InvalidInputError(
                        f"the image is {image.shape}, and its batch has {data.shape[1:]}: "
                        "resize or crop them"
                    )
            except CaffeError as error:
                error.file = origin(sample)
                raise
            data[row] = image
            if self.mean_image is not None:
                data[row] -= self.mean_image[window]

        rows.fill(samples, count, fill_row)
        if self.mean_values.size:
            data -= self.mean_values
        if self.scale != 1:
            data *= self.scale
        return [data, labels]
