"""Decoding and suppression of boxes, which are rows of (x1, y1, x2, y2)."""

from libc.math cimport exp

import numpy as np

cdef enum:  # PriorBoxParameter.CodeType
    CORNER = 1
    CENTER_SIZE = 2

# What an intersection is divided by.
cdef enum:
    UNION
    SMALLER
    BETTER


def decode(const double[:, ::1] priors, const double[:, ::1] offsets, int code, double extra=0):
    """Apply offsets, already scaled by their variances. A side is x2 - x1 + extra long."""
    if not (priors.shape[0] == offsets.shape[0] and priors.shape[1] == offsets.shape[1] == 4):
        raise ValueError("priors and offsets must both be (n, 4)")
    result = np.empty((priors.shape[0], 4))
    cdef double[:, ::1] boxes = result
    cdef Py_ssize_t i, x
    cdef double side, centre, reach
    with nogil:
        for i in range(priors.shape[0]):
            for x in range(2):
                side = 1 if code == CORNER else priors[i, x + 2] - priors[i, x] + extra
                if code == CENTER_SIZE:
                    centre = priors[i, x] + side * (0.5 + offsets[i, x])
                    reach = side * exp(offsets[i, x + 2]) / 2
                    boxes[i, x], boxes[i, x + 2] = centre - reach, centre + reach
                else:
                    boxes[i, x] = priors[i, x] + side * offsets[i, x]
                    boxes[i, x + 2] = priors[i, x + 2] + side * offsets[i, x + 2]
    return result


cdef inline double overlap(
    const double* a, const double* b, double extra, int divisor
) noexcept nogil:
    """`b` is the better box."""
    cdef double width = min(a[2], b[2]) - max(a[0], b[0]) + extra
    cdef double height = min(a[3], b[3]) - max(a[1], b[1]) + extra
    if width <= 0 or height <= 0:
        return 0
    cdef double own = (a[2] - a[0] + extra) * (a[3] - a[1] + extra)
    cdef double other = (b[2] - b[0] + extra) * (b[3] - b[1] + extra)
    if divisor == UNION:
        return width * height / (own + other - width * height)
    return width * height / (min(own, other) if divisor == SMALLER else other)


def suppress(
    const double[:, ::1] boxes, double threshold, double extra=0, double eta=1,
    Py_ssize_t most=-1, int divisor=0,
):
    """The boxes, given best first, that overlap no kept one by more than `threshold`.

    While the threshold is over 0.5, each kept box multiplies it by `eta`. The overlap is the
    intersection over the union (`divisor` 0), the smaller area (1) or the better box's (2).
    """
    if boxes.shape[1] != 4:
        raise ValueError("boxes must be (n, 4)")
    result = np.empty(boxes.shape[0], np.intp)
    cdef Py_ssize_t[::1] kept = result
    cdef Py_ssize_t i, j, count = 0
    with nogil:
        for i in range(boxes.shape[0]):
            if count == most:
                break
            for j in range(count):
                if overlap(&boxes[i, 0], &boxes[kept[j], 0], extra, divisor) > threshold:
                    break
            else:
                kept[count] = i
                count += 1
                if threshold > 0.5:
                    threshold *= eta
    return result[:count]
