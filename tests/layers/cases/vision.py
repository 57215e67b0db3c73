"""The layers of the classification, segmentation and video forks."""

import functools
import math

import numpy as np
from scipy import ndimage, special

from tests import references
from tests.helpers import FILLED, GAUSSIAN
from tests.layers.cases.case import (
    IMAGE,
    LABELS,
    PIXEL_LABELS,
    TEST,
    Case,
    distinct,
    elementwise,
    per_channel,
    positive,
)
from tests.layers.cases.common import EPS, picked, stored
from tests.references import average, maximum

VOLUME = 2, 2, 4, 5, 4


def scaled(x, mean, variance, scale, shift, eps=EPS):
    mean, variance, scale, shift = map(per_channel, (mean, variance, scale, shift))
    return (x - mean) / np.sqrt(variance + eps) * scale + shift


def by_batch(x, scale, shift):
    return scaled(x, x.mean((0, 2, 3)), x.var((0, 2, 3)), scale, shift)


def pooled_volume(x, fold, kernel, stride, pad=(0, 0, 0)):
    """One axis after another, which gives the same as all at once."""
    for axis, window in enumerate(zip(kernel, stride, pad, strict=True), 2):
        rows = np.moveaxis(x, axis, -1)
        side = rows.shape[-1]
        size, step, margin = window
        count = math.ceil((side + 2 * margin - size) / step) + 1
        starts = [s for s in range(-margin, count * step - margin, step) if s < side]
        parts = [(rows[..., max(s, 0) : s + size], min(size, side + margin - s)) for s in starts]
        x = np.stack([fold(*part) for part in parts], axis)
    return x


def darknet_reorg(x):
    images, channels, height, width = x.shape
    wide = x.reshape(images, channels // 4, 2 * height, 2 * width)
    parts = [wide[:, :, down::2, right::2] for down in (0, 1) for right in (0, 1)]
    return np.concatenate(parts, 1).reshape(images, 4 * channels, height // 2, width // 2)


def tiled(x):
    y = np.zeros((len(x), x.shape[1] // 4, 2 * x.shape[2], 2 * x.shape[3]))
    for down, right in np.ndindex(2, 2):
        y[:, :, down::2, right::2] = x[:, 2 * down + right :: 4]
    return y


def from_corner(x, height, width, mode):
    rows, columns = (
        np.indices((height, width)) * np.divide(x.shape[2:], (height, width))[:, None, None]
    )
    y = [[ndimage.map_coordinates(p, [rows, columns], order=1, mode=mode) for p in n] for n in x]
    is_inside = (rows <= x.shape[2] - 0.5) & (columns <= x.shape[3] - 0.5)
    return np.array(y) * (is_inside if mode == "nearest" else 1)


def spread(x, kernel, averages=False):
    """To 5 by 5, with a stride of 2."""
    y = np.zeros((*x.shape[:2], 5, 5))
    for row, column in np.ndindex(x.shape[2:]):
        window = y[:, :, 2 * row : 2 * row + kernel, 2 * column : 2 * column + kernel]
        window += x[:, :, row, column, None, None] / (window[0, 0].size if averages else 1)
    return y


def dense_block(x, *blobs, uses_batch=False):
    runs = [blobs[start : start + 2] for start in range(0, len(blobs) - 1, 2)]

    def unit(x, kernel, scale, shift, mean, variance):
        if uses_batch:
            mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
        y = scaled(x, mean, variance, scale, shift, 1e-5)
        turned = kernel[:, :, ::-1, ::-1]
        return references.convolve(y.clip(0), turned, pad=kernel.shape[2] // 2)

    for own in zip(*runs, strict=True):
        last = (unit(x, own[5], *own[1:5]), own[0], *own[6:]) if own[5:] else (x, *own)
        x = np.concatenate([x, unit(*last)], 1)
    return x


def softmax_losses(x, labels):
    return -picked(special.log_softmax(x, 1), labels)


def balanced(x, targets):
    ones = targets.mean(axis=1, keepdims=True)
    costs = (1 - ones) * targets * np.logaddexp(0, -x) + ones * (1 - targets) * np.logaddexp(0, x)
    return costs.sum() / len(x)


def segmentation_scores(x, labels):
    guesses, truth = x.argmax(1)[labels != 9], labels[labels != 9]
    both = [((guesses == k) & (truth == k)).sum() for k in range(3)]
    either = [((guesses == k) | (truth == k)).sum() for k in range(3)]
    recall = np.mean([both[k] / (truth == k).sum() for k in range(3)])
    return [[[[(guesses == truth).mean(), recall, np.divide(both, either).mean()]]]]


def unit_rows(x, norm):
    return x / norm, norm


MEAN, VARIANCE, SCALE, SHIFT = [1, -1, 0], [1, 4, 0.5], [2, -1, 3], [0, 1, 2]
SCALE_BIAS = {"scale_bias": True, "scale_filler": GAUSSIAN, "bias_filler": GAUSSIAN}
# Activations stay clear of the ReLU's kink, on one side of it or the other.
DENSE = {"numTransition": 2, "growthRate": 2, "Filter_Filler": {"type": "gaussian", "std": 0.1}}
DENSE |= {"BN_Scaler_Filler": {"type": "uniform", "min": 0.5, "max": 1}}
CLEAR = {"BN_Bias_Filler": {"type": "uniform", "min": 4, "max": 5}}
KINKED = {"BN_Bias_Filler": GAUSSIAN}
UNPOOL = {"unpool_size": 5, "stride": 2}
WEIGHTS = np.array([0.5, 2, 3])

CASES = [
    Case(
        "BatchNorm",
        {"scale_bias": True, **stored(MEAN, VARIANCE, [0], SCALE, SHIFT), **TEST},
        [IMAGE],
        lambda x, *_: scaled(x, MEAN, VARIANCE, SCALE, SHIFT),
    ),
    Case("BatchNorm", SCALE_BIAS, [IMAGE], lambda x, *blobs: by_batch(x, *blobs[3:])),
    Case(
        "BatchNorm",
        {"scale_filler": GAUSSIAN, "bias_filler": GAUSSIAN},
        [IMAGE],
        lambda x, *blobs: by_batch(x, *blobs[:2]),
    ),
    Case(
        "Normalize",
        {"normalize_param": {"bp_norm": True}},
        [IMAGE],
        lambda x: unit_rows(x, np.sqrt((x * x).sum(1, keepdims=True) + 1e-12)),
        2,
    ),
    Case(
        "Normalize",
        {"normalize_param": {"normalize_type": "L1"}},
        [distinct(3, 4)],
        lambda x: (x / (abs(x).sum(1, keepdims=True) + 1e-6))[:, :, None, None],
    ),
    Case("DenseBlock", DENSE | CLEAR | TEST, [(2, 2, 3, 3)], dense_block),
    Case(
        "DenseBlock", DENSE | CLEAR, [(2, 2, 3, 3)], functools.partial(dense_block, uses_batch=True)
    ),
    Case(
        "DenseBlock",
        DENSE | KINKED | TEST | {"use_BC": True},
        [IMAGE],
        dense_block,
        has_gradient=False,
    ),
    Case("Transpose", {"dim": [2, 0, 3, 1]}, [IMAGE], lambda x: x.transpose(2, 0, 3, 1)),
    Case("Reverse", {"axis": 1}, [(2, 3, 4)], lambda x: x[:, ::-1]),
    Case("Flip", {}, [IMAGE], lambda x: x[..., ::-1]),
    Case("Flip", {"flip_height": True}, [IMAGE], lambda x: x[..., ::-1, ::-1]),
    Case("Reorg", {"stride": 2}, [(2, 4, 2, 6)], darknet_reorg),
    Case("Tiling", {"tile_dim": 2}, [(2, 8, 2, 3)], tiled),
    Case("MaskPooling", {}, [IMAGE, (2, 1, 4, 5)], np.multiply),
    Case("ChannelScale", {}, [(3, 4), (3, 1)], np.multiply),
    elementwise("Insanity", lambda x: np.where(x > 0, x, x * np.log(2) / 5), **TEST),
    Case("Eltwise", {"coeff": [0.5]}, [IMAGE], lambda x: x / 2),
    Case(
        "Resize",
        {"height": 6, "width": 8},
        [(1, 2, 3, 5)],
        lambda x: from_corner(x, 6, 8, "grid-constant"),
    ),
    Case(
        "MaskResize",
        {"output_height": 2, "factor_width": 4},
        [(1, 2, 3, 2)],
        lambda x: from_corner(x, 2, 8, "nearest"),
    ),
    Case("Unpooling", UNPOOL | {"kernel_size": 2}, [(1, 2, 3, 3)], lambda x: spread(x, 1)),
    Case(
        "Unpooling",
        UNPOOL | {"kernel_size": 3, "unpool": "TILE"},
        [(1, 2, 3, 2)],
        lambda x: spread(x, 3),
    ),
    Case(
        "Unpooling",
        UNPOOL | {"kernel_size": 3, "unpool": "AVE"},
        [(1, 2, 3, 2)],
        lambda x: spread(x, 3, True),
    ),
    Case("AutoCrop", {"offset": [1, 2]}, [IMAGE, (2, 1, 2, 2)], lambda x, _: x[:, :, 1:3, 2:4]),
    Case(
        "Convolution3D",
        {"num_output": 2, "kernel_size": 3, "kernel_depth": 2, "pad": 1, "temporal_stride": 2}
        | FILLED,
        [(1, 2, 4, 3, 3)],
        functools.partial(references.convolve, pad=[0, 1, 1], stride=[2, 1, 1]),
    ),
    Case(
        "NdConvolution",
        {"num_output": 2, "kernel_shape": {"dim": [4, 2, 2]}} | FILLED,
        [(1, 2, 4, 3, 3)],
        lambda *given: references.convolve(*given)[:, :, 0],
    ),
    Case(
        "Pooling",
        {"pool": "AVE", "kernel_size": [3, 2, 3], "stride": 2, "pad": [1, 0, 1]},
        [VOLUME],
        lambda x: pooled_volume(x, average, (3, 2, 3), (2, 2, 2), (1, 0, 1)),
    ),
    Case(
        "Pooling",
        {"kernel_size": 3, "stride": 2},
        [distinct(2, 2, 6)],
        lambda x: pooled_volume(x, maximum, [3], [2], [0]),
    ),
    Case(
        "Pooling",
        {"pool": "AVE", "global_pooling": True},
        [VOLUME],
        lambda x: x.mean((2, 3, 4), keepdims=True),
    ),
    Case(
        "Pooling3D",
        {"kernel_size": 2, "stride": 2, "kernel_depth": 3, "temporal_stride": 1},
        [distinct(1, 2, 4, 5, 4)],
        lambda x: pooled_volume(x, maximum, (3, 2, 2), (1, 2, 2)),
    ),
    Case(
        "Pooling3D",
        {"pool": "AVE", "kernel_size": 2, "kernel_l": 3, "stride_l": 2, "pad_l": 1},
        [VOLUME],
        lambda x: pooled_volume(x, average, (3, 2, 2), (2, 1, 1), (1, 0, 0)),
    ),
    Case(  # C3D keeps the window that lies wholly in the padding
        "Pooling3D",
        {"pool": "AVE", "kernel_size": 2, "stride": 2, "pad": 1, "kernel_depth": 1},
        [(1, 2, 2, 3, 4)],
        lambda x: (
            np.pad(x, [(0, 0)] * 3 + [(1, 2), (1, 1)]).reshape(1, 2, 2, 3, 2, 3, 2).mean((4, 6))
        ),
    ),
    Case(
        "NdPooling",
        {"kernel_shape": {"dim": [2, 3, 1]}, "stride_shape": {"dim": [2, 2, 2]}},
        [distinct(1, 2, 4, 5, 3)],
        lambda x: pooled_volume(x, maximum, (2, 3, 1), (2, 2, 2)),
    ),
    Case(
        "SoftmaxWithLoss",
        {"weight_by_label_freqs": True, "class_weighting": list(WEIGHTS), "ignore_label": 1},
        [(3, 3, 2), PIXEL_LABELS],
        lambda x, t: (softmax_losses(x, t) * WEIGHTS[t.astype(int)])[t != 1].mean(),
    ),
    Case(
        "WeightedSoftmaxWithLoss",
        {"pos_mult": 3, "pos_cid": 2},
        [(4, 3), LABELS],
        lambda x, t: (softmax_losses(x, t) * np.where(t == 2, 3, 1)).mean(),
    ),
    Case(
        "WeightedSoftmaxWithLoss",
        {},
        [(4, 3), LABELS, positive(4)],
        lambda x, t, weights: (softmax_losses(x, t) * weights).mean(),
    ),
    Case(
        "SoftmaxWithLossOHEM",
        {"normalization": "PRE_FIXED", "pre_fixed_normalizer": 8},
        [(4, 3), LABELS],
        lambda x, t: softmax_losses(x, t).sum() / 8,
    ),
    Case(
        "SoftmaxWithLoss",
        {"top": ["loss", "chances", "each"]},
        [(4, 3), LABELS],
        lambda x, t: (softmax_losses(x, t).mean(), special.softmax(x, 1), softmax_losses(x, t)),
        3,
        has_gradient=False,
    ),
    Case(
        "SigmoidCrossEntropyLoss", {"fork": "hed"}, [(2, 4), [[0, 1, 0, 0], [1, 1, 0, 0]]], balanced
    ),
    Case(
        "EltwiseAccuracy",
        {"ignore_label": 1},
        [(3, 3, 2), PIXEL_LABELS],
        lambda x, t: [[[[(x.argmax(1) == t)[t != 1].mean()]]]],
        has_gradient=False,
    ),
    Case(
        "SegAccuracy",
        {"ignore_label": [9]},
        [(2, 3, 5), [[0, 1, 2, 9, 1], [2, 2, 0, 1, 9]]],
        segmentation_scores,
        has_gradient=False,
    ),
    Case(
        "Accuracy",
        {"min_is_better": True},
        [(4, 3), LABELS],
        lambda x, t: (x.argmin(1) == t).mean(),
        has_gradient=False,
    ),
]
