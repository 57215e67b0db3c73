"""The layers of optical flow."""

import itertools

import numpy as np
from scipy import ndimage

from tests.layers.cases.case import IMAGE, TEST, Case, distinct, elementwise, per_channel
from tests.layers.cases.common import zoomed


def correlation(a, b, term, pad, side, reach, stride=1, step=1):
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    rows, columns = (range(reach, n - reach - side + 1, stride) for n in a.shape[2:])

    def patch(x, row, column):
        return x[:, :, row : row + side, column : column + side]

    y = [
        [
            [term(patch(a, r, c), patch(b, r + down, c + right)).mean((1, 2, 3)) for c in columns]
            for r in rows
        ]
        for down, right in itertools.product(range(-reach, reach + 1, step), repeat=2)
    ]
    return np.moveaxis(y, 3, 0)


def read_at(x, points, mode):
    return np.array(
        [
            [ndimage.map_coordinates(plane, at[::-1], order=1, mode=mode) for plane in planes]
            for planes, at in zip(x, points, strict=True)
        ]
    )


def grid(x):
    return np.tile(np.indices(x.shape[2:])[::-1], (len(x), 1, 1, 1))


def warped(x, flow, margin):
    points = grid(x) + flow
    ends = np.reshape(x.shape[:1:-1], (2, 1, 1)) - margin
    return read_at(x, points, "nearest") * ((points >= 0) & (points < ends)).all(1, keepdims=True)


def between_pixels(typed):
    return np.floor(typed.gaussian(2, 2, 3, 4)) + typed.uniform(2, 2, 3, 4, low=0.2, high=0.8)


def weighed(x, places, units, weigh):
    for axis, (at, unit) in enumerate(zip(places, units, strict=True), 2):
        weights = weigh(abs(at[:, None] - np.arange(x.shape[axis])) / unit)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ (weights.T / weights.sum(1)), -1, axis)
    return x


def triangle(distance):
    return (1 - distance).clip(0)


def keys(d):
    return np.select(
        [d <= 1, d < 2], [np.polyval([1.5, -2.5, 0, 1], d), np.polyval([-0.5, 2.5, -4, 2], d)]
    )


def resampled(x, height, width, weigh):
    down, across = x.shape[2] / height, x.shape[3] / width
    places = np.arange(height) * down + across / 2 - 0.5, np.arange(width) * across + down / 2 - 0.5
    return weighed(x, places, (down, across) if max(down, across) > 1 else (1, 1), weigh)


PAIR = [(1, 2, 4, 5), (1, 2, 4, 5)]
WARPED = [(2, 2, 3, 4), between_pixels]

CASES = [
    Case(
        "Correlation",
        {"kernel_size": 1, "max_displacement": 2, "pad": 2, "stride_2": 2},
        PAIR,
        lambda a, b: correlation(a, b, np.multiply, 2, 1, 2, step=2),
    ),
    Case(
        "Correlation",
        {
            "kernel_size": 3,
            "max_displacement": 1,
            "pad": 1,
            "stride_1": 2,
            "correlation_type": "SUBTRACT",
        },
        [distinct(1, 1, 4, 5), lambda typed: typed.distinct(1, 1, 4, 5) + 0.025],
        lambda a, b: correlation(a, b, lambda a, b: abs(a - b), 1, 3, 1, 2),
    ),
    Case("Warp", {}, WARPED, lambda x, flow: warped(x, flow, 1)),
    Case("FlowWarp", {}, WARPED, lambda x, flow: warped(x, flow, 0)),
    Case("Warp", {"fork": "liteflownet"}, WARPED, lambda x, at: read_at(x, at, "grid-constant")),
    Case("Grid", {}, [IMAGE], grid, has_gradient=False),
    elementwise("NegSquare", lambda x: -(x**2)),
    elementwise("ExpMax", lambda x: np.exp(x - x.max(1, keepdims=True))),
    Case("ChannelNorm", {}, [IMAGE], lambda x: np.linalg.norm(x, axis=1, keepdims=True)),
    Case(
        "Resample",
        {"height": 2, "width": 3},
        [(1, 2, 4, 5)],
        lambda x: resampled(x, 2, 3, triangle),
    ),
    Case(
        "Resample",
        {"type": "CUBIC"},
        [(1, 2, 3, 2), (1, 1, 6, 5)],
        lambda x, _: resampled(x, 6, 5, keys),
    ),
    Case(
        "Resample",
        {"height": 4, "width": 6, "type": "NEAREST"},
        [(1, 2, 2, 3)],
        lambda x: x.repeat(2, 2).repeat(2, 3),
    ),
    Case(
        "Downsample",
        {"top_height": 2, "top_width": 3},
        [IMAGE],
        lambda x: weighed(x, (np.array([0, 3]), np.array([0, 2, 4])), (3, 2), triangle),
        has_gradient=False,
    ),
    Case(
        "Accum",
        {},
        [(1, 2, 2, 3), (1, 1, 4, 5)],
        lambda a, b: np.concatenate([zoomed(a, 4, 5), b], 1),
    ),
    Case(
        "Accum",
        {"have_reference": True},
        [(1, 2, 2, 3), (1, 1, 3, 4)],
        lambda a, _: zoomed(a, 3, 4),
    ),
    Case(
        "Mean",
        {"operation": "SUBTRACT", "value": [1, 2, 3], "input_scale": 2, "output_scale": 0.5},
        [IMAGE],
        lambda x: x - per_channel([0.5, 1, 1.5]),
        has_gradient=False,
    ),
    Case(
        "DataAugmentation",
        {"crop_height": 2, "crop_width": 3, "mean": [1, 2, 3], "mean_per_pixel": False} | TEST,
        [IMAGE],
        lambda x, _: x[:, :, 1:3, 1:4] - per_channel([1, 2, 3]),
        has_gradient=False,
    ),
]
