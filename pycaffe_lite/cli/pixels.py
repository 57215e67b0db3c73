"""How `run` turns files into a net's inputs, and its outputs into pictures."""

from __future__ import annotations

import io
from argparse import Namespace
from pathlib import Path

import numpy as np

from pycaffe_lite.cli.array_files import read_npy
from pycaffe_lite.data import feeding
from pycaffe_lite.data.images import pictures, resize_opencv
from pycaffe_lite.errors import require
from pycaffe_lite.files import replacing, using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto.reading import read_blob

PICTURE_SUFFIXES = ".bmp .gif .jp2 .jpeg .jpg .pgm .png .pnm .ppm .tif .tiff .webp".split()


def _is_array(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))


def read_mean(text: str) -> Array:
    try:
        mean = np.array(text.split(","), float)
    except ValueError:
        mean = read_npy(text) if _is_array(text) else read_blob(text).values()
    return mean if mean.ndim == 1 else mean.reshape(-1, *np.atleast_2d(mean).shape[-2:])


class Pixels:
    """input = (pixel - mean) * scale, with pixels from 0 to 255."""

    def __init__(self, options: Namespace) -> None:
        self.mean = read_mean("0" if options.mean is None else options.mean)
        self.scale = 1.0 if options.scale is None else options.scale
        require(self.scale and np.isfinite(self.scale), "--scale must be finite, and not 0")
        self.stored_flags = ""
        """The flags that stand for what was taken from the caffemodel."""
        self._size = options.size
        self._order = 1 if options.channel_order == "bgr" else -1

    def mean_for(self, shape: Shape) -> Array:
        """A mean image of another size counts by its channels' averages."""
        mean = self.mean
        if mean.shape == shape[1:] or mean.size == 1:
            return mean if mean.size > 1 else mean.reshape(())
        require(shape[1:2] == mean.shape[:1], f"a mean of shape {mean.shape} does not suit {shape}")
        return np.asarray(mean.reshape(len(mean), -1).mean(axis=1)).reshape(
            -1, *[1] * (len(shape) - 2)
        )

    def read(self, path: str, declared: Shape) -> Array:
        with using(path):
            values = (
                self._array(path, declared) if _is_array(path) else self._picture(path, declared)
            )
            return np.asarray((values - self.mean_for(values.shape)) * self.scale)

    def _array(self, path: str, declared: Shape) -> Array:
        values = read_npy(path)
        values = values[None] if values.ndim == len(declared) - 1 else values
        hint = feeding.layout_hint(values.shape, declared)
        require(not hint, f"the array has the shape {values.shape}{hint}")
        require(
            not (self.stored_flags and values.dtype.kind == "f"),
            f"an array of floats may be preprocessed already: give {self.stored_flags} as in "
            "training, or --mean 0 --scale 1 to feed it as it is",
        )
        return values

    def _picture(self, path: str, declared: Shape) -> Array:
        require(
            len(declared) == 4 and declared[1] in (1, 3), f"an input of {declared} takes no picture"
        )
        picture = pictures.read_as_opencv(path, color=declared[1] == 3)
        height, width = declared[2:] if self._size is None else self._size or picture.shape[:2]
        return resize_opencv.resize(picture, height, width).transpose(2, 0, 1)[None, :: self._order]

    def write(self, path: Path, values: Array) -> None:
        """One or three channels are pixels. Of more, the best one's number is drawn as a grey."""
        from PIL import Image

        with replacing(path) as partial:
            require(
                values.ndim == 3 and values.size,
                f"an output of {values.shape} is no picture: write a .npy",
            )
            if len(values) in (1, 3):
                has_mean = len(self.mean) in (1, len(values))
                values = values / self.scale + (
                    self.mean_for((1, *values.shape)) if has_mean else 0
                )
            else:
                values = values.argmax(axis=0)[None] * (255 / (len(values) - 1))
            pixels = np.nan_to_num(values).round().clip(0, 255).astype(np.uint8)[:: -self._order]
            picture = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
            picture.save(
                content := io.BytesIO(), Image.registered_extensions()[path.suffix.lower()]
            )
            partial.write_bytes(content.getvalue())
