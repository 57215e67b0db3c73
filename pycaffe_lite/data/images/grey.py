"""RGB to grey. Each of OpenCV's decoders rounds in its own way."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.ir.memory import Array

# 0.299, 0.587 and 0.114, as parts of a power of two.
CODEC_WEIGHTS = 4899, 9617, 1868
CVTCOLOR_WEIGHTS = 9798, 19235, 3735
LIBPNG_WEIGHTS = 9797, 19234, 3737
LEAST_GAMMA_THAT_COUNTS = 0.05  # libpng takes a gamma this near to 1 for 1


def weighted(rgb: Array, weights: tuple[int, int, int], rounds: bool = True) -> Array:
    whole = sum(weights)
    total = np.full(rgb.shape[:2], whole // 2 if rounds else 0, np.uint32)
    for channel, weight in enumerate(weights):
        total += np.multiply(rgb[..., channel], weight, dtype=np.uint32)
    total //= whole
    return total.astype(rgb.dtype)[..., None]


def _powers(exponent: float) -> Array:
    return np.asarray(255 * (np.arange(256) / 255) ** exponent + 0.5, np.uint8)


def as_libpng(rgb: Array, gamma: float | None) -> Array:
    """If the file states its gamma, the channels are mixed in linear light."""
    if not gamma or abs(1 / gamma - 1) <= LEAST_GAMMA_THAT_COUNTS:
        return weighted(rgb, LIBPNG_WEIGHTS, rounds=False)
    mixed = _powers(gamma)[weighted(_powers(1 / gamma)[rgb], LIBPNG_WEIGHTS)]
    red, green, blue = np.split(rgb[..., :3], 3, axis=2)
    return np.where((red == green) & (red == blue), red, mixed)
