"""noise_param: filters, each as OpenCV has it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data.augment.colour import as_bytes, as_hsv
from pycaffe_lite.data.images import grey, pictures
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.proto import caffe_pb2

TILES = 8  # CLAHE's, on each axis
CLIP_LIMIT = 4
LUMA = np.array([0.114, 0.587, 0.299])
CHROMA_GAINS = 0.564, 0.713  # of blue and of red, less the luma
FROM_CHROMA = np.array([[1.773, -0.344, 0], [0, -0.714, 1.403]])
TO_WHITENED_XYZ = np.array(
    [[0.180423, 0.357580, 0.412453], [0.072169, 0.715160, 0.212671], [0.950227, 0.119193, 0.019334]]
) / [[0.950456], [1], [1.088754]]


def _blurred(picture: Array) -> Array:
    from scipy.ndimage import gaussian_filter

    sigmas, radii = (1.5, 1.5, 0), (3, 3, 0)
    return as_bytes(gaussian_filter(picture.astype(float), sigmas, mode="mirror", radius=radii))


def _equalized(luma: Array) -> Array:
    totals = np.cumsum(np.bincount(luma.ravel(), minlength=256))
    darkest = totals[luma.min()]
    if darkest == luma.size:
        return luma
    return as_bytes((totals - darkest) * 255 / (luma.size - darkest))[luma]


def _clipped_levels(tile: Array) -> Array:
    counts = np.bincount(tile.ravel(), minlength=256)
    kept = np.minimum(counts, max(CLIP_LIMIT * tile.size // 256, 1))
    each, rest = divmod(tile.size - kept.sum(), 256)
    kept += each
    kept[:: max(256 // max(rest, 1), 1)][:rest] += 1
    return as_bytes(np.cumsum(kept) * 255 / tile.size)


def _equalized_by_tiles(luma: Array) -> Array:
    rests = np.remainder(luma.shape, TILES)
    padded = np.pad(luma, [(0, TILES - rest) for rest in rests], "reflect") if rests.any() else luma
    bands = (np.split(band, TILES, axis=1) for band in np.split(padded, TILES))
    levels = np.array([list(map(_clipped_levels, band)) for band in bands])
    sides = zip(np.ix_(*map(range, luma.shape)), padded.shape, strict=True)
    y, x = (index * TILES / side - 0.5 for index, side in sides)
    result = np.zeros(luma.shape)
    for row, column in itertools.product(*([np.floor(at), np.floor(at) + 1] for at in (y, x))):
        tile = (each.clip(0, TILES - 1).astype(int) for each in (row, column))
        result += levels[(*tile, luma)] * (1 - abs(y - row)) * (1 - abs(x - column))
    return as_bytes(result)


def _on_luma(picture: Array, change: Callable[[Array], Array]) -> Array:
    if picture.shape[2] == 1:
        return change(picture[..., 0])[..., None]
    luma = grey.weighted(picture[..., ::-1], grey.CODEC_WEIGHTS)
    chroma = np.rint((picture[..., ::2] - luma.astype(float)) * CHROMA_GAINS).clip(-128, 127)
    return as_bytes(change(luma[..., 0])[..., None] + chroma @ FROM_CHROMA)


def _eroded(picture: Array) -> Array:
    padded = np.pad(picture, [(1, 1), (1, 1), (0, 0)], constant_values=255)
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return functools.reduce(np.minimum, neighbours, picture)


def _as_lab(picture: Array) -> Array:
    values = picture / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    xyz = linear @ TO_WHITENED_XYZ.T
    x, y, z = np.moveaxis(np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116), 2, 0)
    return as_bytes(np.dstack([(116 * y - 16) * 2.55, 500 * (x - y) + 128, 200 * (y - z) + 128]))


def _speckled(picture: Array, param: caffe_pb2.SaltPepperParameter, random: Generator) -> Array:
    height, width, channels = picture.shape
    require(0 <= param.fraction <= 1, "saltpepper_param's fraction must be from 0 to 1")
    require(len(param.value) in (1, channels), "give one value, or one for each channel")
    count = int(param.fraction * height * width)
    picture = picture.copy()
    places = random.integers(height, size=count), random.integers(width, size=count)
    picture[places] = as_bytes(np.array(param.value))
    return picture


def noisy(picture: Array, param: caffe_pb2.NoiseParameter, random: Generator) -> Array:
    has_colour = picture.shape[2] == 3
    needs_colour = param.convert_to_hsv or param.convert_to_lab
    require(has_colour or (picture.shape[2] == 1 and not needs_colour), "it needs three channels")
    if param.decolorize and has_colour:
        picture = grey.weighted(picture[..., ::-1], grey.CVTCOLOR_WEIGHTS).repeat(3, axis=2)
    if param.gauss_blur:
        picture = _blurred(picture)
    if param.hist_eq:
        picture = _on_luma(picture, _equalized)
    if param.clahe:
        picture = _on_luma(picture, _equalized_by_tiles)
    if param.jpeg > 0:
        content = pictures.encode(picture, "JPEG", int(min(param.jpeg, 100)))
        picture = pictures.decode_as_opencv(content, has_colour)
    if param.erode:
        picture = _eroded(picture)
    if param.posterize:
        picture = picture // 64 * 64 + 32
    if param.inverse:
        picture = 255 - picture
    if param.saltpepper:
        picture = _speckled(picture, param.saltpepper_param, random)
    if param.convert_to_hsv:
        picture = as_hsv(picture)
    return _as_lab(picture) if param.convert_to_lab else picture
