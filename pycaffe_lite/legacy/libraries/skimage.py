"""The names and arguments that scikit-image had in 0.14, and has since removed."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np
import skimage

COLOUR_CHANNELS = 1, 3, 4
FORMATS_OF_BYTES = ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm"


def circle(r: float, c: float, radius: float, shape: Any = None) -> Any:
    return skimage.draw.disk((r, c), radius, shape=shape)


def compare_ssim(
    X: Any, Y: Any, win_size: Any = None, multichannel: bool = False, **options: Any
) -> Any:
    if options.get("data_range") is None and X.dtype.kind == "f":
        options["data_range"] = 2  # floats were taken to lie from -1 to 1
    axis = -1 if multichannel else None
    return skimage.metrics.structural_similarity(
        X, Y, win_size=win_size, channel_axis=axis, **options
    )


def repair_transform(module: Any) -> None:
    """Left to themselves, these would now scale a picture's channels as well."""
    for name in "rescale", "pyramid_expand", "pyramid_gaussian", "pyramid_reduce":
        setattr(module, name, _taking_multichannel(getattr(module, name)))


def _taking_multichannel(function: Any) -> Any:
    @functools.wraps(function)
    def call(image: Any, *arguments: Any, multichannel: Any = None, **options: Any) -> Any:
        if multichannel is None:
            scale = arguments[0] if arguments else options.get("scale", 1)
            is_colour = np.ndim(image) == 3 and np.shape(image)[2] in COLOUR_CHANNELS
            multichannel = is_colour and np.size(scale) < 3
        options.setdefault("channel_axis", -1 if multichannel else None)
        return function(image, *arguments, **options)

    return call


def repair_io(module: Any) -> None:
    read = module.imread
    save = module.imsave

    @functools.wraps(read)
    def imread(*arguments: Any, **options: Any) -> Any:
        if "as_grey" in options:
            options["as_gray"] = options.pop("as_grey")
        return read(*arguments, **options)

    @functools.wraps(save)
    def imsave(fname: Any, arr: Any, *arguments: Any, **options: Any) -> Any:
        """Floats from 0 to 1 were converted, and are now refused."""
        name = os.fspath(fname).lower() if isinstance(fname, (str, os.PathLike)) else ""
        if name.endswith(FORMATS_OF_BYTES) and np.asarray(arr).dtype.kind == "f":
            is_deep = name.endswith(".png") and np.ndim(arr) == 2
            arr = skimage.util.img_as_uint(arr) if is_deep else skimage.util.img_as_ubyte(arr)
        return save(fname, arr, *arguments, **options)

    module.imread = imread
    module.imsave = imsave
