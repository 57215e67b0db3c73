"""The defaults of Pillow 6 and scikit-image 0.14, their last releases for Python 2.

These are rules for calls.py: they change a script's own calls, and not those of other libraries.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]


def as_pillow6(function: Any, /, *arguments: Any, **options: Any) -> Any:
    from PIL import Image

    from pycaffe_lite.legacy.libraries import pillow

    if getattr(function, "__func__", function) is not getattr(Image.Image, function.__name__):
        return function(*arguments, **options)
    owner = [function.__self__] if hasattr(function, "__self__") else []
    return getattr(pillow, function.__name__)(*owner, *arguments, **options)


def fit(
    function: Function, image: Any, size: Any, method: int = 0, *more: Any, **options: Any
) -> Any:
    """The default filter was NEAREST."""
    return function(image, size, method, *more, **options)


def resize(
    function: Function,
    image: Any,
    output_shape: Any,
    order: int = 1,
    mode: str | None = None,
    cval: float = 0,
    clip: bool = True,
    preserve_range: bool = False,
    anti_aliasing: bool | None = None,
    anti_aliasing_sigma: Any = None,
) -> Any:
    """It gave float64, blurred only on request, and took black for what lies outside."""
    import skimage
    from scipy import ndimage

    mode = mode or "constant"
    shape = (*map(int, output_shape), *image.shape[len(output_shape) :])
    image = image.reshape(image.shape + (1,) * (len(shape) - image.ndim))
    factors = np.divide(image.shape, shape)
    if anti_aliasing:
        sigma = (factors - 1).clip(0) / 2 if anti_aliasing_sigma is None else anti_aliasing_sigma
        image = ndimage.gaussian_filter(image, sigma, cval=cval, mode=mode)
    image = image.astype(np.float64) if preserve_range else skimage.util.img_as_float64(image)
    options = {"order": order, "cval": cval, "clip": False, "preserve_range": True}
    if len(shape) <= 3 and shape[2:] == image.shape[2:]:
        matrix = np.diag([factors[1], factors[0], 1])
        matrix[:2, 2] = (matrix.diagonal()[:2] - 1) / 2
        result = skimage.transform.warp(image, matrix, output_shape=shape, mode=mode, **options)
    else:
        centres = np.moveaxis(np.indices(shape), 0, -1) + 0.5
        places = np.moveaxis(centres * factors - 0.5, -1, 0)
        names = {"edge": "nearest", "symmetric": "reflect", "reflect": "mirror"}
        result = ndimage.map_coordinates(image, places, None, order, names.get(mode, mode), cval)
    if not (clip and order):
        return result
    is_outside = (result == cval) & (mode == "constant")
    return np.where(is_outside, result, result.clip(image.min(), image.max()))


def rescale(
    function: Function,
    image: Any,
    scale: Any,
    *arguments: Any,
    multichannel: bool | None = None,
    **options: Any,
) -> Any:
    has_channels = image.ndim == 3 if multichannel is None else multichannel
    sides = image.shape[:-1] if has_channels else image.shape
    return resize(function, image, np.round(np.multiply(sides, scale)), *arguments, **options)
