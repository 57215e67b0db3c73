"""The layers of the R-CNN family that have a fixed shape."""

import math

import numpy as np
from scipy import ndimage, special

from tests.layers.cases.case import Case, distinct, positive

REGIONS = [[0, 1, 2, 7, 6], [1, -3, 0, 4, 9], [1, 5, 3, 5, 8]]


def sampled(x, regions, places):
    """`places` gives the positions along an axis, from a region's two ends."""

    def one(image, left, top, right, bottom):
        grid = np.meshgrid(places(top, bottom), places(left, right), indexing="ij")
        limits = zip(grid, x.shape[2:], strict=True)
        is_inside = np.all([(at >= -0.5) & (at <= side - 0.5) for at, side in limits], axis=0)
        planes = x[int(image)]
        return [
            ndimage.map_coordinates(p, grid, order=1, mode="nearest") * is_inside for p in planes
        ]

    return np.array([one(*region) for region in regions])


def aligned(x, regions):
    y = sampled(x, regions, lambda low, high: np.linspace(low, high, 3) / 2 - 0.5)
    y[regions[:, 1] == regions[:, 3]] = 0
    return y


def warped(x, regions):
    def places(low, high):
        low, high = (math.copysign(math.floor(abs(end) / 2 + 0.5), end) for end in (low, high))
        return np.linspace(low, high, 2, endpoint=False)

    return sampled(x, regions, places)


def smooth(errors, sigma=1):
    return special.huber(1 / sigma**2, errors) * sigma**2


def hardest(regions, losses, labels, weights):
    is_kept = np.array(
        [
            loss == losses[regions[:, 0] == at].max()
            for at, loss in zip(regions[:, 0], losses, strict=True)
        ]
    )
    return np.where(is_kept, labels, -1), weights * is_kept[:, None]


GRID = {"pooled_h": 2, "pooled_w": 2, "spatial_scale": 0.5}
TARGETS = np.zeros((2, 4, 1, 3))

CASES = [
    Case("ROIAlign", GRID, [(2, 2, 4, 5), REGIONS], aligned),
    Case("ROIWarping", GRID, [(2, 2, 4, 5), REGIONS], warped),
    Case(
        "SmoothL1Loss",
        {"sigma": 2},
        [(3, 4), (3, 4), positive(3, 4), positive(3, 4)],
        lambda x, t, inside, outside: (smooth((x - t) * inside, 2) * outside).sum() / 3,
    ),
    Case("SmoothL1Loss", {}, [distinct(2, 4, 1, 3), TARGETS], lambda x, t: smooth(x).sum() / 2),
    Case("SmoothL1LossOHEM", {}, [distinct(2, 4, 1, 3), TARGETS], lambda x, t: smooth(x).sum() / 6),
    Case(
        "SmoothL1LossOHEM",
        {"normalization": "PRE_FIXED", "pre_fixed_normalizer": 5},
        [(2, 4, 1, 3), TARGETS, positive(2, 4, 1, 3)],
        lambda x, t, w: (smooth(x * w).sum() / 5, smooth(x * w).sum(1, keepdims=True)),
        2,
        has_gradient=False,
    ),
    Case(
        "BoxAnnotatorOHEM",
        {"roi_per_img": 1},
        [REGIONS, (3,), [1, 2, 3], (3, 4)],
        hardest,
        2,
        has_gradient=False,
    ),
]
