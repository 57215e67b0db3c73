"""The image functions of SciPy 1.2. Any array but uint8 is first stretched over 0 to 255."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.legacy.libraries import pillow

FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "lanczos": Image.Resampling.LANCZOS,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "cubic": Image.Resampling.BICUBIC,
}
MODES_BY_CHANNELS = {3: ("RGB", "YCbCr"), 4: ("RGBA", "CMYK")}


def bytescale(
    data: Array, cmin: Any = None, cmax: Any = None, high: float = 255, low: float = 0
) -> Array:
    if data.dtype == np.uint8:
        return data
    require(0 <= low <= high <= 255, "low and high must lie in that order from 0 to 255")
    if data.dtype.kind != "f":
        data = data.astype(np.float64)
    least = data.min() if cmin is None else cmin
    span = (data.max() if cmax is None else cmax) - least
    require(not span < 0, "cmax must not be less than cmin")
    # Python's floats leave the array's precision as it is.
    stretched = (data - float(least)) * ((high - low) / float(span or 1)) + float(low)
    return np.asarray((stretched.clip(low, high) + 0.5).astype(np.uint8))


def toimage(
    arr: Any,
    high: float = 255,
    low: float = 0,
    cmin: Any = None,
    cmax: Any = None,
    pal: Any = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Image.Image:
    data = np.asarray(arr)
    require(data.ndim in (2, 3) and data.dtype.kind in "biuf", "a picture has 2 or 3 real axes")
    if data.ndim == 3:
        return _in_colour(bytescale(data, cmin, cmax, high, low), mode, channel_axis)
    if mode == "F":
        return Image.fromarray(data.astype(np.float32))
    if mode == "I":
        least = data.min() if cmin is None else cmin
        span = (data.max() if cmax is None else cmax) - least
        values = (data * 1.0 - least) * (high - low) / span + low
        return Image.fromarray(values.astype(np.uint32).view(np.int32))
    require(mode in (None, "L", "P"), f"pycaffe-lite's toimage has no mode {mode!r} for two axes")
    picture = Image.fromarray(np.array(bytescale(data, cmin, cmax, high, low)))
    if pal is not None or mode == "P":
        palette = np.arange(256).repeat(3) if pal is None else pal
        picture.putpalette(np.asarray(palette, np.uint8).tobytes())
    return picture


def _in_colour(pixels: Array, mode: str | None, axis: int | None) -> Image.Image:
    if axis is None:
        axis = next((pixels.shape.index(n) for n in MODES_BY_CHANNELS if n in pixels.shape), 2)
    modes: tuple[str, ...] = MODES_BY_CHANNELS.get(pixels.shape[axis], ())
    require(modes, f"an array of {pixels.shape} does not have 3 or 4 channels")
    require(mode in (None, *modes), f"an array of {pixels.shape} does not suit the mode {mode!r}")
    pixels = np.moveaxis(pixels, axis, 2)
    height, width = pixels.shape[:2]
    return Image.frombytes(mode or modes[0], (width, height), pixels.tobytes())


def fromimage(im: Image.Image, flatten: bool = False, mode: str | None = None) -> Array:
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    elif mode is None and (im.mode, im.format) == ("I;16", "PNG"):
        mode = "I"  # as Pillow used to open it
    if mode not in (None, im.mode):
        im = pillow.convert(im, mode)
    if flatten or im.mode == "1":
        im = im.convert("F" if flatten else "L")
    return np.array(im)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> Array:
    with Image.open(name) as picture:
        return fromimage(picture, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imshow(arr: Any) -> None:
    toimage(arr).show()


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> Array:
    """`size` is (height, width), a float factor, or an integer percentage."""
    picture = toimage(arr, mode=mode)
    if isinstance(size, (int, np.integer)):
        size = size / 100
    if isinstance(size, (float, np.floating)):
        size = int(picture.height * float(size)), int(picture.width * float(size))
    return fromimage(pillow.resize(picture, (size[1], size[0]), FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> Array:
    return fromimage(toimage(arr).rotate(angle, FILTERS[interp]))


def imfilter(arr: Any, ftype: str) -> Array:
    chosen: Any = getattr(ImageFilter, ftype.upper(), None)
    require(chosen, f"there is no filter {ftype!r}")
    return fromimage(toimage(arr).filter(chosen))
