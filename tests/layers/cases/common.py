"""Caffe's own layers, and those of the forks that most deploy files use."""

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
from tests.references import average, maximum, pool

ACTIVATIONS = [
    elementwise("ReLU", lambda x: x.clip(0)),
    elementwise("ReLU", lambda x: np.where(x > 0, x, x / 4), negative_slope=0.25),
    elementwise("ReLU", lambda x: np.where(x > 0, x, -2 * x), negative_slope=-2),
    elementwise("Sigmoid", special.expit),
    elementwise("TanH", np.tanh),
    elementwise("AbsVal", np.abs),
    elementwise("BNLL", lambda x: np.logaddexp(0, x)),
    elementwise("ELU", lambda x: np.where(x > 0, x, np.expm1(x) / 2), alpha=0.5),
    elementwise("Swish", lambda x: x * special.expit(1.5 * x), beta=1.5),
    elementwise("Clip", lambda x: x.clip(-0.5, 1), min=-0.5, max=1),
    elementwise("Threshold", lambda x: x > 0.5, threshold=0.5),
    elementwise("Exp", lambda x: 2 ** (x / 2 + 1), base=2, scale=0.5, shift=1),
    elementwise("Log", lambda x: np.log10(2 * x + 1), positive, base=10, scale=2, shift=1),
    elementwise("Power", lambda x: 2 * x - 1, scale=2, shift=-1),
    elementwise("Power", lambda x: (x + 1) ** 2, power=2, shift=1),
    elementwise("Power", lambda x: (2 * x) ** -0.5, positive, power=-0.5, scale=2),
    elementwise("Power", lambda x: 0 * x + 9, power=2, scale=0, shift=3),
    elementwise("PReLU", lambda x, a: np.where(x > 0, x, x * a[:, None]), filler=GAUSSIAN),
    elementwise("PReLU", lambda x, a: np.where(x > 0, x, x * 0.25), channel_shared=True),
    elementwise("Dropout", lambda x: x, **TEST),
    elementwise("Dropout", lambda x: 0.75 * x, dropout_ratio=0.25, scale_train=False, **TEST),
    Case("ReLU6", {}, [lambda typed: 7 * typed.distinct(2, 12)], lambda x: x.clip(0, 6)),
    Case(
        "ReLU6",
        {"negative_slope": 0.5},
        [lambda t: 7 * t.distinct(2, 12)],
        lambda x: np.maximum(x, x / 2).clip(None, 6),
    ),
    elementwise("Mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
]


def windowed(kind, shape, outputs, kernel, **window):
    reference = references.deconvolve if kind == "Deconvolution" else references.convolve
    group = {"group": shape[1]} if "Depthwise" in kind else {}
    for engine in "CAFFE", "DEFAULT":
        settings = {
            "num_output": outputs,
            "kernel_size": kernel,
            "engine": engine,
            **window,
            **FILLED,
        }
        yield Case(kind, settings, [shape], functools.partial(reference, **window, **group))


LINEAR = [
    *(
        case
        for kind in ("Convolution", "Deconvolution")
        for cases in (
            windowed(kind, (2, 2, 5, 4), 3, [3, 2], pad=[1, 0], stride=[2, 1]),
            windowed(kind, (3, 4, 4, 4), 2, 2, group=2, dilation=2),
            windowed(kind, (2, 2, 4, 3), 4, 3, group=2, pad=1, stride=2),
            windowed(kind, (2, 4, 3, 3), 2, 2, group=2),
            windowed(kind, (2, 3, 7), 2, 3, stride=2),
            windowed(kind, (1, 2, 3, 3, 4), 2, 2, pad=1, stride=2),
            windowed(kind, (1, 1, 2, 3, 2, 3), 2, 2),
            windowed(kind, (3, 4, 2, 2), 6, 1, group=2),
        )
        for case in cases
    ),
    *windowed("ConvolutionDepthwise", (2, 3, 4, 4), 3, 3, pad=1),
    *windowed("DepthwiseConvolution", (2, 2, 5, 4), 4, 3, stride=2),
    Case(
        "Im2col",
        {"kernel_size": 2, "stride": 2, "pad": 1},
        [IMAGE],
        lambda x: references.columns(x, (2, 2), 1, 2).reshape(2, 12, 3, 3),
    ),
    Case(
        "InnerProduct",
        {"num_output": 3, "axis": 2, **FILLED},
        [IMAGE],
        lambda x, w, b: x.reshape(2, 3, 20) @ w.T + b,
    ),
    Case(
        "InnerProduct",
        {"num_output": 3, "transpose": True, **FILLED},
        [(4, 5)],
        lambda x, w, b: x @ w + b,
    ),
    Case(
        "Embed",
        {"num_output": 3, "input_dim": 4, **FILLED},
        [PIXEL_LABELS],
        lambda x, w, b: w[x.astype(int)] + b,
    ),
    Case(
        "Scale",
        {"bias_term": True, "filler": GAUSSIAN, "bias_filler": GAUSSIAN},
        [IMAGE],
        lambda x, a, b: x * per_channel(a) + per_channel(b),
    ),
    Case("Scale", {"axis": 0}, [IMAGE, (2, 3)], lambda x, a: x * a[..., None, None]),
    Case("Scale", {}, [(2, 3), ()], np.multiply),
    Case("Bias", {"axis": 2, "num_axes": -1, "filler": GAUSSIAN}, [IMAGE], np.add),
    Case("Bias", {}, [IMAGE, (3,)], lambda x, b: x + per_channel(b)),
    Case("Axpy", {}, [(2, 3, 1, 1), (2, 3, 2, 2), (2, 3, 2, 2)], lambda a, x, y: a * x + y),
    Case(
        "Parameter",
        {"shape": [2, 3], "blobs": [{"shape": [2, 3], "data": range(6)}]},
        [],
        lambda w: np.arange(6).reshape(2, 3),
    ),
]


def pooling(method, fold, kernel, stride=1, pad=0, rounding=math.ceil, **settings):
    settings |= {"pool": method, "kernel_size": kernel, "stride": stride, "pad": pad}
    make = positive if method == "STOCHASTIC" else distinct
    return Case(
        "Pooling",
        settings,
        [make(2, 2, 6, 5)],
        lambda x: pool(x, fold, kernel, stride, pad, rounding),
    )


def pyramid(x):
    return np.hstack([pool(x, maximum, side, side).reshape(len(x), -1) for side in (4, 2)])


def lrn(x, size, k):
    return x / (k + 0.5 * ndimage.uniform_filter(x * x, size, mode="constant")) ** 0.75


def standardized(x, axes, eps=0.0):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def stored(*rows):
    return {"blobs": [{"shape": [len(row)], "data": row} for row in rows]}


EPS = float(np.float32(1e-5))
SCALED = {"scale_filler": GAUSSIAN, "shift_filler": GAUSSIAN}
STATISTICS = [
    *(
        pooling(*method, *window)
        for method in (("MAX", maximum), ("AVE", average))
        for window in ((2, 2), (3, 2, 1), (1, 3), (3, 3, 2))
    ),
    pooling("MAX", maximum, 3, 2, rounding=math.floor, round_mode="FLOOR"),
    pooling("AVE", average, 3, 2, rounding=math.floor, ceil_mode=False),
    pooling("STOCHASTIC", lambda x, _: (x * x).sum(-1) / x.sum(-1), 3, 2, **TEST),
    Case(
        "Pooling",
        {"pool": "AVE", "global_pooling": True},
        [IMAGE],
        lambda x: x.mean((2, 3), keepdims=True),
    ),
    Case(
        "Pooling",
        {"global_pooling": True},
        [distinct(*IMAGE)],
        lambda x: [x.max((2, 3), keepdims=True), x.reshape(2, 3, 20, 1).argmax(2)[..., None]],
        2,
    ),
    Case("SPP", {"pyramid_height": 2}, [distinct(2, 2, 4, 4)], pyramid),
    Case(
        "LRN",
        {"local_size": 3, "alpha": 0.5, "k": 2},
        [(2, 5, 2, 3)],
        lambda x: lrn(x, (1, 3, 1, 1), 2),
    ),
    Case(
        "LRN",
        {"local_size": 3, "alpha": 0.5, "norm_region": "WITHIN_CHANNEL"},
        [IMAGE],
        lambda x: lrn(x, (1, 1, 3, 3), 1),
    ),
    Case("BatchNorm", {}, [IMAGE], lambda x, *_: standardized(x, (0, 2, 3), EPS)),
    Case("BatchNorm", {}, [(6,)], lambda x, *_: standardized(x, 0, EPS)),
    Case(
        "BatchNorm",
        TEST | stored([2, 4], [8, 18], [2]),
        [(3, 2)],
        lambda x, *_: (x - [1, 2]) / np.sqrt(np.add([4, 9], EPS)),
    ),
    Case("MVN", {"eps": 0}, [IMAGE], lambda x: standardized(x, (2, 3))),
    Case(
        "MVN",
        {"across_channels": True, "normalize_variance": False},
        [IMAGE],
        lambda x: x - x.mean((1, 2, 3), keepdims=True),
    ),
    Case("BN", SCALED, [IMAGE], lambda x, a, b: standardized(x, (0, 2, 3), 1e-9) * a + b),
    Case("BN", {"bn_mode": "INFERENCE", **SCALED}, [IMAGE], lambda x, a, b: x * a + b),
    Case(
        "BN",
        {"slope_filler": GAUSSIAN},
        [IMAGE],
        lambda x, a, b, *_: standardized(x, (0, 2, 3), EPS) * a + b,
    ),
    Case(
        "BN",
        TEST | stored([2, 3], [5, 7], [1, 2], [4, 9]),
        [(3, 2)],
        lambda x, a, b, m, v: (x - m) / np.sqrt(v + EPS) * a + b,
    ),
    Case(
        "Normalize",
        {"eps": 0},
        [IMAGE],
        lambda x, _: x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True)),
    ),
    Case(
        "Normalize",
        {"across_spatial": False, "channel_shared": False, "scale_filler": GAUSSIAN, "eps": 0.5},
        [IMAGE],
        lambda x, a: per_channel(a) * x / np.sqrt((x * x).sum(1, keepdims=True) + 0.5),
    ),
    Case("Softmax", {}, [IMAGE], lambda x: special.softmax(x, 1)),
    Case("Softmax", {"axis": -1}, [IMAGE], lambda x: special.softmax(x, -1)),
    Case("Reduction", {"axis": 2, "coeff": 2}, [IMAGE], lambda x: 2 * x.sum((2, 3))),
    Case("Reduction", {"operation": "ASUM"}, [distinct(3, 4)], lambda x: np.abs(x).sum()),
    Case("Reduction", {"operation": "SUMSQ", "axis": 1}, [(3, 4)], lambda x: (x * x).sum(1)),
    Case("Reduction", {"operation": "MEAN", "axis": -1}, [IMAGE], lambda x: x.mean(-1)),
    Case(
        "ArgMax",
        {"axis": 1, "top_k": 2},
        [IMAGE],
        lambda x: np.argsort(-x, 1)[:, :2],
        has_gradient=False,
    ),
    Case(
        "ArgMax",
        {"out_max_val": True},
        [(3, 7)],
        lambda x: np.c_[x.argmax(1), x.max(1)][..., None],
        has_gradient=False,
    ),
    Case(
        "Eltwise",
        {"coeff": list(range(-4, 5))},
        [(2, 3)] * 9,
        lambda *x: np.tensordot(range(-4, 5), x, 1),
    ),
    Case("Eltwise", {}, [(2, 3)] * 30, lambda *x: sum(x)),
    Case("Eltwise", {"operation": "PROD"}, [(2, 3)] * 3, lambda *x: np.prod(x, 0)),
    Case(
        "Eltwise", {"operation": "MAX"}, [[1, 5, 0], [2, 3, 1], [0, 4, 2]], lambda *x: np.max(x, 0)
    ),
]


def unpooled(x, mask):
    y = np.zeros((1, 2, 12))
    np.put_along_axis(y, mask.reshape(1, 2, 4).astype(int), x.reshape(1, 2, 4), 2)
    return y.reshape(1, 2, 3, 4)


def zoomed(x, height, width):
    return ndimage.zoom(x, (1, 1, height / x.shape[2], width / x.shape[3]), order=1, mode="nearest")


def bins(x, regions, fold, start_and_side, size, channel):
    """`start_and_side` gives a region's extent on one axis, and `channel` a bin's plane."""
    y = np.zeros((len(regions), 2, size, size))
    for (r, c, i, j), _ in np.ndenumerate(y):
        spans = []
        for index, ends in (i, regions[r, [2, 4]]), (j, regions[r, [1, 3]]):
            start, side = start_and_side(*ends)
            low, high = (
                math.floor(start + index * side / size),
                math.ceil(start + (index + 1) * side / size),
            )
            spans.append(slice(max(low, 0), max(high, 0)))
        seen = x[(int(regions[r, 0]), channel(c, i, j), *spans)]
        y[r, c, i, j] = fold(seen) if seen.size else 0
    return y


def roi_pooled(x, regions):
    def extent(low, high):
        low, high = math.floor(low / 2 + 0.5), math.floor(high / 2 + 0.5)
        return low, max(high - low + 1, 1)

    return bins(x, regions, np.max, extent, 2, lambda c, i, j: c)


def psroi_pooled(x, regions):
    def extent(low, high):
        return round(low) / 2, max((round(high) + 1 - round(low)) / 2, 0.1)

    return bins(x, regions, np.mean, extent, 2, lambda c, i, j: (c * 2 + i) * 2 + j)


REGIONS = [
    [0, 0, 0, 7, 5],
    [1, 1, 2.2, 4, 6.9],
    [1, 4, 4, 30, 30],
    [0, 20, 20, 24, 24],
    [0, 3, 3, 2, 2],
]
MOVEMENT = [
    Case("Split", {}, [(2, 3)], lambda x: [x, x, x], 3),
    Case("Flatten", {"end_axis": 2}, [IMAGE], lambda x: x.reshape(2, 12, 5)),
    Case("Reshape", {"shape": [0, -1, 2]}, [IMAGE], lambda x: x.reshape(2, 30, 2)),
    Case(
        "Concat", {"axis": -2}, [(2, 1, 3), (2, 4, 3), (2, 2, 3)], lambda *x: np.concatenate(x, 1)
    ),
    Case("Slice", {"axis": 3, "slice_point": [1, 3]}, [IMAGE], lambda x: np.split(x, [1, 3], 3), 3),
    Case("Slice", {"axis": 2}, [IMAGE], lambda x: np.split(x, 2, 2), 2),
    Case("Crop", {"offset": [1, 2]}, [IMAGE, (1, 1, 2, 3)], lambda x, _: x[..., 1:3, 2:5]),
    Case("Tile", {"tiles": 3}, [(2, 3, 2)], lambda x: np.tile(x, (1, 3, 1))),
    Case("BatchReindex", {}, [(3, 4), LABELS], lambda x, i: x[i.astype(int)]),
    Case("Filter", {}, [(4, 3), (4,), [1, 0, 0, 2]], lambda a, b, _: [a[[0, 3]], b[[0, 3]]], 2),
    Case("Permute", {"order": [0, 2, 3, 1]}, [IMAGE], lambda x: x.transpose(0, 2, 3, 1)),
    Case("Permute", {"order": [2]}, [IMAGE], lambda x: x.transpose(2, 0, 1, 3)),
    Case("ShuffleChannel", {"group": 2}, [(2, 6, 2, 2)], lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    Case("CropCenter", {"crop_size": [0, 0, 1, 2]}, [IMAGE], lambda x: x[..., 1:-1, 2:-2]),
    Case("Upsample", {"scale": 3}, [(1, 2, 2, 3)], lambda x: x.repeat(3, 2).repeat(3, 3)),
    Case(
        "Upsample",
        {"pad_out_h": True},
        [(1, 2, 2, 2), np.reshape([0, 7, 9, 10, 5, 2, 8, 11], (1, 2, 2, 2))],
        unpooled,
    ),
    Case("Interp", {"zoom_factor": 3}, [(1, 2, 3, 4)], lambda x: zoomed(x, 7, 10)),
    Case(
        "Interp",
        {"shrink_factor": 2, "pad_beg": -1},
        [(1, 2, 6, 5)],
        lambda x: zoomed(x[..., 1:, 1:], 3, 2),
    ),
    Case("Interp", {"height": 6, "width": 3}, [IMAGE], lambda x: zoomed(x, 6, 3)),
    Case(
        "ROIPooling",
        {"pooled_h": 2, "pooled_w": 2, "spatial_scale": 0.5},
        [distinct(2, 2, 4, 5), REGIONS],
        roi_pooled,
    ),
    Case(
        "PSROIPooling",
        {"output_dim": 2, "group_size": 2, "spatial_scale": 0.5},
        [(2, 8, 4, 4), REGIONS],
        psroi_pooled,
    ),
]


def picked(x, labels):
    return np.take_along_axis(x, labels.astype(int)[:, None], 1)[:, 0]


def margins(x, labels):
    return (1 + x * (1 - 2 * np.eye(3)[labels.astype(int)])).clip(0)


def contrastive(a, b, similar):
    distance = np.linalg.norm(a - b, axis=1)
    return (
        np.where(similar, distance, (3 - distance).clip(0))
        @ np.where(similar, distance, (3 - distance).clip(0))
        / 8
    )


def lstm_step(c, gates, cont):
    i, f, o, g = np.split(gates, 4, -1)
    c = cont[..., None] * special.expit(f) * c + special.expit(i) * np.tanh(g)
    return [c, special.expit(o) * np.tanh(c)]


def lstm(x, cont, static, w_x, b, w_static, w_h):
    c, states = 0, [np.zeros((2, 2))]
    for step, keep in zip(x, cont, strict=True):
        c, h = lstm_step(
            c, step @ w_x.T + b + static @ w_static.T + keep[:, None] * states[-1] @ w_h.T, keep
        )
        states.append(h)
    return np.array(states[1:])


def rnn(x, cont, w_x, b, w_h, w_out, b_out):
    states = [np.zeros((2, 2))]
    for step, keep in zip(x, cont, strict=True):
        states.append(np.tanh(step @ w_x.T + b + keep[:, None] * states[-1] @ w_h.T))
    return np.tanh(np.array(states[1:]) @ w_out.T + b_out)


CONT = [[0, 0], [1, 0], [1, 1]]
RECURRENT = {
    "num_output": 2,
    "weight_filler": {"type": "gaussian", "std": 0.5},
    "bias_filler": GAUSSIAN,
}
LOSSES_AND_SEQUENCES = [
    Case("EuclideanLoss", {}, [(2, 2, 2, 2, 2)] * 2, lambda a, b: ((a - b) ** 2).sum() / 4),
    Case(
        "SoftmaxWithLoss",
        {},
        [(4, 3), LABELS],
        lambda x, t: [-picked(special.log_softmax(x, 1), t).mean(), special.softmax(x, 1)],
        2,
        False,
    ),
    Case(
        "SoftmaxWithLoss",
        {"ignore_label": 1},
        [(3, 3, 2), PIXEL_LABELS],
        lambda x, t: -picked(special.log_softmax(x, 1), t)[t != 1].mean(),
    ),
    Case(
        "SigmoidCrossEntropyLoss",
        {},
        [(2, 3), lambda t: t.uniform(2, 3)],
        lambda x, t: (np.logaddexp(0, x) - t * x).sum() / 2,
    ),
    Case(
        "MultinomialLogisticLoss",
        {},
        [positive(4, 3), LABELS],
        lambda x, t: -np.log(picked(x, t)).mean(),
    ),
    Case(
        "InfogainLoss",
        {},
        [(4, 3), LABELS, positive(3, 3)],
        lambda x, t, h: -(h[t.astype(int)] * special.log_softmax(x, 1)).sum() / 4,
    ),
    Case(
        "HingeLoss",
        {},
        [lambda t: 3 * t.distinct(4, 3), LABELS],
        lambda x, t: margins(x, t).sum() / 4,
    ),
    Case(
        "HingeLoss",
        {"norm": "L2"},
        [distinct(4, 3), LABELS],
        lambda x, t: (margins(x, t) ** 2).sum() / 4,
    ),
    Case(
        "ContrastiveLoss",
        {"margin": 3, "legacy_version": True},
        [[[0, 1], [2, 2]], [[1, 1], [0, 1]], [0, 1]],
        lambda *_: (2 + 5) / 4,
    ),
    Case(
        "ContrastiveLoss",
        {"margin": 3},
        [(4, 2), (4, 2), [0, 1, 0, 1]],
        contrastive,
        has_gradient=False,
    ),
    Case(
        "Accuracy", {}, [(4, 3), LABELS], lambda x, t: (x.argmax(1) == t).mean(), has_gradient=False
    ),
    Case(
        "Accuracy",
        {"top_k": 2},
        [(3, 3, 2), PIXEL_LABELS],
        lambda x, t: (x.argmin(1) != t).mean(),
        has_gradient=False,
    ),
    Case("LSTMUnit", {}, [(1, 2, 3), (1, 2, 12), [[0, 1]]], lstm_step, 2),
    Case("LSTM", RECURRENT, [(3, 2, 3), CONT, (2, 2)], lstm),
    Case("RNN", RECURRENT, [(3, 2, 3), CONT], rnn),
]

CASES = ACTIVATIONS + LINEAR + STATISTICS + MOVEMENT + LOSSES_AND_SEQUENCES
