"""Slow and plain forms of the layers, written from their definitions."""

import math

import numpy as np


def _each(value, axes):
    return np.broadcast_to(value, axes)


def _taps(kernel, grid, stride, dilation):
    """Each tap, with the pixels of the padded image that it meets."""
    stride, dilation = _each(stride, len(kernel)), _each(dilation, len(kernel))
    for tap in np.ndindex(*kernel):
        steps = zip(tap, grid, stride, dilation, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps))


def columns(x, kernel, pad=0, stride=1, dilation=1):
    """(..., taps, *grid)"""
    axes = len(kernel)
    x = np.pad(x, [(0, 0)] * (x.ndim - axes) + [(p, p) for p in _each(pad, axes)])
    grid = (
        np.array(x.shape[x.ndim - axes :], int)
        - _each(dilation, axes) * (np.array(kernel, int) - 1)
        - 1
    ) // stride + 1
    return np.stack([x[seen] for _, seen in _taps(kernel, grid, stride, dilation)], x.ndim - axes)


def convolve(x, w, bias=0, group=1, **window):
    seen = columns(x, w.shape[2:], **window)
    grid = seen.shape[3:]
    y = w.reshape(group, len(w) // group, -1) @ seen.reshape(len(x), group, -1, math.prod(grid))
    return (y.reshape(len(x), len(w), -1) + np.reshape(bias, (-1, 1))).reshape(
        len(x), len(w), *grid
    )


def deconvolve(x, w, bias=0, group=1, pad=0, stride=1, dilation=1):
    kernel, grid = w.shape[2:], x.shape[2:]
    size = (np.array(grid, int) - 1) * stride + (np.array(kernel, int) - 1) * dilation + 1
    y, outputs = np.zeros((len(x), group * w.shape[1], *size)), group * w.shape[1]
    for tap, reached in _taps(kernel, grid, stride, dilation):
        filters = w[(..., *tap)].reshape(group, -1, w.shape[1]).swapaxes(1, 2)
        y[reached] += (filters @ x.reshape(len(x), group, len(w) // group, -1)).reshape(
            len(x), outputs, *grid
        )
    y = y[(..., *(slice(p, n - p) for p, n in zip(_each(pad, len(kernel)), size, strict=True)))]
    return y + np.reshape(bias, (-1, *[1] * len(kernel)))


def pool(x, fold, kernel, stride=1, pad=0, rounding=math.ceil):
    """`fold` takes a window's pixels as the last axis, and its size with the padding."""

    def windows(size):
        count = rounding((size + 2 * pad - kernel) / stride) + 1
        starts = [i * stride - pad for i in range(count) if not pad or i * stride - pad < size]
        return [(slice(max(s, 0), s + kernel), min(kernel, size + pad - s)) for s in starts]

    def value(rows, columns):
        pixels = x[:, :, rows[0], columns[0]].reshape(*x.shape[:2], -1)
        return fold(pixels, rows[1] * columns[1]) if pixels.size else np.zeros(x.shape[:2])

    return np.transpose(
        [[value(r, c) for c in windows(x.shape[3])] for r in windows(x.shape[2])], (2, 3, 0, 1)
    )


def maximum(pixels, size):
    return pixels.max(-1)


def average(pixels, size):
    return pixels.sum(-1) / size


def overlap(a, b, extra=0):
    def area(box):
        return max(box[2] - box[0] + extra, 0) * max(box[3] - box[1] + extra, 0)

    shared = area([*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:])])
    return shared / (area(a) + area(b) - shared)


def suppress(candidates, threshold, extra=0):
    """Rows that end in (score, x1, y1, x2, y2), best first."""
    kept = []
    for row in sorted(candidates, key=lambda row: -row[-5]):
        if all(overlap(row[-4:], other[-4:], extra) <= threshold for other in kept):
            kept.append(row)
    return kept
