"""transform_param: crop, subtract the mean, mirror and scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.memory import Array, DType
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.proto.caffe_pb2 import TransformationParameter
from pycaffe_lite.proto.reading import read_blob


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

    def _window(self, image: Array, bits: int) -> Array:
        if self.mean_image is not None:
            if image.shape != self.mean_image.shape:
                raise InvalidInputError(
                    f"the image is {image.shape}, and the mean {self.mean_image.shape}"
                )
            image = image - self.mean_image
        if self.crop:
            down, right = image.shape[1] - self.crop, image.shape[2] - self.crop
            if min(down, right) < 0:
                raise InvalidInputError(
                    f"the image {image.shape} is smaller than crop_size {self.crop}"
                )
            y, x = down // 2, right // 2
            if self.is_training:
                y, x = divmod((bits >> 1) % ((down + 1) * (right + 1)), right + 1)
            image = image[:, y : y + self.crop, x : x + self.crop]
        return image[..., ::-1] if self.mirror and bits & 1 else image

    def batch(
        self,
        load: Callable[[int], tuple[Array, float]],
        origin: Callable[[], str],
        key: int,
        numbers: Sequence[int],
    ) -> list[Array]:
        """The data and the labels. `origin` names the sample that `load` last gave."""
        data, labels = np.empty(0), np.empty(len(numbers), self.dtype)
        is_random = self.mirror or (self.crop and self.is_training)
        for row, number in enumerate(numbers):
            image, labels[row] = load(number)
            try:
                window = self._window(image, rng.bits_at(key, number) if is_random else 0)
                if not row:
                    self.check_channels(len(window))
                    data = np.empty(checked_shape((len(numbers), *window.shape)), self.dtype)
                elif window.shape != data.shape[1:]:
                    raise InvalidInputError(
                        f"the image is {window.shape}, and its batch has {data.shape[1:]}: "
                        "resize or crop them"
                    )
            except CaffeError as error:
                error.file = origin()
                raise
            data[row] = window
        if self.mean_values.size:
            data -= self.mean_values
        if self.scale != 1:
            data *= self.scale
        return [data, labels]
