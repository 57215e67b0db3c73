"""transform_param: resize, add noise, crop, subtract the mean, mirror and scale."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from pycaffe_lite.backend import rng
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.data import rows
from pycaffe_lite.data.augment import fitting, noise
from pycaffe_lite.data.prefetch import Numbers
from pycaffe_lite.errors import CaffeError, InvalidInputError, located, require
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.caffe_pb2 import ResizeParameter, TransformationParameter
from pycaffe_lite.proto.fields import all_values
from pycaffe_lite.proto.reading import read_blob

EVERY = slice(None)
Sample = TypeVar("Sample")
Window = tuple[slice, slice, slice]
CAFFES_FIELDS = "scale mirror crop_size mean_file mean_value force_color force_gray"
CROP_FIELDS = "crop_h crop_w crop_height crop_width"
PICTURE_FIELDS = "resize_param further_resize_param noise_param"


class Transform:
    """A sample's crop and mirror depend only on the key and on its number, not on who loads it."""

    def __init__(self, param: TransformationParameter, is_training: bool, dtype: DType) -> None:
        require(
            not (param.mean_file and param.mean_value), "give mean_file or mean_value, not both"
        )
        require(
            not (param.force_color and param.force_gray), "give force_color or force_gray, not both"
        )
        self.param = param
        self.crop, self.mirror, self.scale = param.crop_size, param.mirror, param.scale
        sides = param.crop_h or param.crop_height, param.crop_w or param.crop_width
        self.crop_shape = (self.crop, self.crop) if self.crop else sides
        require(all(sides) or not any(sides), "give both the crop's height and its width")
        self.resizes: list[ResizeParameter] = []
        if param.HasField("resize_param"):
            self.resizes = all_values(param, "resize_param")
        for resize in self.resizes:
            fitting.check(resize)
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

    def warn_of_unused(self, used: str) -> None:
        """`used` names the fields beyond Caffe's and the crop's that the layer reads."""
        known = f"{CAFFES_FIELDS} {CROP_FIELDS} {used}".split()
        for name in (field.name for field, _ in self.param.ListFields() if field.name not in known):
            logger.warning("transform_param's %s has no effect in this type of layer", name)

    def resize_for(self, key: int, numbers: Iterable[int]) -> ResizeParameter | None:
        """Of several, one is drawn for each batch."""
        if len(self.resizes) < 2:
            return next(iter(self.resizes), None)
        chances = np.array([resize.prob for resize in self.resizes])
        require(chances.min() >= 0 and 0 < chances.sum() < np.inf, "each prob must be a chance")
        random = np.random.default_rng([key, next(iter(numbers)), len(chances)])
        return self.resizes[random.choice(len(chances), p=chances / chances.sum())]

    def retouched(self, picture: Array, resize: ResizeParameter | None, random: Generator) -> Array:
        """Height x width x channels, resized and with its noise."""
        has_noise = self.param.HasField("noise_param")
        is_usable = picture.dtype == np.uint8 or not (resize or has_noise)
        require(is_usable, "resize_param and noise_param need pictures of bytes")
        picture = fitting.resized(picture, resize, random) if resize else picture
        return noise.noisy(picture, self.param.noise_param, random) if has_noise else picture

    def normalized(self, image: Array, window: Window = (EVERY, EVERY, EVERY)) -> Array:
        """A new array of the window's values, less the mean, and scaled."""
        self.check_channels(len(image))
        self._check_mean(image)
        values = np.array(image[window], self.dtype, order="C")
        if self.mean_image is not None:
            values -= self.mean_image[window]
        if self.mean_values.size:
            values -= self.mean_values
        if self.scale != 1:
            values *= self.scale
        return values

    def _check_mean(self, image: Array) -> None:
        if self.mean_image is not None and image.shape != self.mean_image.shape:
            raise InvalidInputError(
                f"the image is {image.shape}, and the mean {self.mean_image.shape}"
            )

    def window(self, image: Array, bits: int) -> Window:
        """The part of the image, and of the mean image, that goes into the batch."""
        self._check_mean(image)
        return window_in(image.shape, self.crop_shape, self.is_training, self.mirror, bits)

    def batch(
        self,
        samples: Iterable[tuple[int, Sample]],
        numbers: Numbers,
        key: int,
        decode: Callable[[Sample], tuple[Array, float | Array]],
        origin: Callable[[Sample], str],
    ) -> list[Array]:
        """The data and the labels of numbered samples. `decode` may run on several threads."""
        count = len(numbers)
        data = labels = np.empty(0)
        crops = all(self.crop_shape)
        is_random = self.mirror or (crops and self.is_training)
        has_window = self.mirror or crops or self.mean_image is not None
        resize = self.resize_for(key, numbers)
        is_retouched = resize or self.param.HasField("noise_param")

        def fill_row(row: int, numbered: tuple[int, Sample]) -> None:
            nonlocal data, labels
            number, sample = numbered
            image, label = decode(sample)
            try:
                if is_retouched:
                    random = np.random.default_rng([key, number])
                    image = self.retouched(image.transpose(1, 2, 0), resize, random)
                    image = image.transpose(2, 0, 1)
                if has_window:
                    window = self.window(image, rng.bits_at(key, number) if is_random else 0)
                    image = image[window]
                if not row:
                    self.check_channels(len(image))
                    data = np.empty(checked_shape((count, *image.shape)), self.dtype)
                    labels = np.empty((count, *np.shape(label)), self.dtype)
                elif image.shape != data.shape[1:]:
                    raise InvalidInputError(
                        f"the image is {image.shape}, and its batch has {data.shape[1:]}: "
                        "resize or crop them"
                    )
            except CaffeError as error:
                error.file = origin(sample)
                raise
            data[row] = image
            labels[row] = label
            if self.mean_image is not None:
                data[row] -= self.mean_image[window]

        rows.fill(samples, count, fill_row)
        if self.mean_values.size:
            data -= self.mean_values
        if self.scale != 1:
            data *= self.scale
        return [data, labels]


def window_in(shape: Shape, crop: Shape, is_random: bool, may_mirror: bool, bits: int) -> Window:
    """Of channels x height x width. A crop of (0, 0) takes all."""
    _, height, width = shape
    y = x = 0
    if all(crop):
        down, right = height - crop[0], width - crop[1]
        if min(down, right) < 0:
            raise InvalidInputError(f"the image {shape} is smaller than crop_size {crop}")
        y, x = down // 2, right // 2
        if is_random:
            y, x = divmod((bits >> 1) % ((down + 1) * (right + 1)), right + 1)
        height, width = crop
    if may_mirror and bits & 1:
        return EVERY, slice(y, y + height), slice(x + width - 1, x - 1 if x else None, -1)
    return EVERY, slice(y, y + height), slice(x, x + width)
