"""The inner loops of resizing and recolouring. Pictures are height x width x channels.

Callers see to it that no picture is empty, and that the shapes agree. The GIL is released.
"""

import numpy as np

from libc.math cimport floorf, rintf
from libc.stdint cimport int16_t, uint8_t, uint16_t

ctypedef fused Pixel:
    uint8_t
    float
    double

# A row between the two passes of a bilinear resize: int16 for bytes, else the pixel's own type.
ctypedef fused Partial:
    int16_t
    float
    double

cdef enum:
    ONE = 2048  # OpenCV's weights for bytes have 11 bits
    COLUMNS_PER_STRIP = 1024  # 8 KiB of sums, which stay in L1

# The two old samples behind a new one.
cdef struct Pair:
    Py_ssize_t first, second
    float first_weight, second_weight
    int first_fixed, second_fixed


cdef inline Pair pair_at(
    Py_ssize_t new, double step, Py_ssize_t old_count, bint pin_edges
) noexcept nogil:
    cdef Pair pair
    cdef float position = <float>((new + 0.5) * step - 0.5)
    cdef Py_ssize_t before = <Py_ssize_t>floorf(position)
    cdef float share = position - floorf(position)
    if pin_edges and not 0 <= before < old_count - 1:
        share = 0
    pair.first = min(max(before, 0), old_count - 1)
    pair.second = min(max(before + 1, 0), old_count - 1)
    pair.first_weight = <float>1 - share
    pair.second_weight = share
    pair.first_fixed = <int>rintf(pair.first_weight * ONE)
    pair.second_fixed = <int>rintf(pair.second_weight * ONE)
    return pair


cdef inline void blend_channels(
    const Pixel* row, const Pair* columns, Py_ssize_t width,
    Py_ssize_t channels, Py_ssize_t channel_stride, Partial* out,
) noexcept nogil:
    cdef Py_ssize_t x, channel
    cdef Pair pair
    cdef Pixel left, right
    for x in range(width):
        pair = columns[x]
        for channel in range(channels):
            left = row[pair.first + channel * channel_stride]
            right = row[pair.second + channel * channel_stride]
            if Pixel is uint8_t:
                out[channel] = <Partial>((left * pair.first_fixed + right * pair.second_fixed) >> 4)
            else:
                out[channel] = <Partial>(left * pair.first_weight + right * pair.second_weight)
        out += channels


cdef void blend_across(
    const Pixel* row, const Pair* columns, Py_ssize_t width,
    Py_ssize_t channels, Py_ssize_t channel_stride, Partial* out,
) noexcept nogil:
    """The usual layouts get loops of their own, which the compiler unrolls."""
    if channels == 1:
        blend_channels(row, columns, width, 1, 1, out)
    elif channels == 3 and channel_stride == 1:
        blend_channels(row, columns, width, 3, 1, out)
    elif channels == 3:
        blend_channels(row, columns, width, 3, channel_stride, out)
    else:
        blend_channels(row, columns, width, channels, channel_stride, out)


cdef void blend_down(
    const Partial* upper, const Partial* lower, Pair pair, Py_ssize_t count, Pixel* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int16_t upper_weight = pair.first_fixed, lower_weight = pair.second_fixed
    cdef int16_t from_upper, from_lower
    for i in range(count):
        if Partial is int16_t:
            from_upper = (upper[i] * upper_weight) >> 16
            from_lower = (lower[i] * lower_weight) >> 16
            out[i] = <Pixel>(<int16_t>(from_upper + from_lower + 2) >> 2)
        else:
            out[i] = <Pixel>(upper[i] * pair.first_weight + lower[i] * pair.second_weight)


def bilinear(
    const Pixel[:, :, :] picture, Pixel[:, :, ::1] out, Partial[:, ::1] two_rows,
    double row_step, double column_step,
):
    """A step is the distance between new samples, in old ones. `two_rows` is scratch."""
    cdef Py_ssize_t width = out.shape[1], channels = out.shape[2], x, y
    cdef Py_ssize_t pixel_stride = picture.strides[1] // <Py_ssize_t>sizeof(Pixel)
    cdef Py_ssize_t channel_stride = picture.strides[2] // <Py_ssize_t>sizeof(Pixel)
    cdef uint8_t[::1] table = np.empty(width * sizeof(Pair), np.uint8)
    cdef Pair* columns = <Pair*>&table[0]
    cdef Pair rows
    cdef Py_ssize_t row
    cdef Py_ssize_t[2] held = [-1, -1]  # the old rows in `two_rows`: an even and an odd one
    with nogil:
        for x in range(width):
            columns[x] = pair_at(x, column_step, picture.shape[1], True)
            columns[x].first *= pixel_stride
            columns[x].second *= pixel_stride
        for y in range(out.shape[0]):
            rows = pair_at(y, row_step, picture.shape[0], False)
            for row in range(rows.first, rows.second + 1):
                if held[row & 1] != row:
                    held[row & 1] = row
                    blend_across(
                        &picture[row, 0, 0], columns, width,
                        channels, channel_stride, &two_rows[row & 1, 0],
                    )
            blend_down(
                &two_rows[rows.first & 1, 0], &two_rows[rows.second & 1, 0],
                rows, width * channels, &out[y, 0, 0],
            )


def halve(const uint8_t[:, :, ::1] picture, uint8_t[:, :, ::1] out):
    """What `bilinear` gives at steps of exactly 2, for three channels, in less time."""
    cdef uint16_t[::1] scratch = np.empty(6 * out.shape[1], np.uint16)
    cdef uint16_t* sums = &scratch[0]
    cdef Py_ssize_t width = out.shape[1], x, y, i
    cdef const uint8_t* upper
    cdef const uint8_t* lower
    cdef uint8_t* row
    with nogil:
        for y in range(out.shape[0]):
            upper = &picture[2 * y, 0, 0]
            lower = &picture[2 * y + 1, 0, 0]
            row = &out[y, 0, 0]
            for i in range(6 * width - 3):
                sums[i] = <uint16_t>(upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
            for x in range(width):
                for i in range(3):
                    row[3 * x + i] = <uint8_t>sums[6 * x + i]


include "picture_planes.pxi"


cdef void add_rows(
    const Pixel* rows, Py_ssize_t row_stride, const Py_ssize_t* indices, const double* weights,
    Py_ssize_t taps, Py_ssize_t count, double* sums,
) noexcept nogil:
    """Four taps at a time, so that a sum is loaded and stored a quarter as often."""
    cdef Py_ssize_t tap = 0, i
    cdef const Pixel* row[4]
    cdef double[4] weight
    while tap + 4 <= taps:
        for i in range(4):
            row[i] = rows + indices[tap + i] * row_stride
            weight[i] = weights[tap + i]
        for i in range(count):
            sums[i] += (
                (weight[0] * row[0][i] + weight[1] * row[1][i])
                + (weight[2] * row[2][i] + weight[3] * row[3][i])
            )
        tap += 4
    for tap in range(tap, taps):
        row[0] = rows + indices[tap] * row_stride
        weight[0] = weights[tap]
        for i in range(count):
            sums[i] += weight[0] * row[0][i]


def mix_rows(
    const Pixel[:, ::1] rows, const Py_ssize_t[:, ::1] indices, const double[:, ::1] weights,
    double[:, ::1] out,
):
    """out[n] += weights[n] @ rows[indices[n]]."""
    cdef Py_ssize_t length = rows.shape[1], start = 0, n
    with nogil:
        while start < length:
            for n in range(out.shape[0]):
                add_rows(
                    &rows[0, start], length, &indices[n, 0], &weights[n, 0], indices.shape[1],
                    min(<Py_ssize_t>COLUMNS_PER_STRIP, length - start), &out[n, start],
                )
            start += COLUMNS_PER_STRIP


cdef inline uint8_t as_byte(float value) noexcept nogil:
    return <uint8_t>(min(max(value, 0), 255) + <float>0.5)


def resample(
    const uint8_t[:, :, ::1] picture,
    const Py_ssize_t[:, ::1] rows, const float[:, ::1] row_weights,
    const Py_ssize_t[:, ::1] columns, const float[:, ::1] column_weights,
    uint8_t[:, :, ::1] out,
):
    """Each new row and column is a weighted sum of the old ones that its taps name."""
    cdef Py_ssize_t channels = picture.shape[2], length = picture.shape[1] * channels
    cdef float[::1] scratch = np.empty(length, np.float32)
    cdef float* line = &scratch[0]
    cdef const uint8_t* old
    cdef const float* pixel
    cdef Py_ssize_t x, y, tap, i
    cdef float weight, first, second, third
    with nogil:
        for y in range(out.shape[0]):
            for i in range(length):
                line[i] = 0
            for tap in range(rows.shape[1]):
                old, weight = &picture[rows[y, tap], 0, 0], row_weights[y, tap]
                for i in range(length):
                    line[i] += weight * old[i]
            for x in range(out.shape[1]):
                if channels == 3:
                    first = second = third = 0
                    for tap in range(columns.shape[1]):
                        pixel, weight = line + 3 * columns[x, tap], column_weights[x, tap]
                        first += weight * pixel[0]
                        second += weight * pixel[1]
                        third += weight * pixel[2]
                    out[y, x, 0] = as_byte(first)
                    out[y, x, 1] = as_byte(second)
                    out[y, x, 2] = as_byte(third)
                    continue
                for i in range(channels):
                    first = 0
                    for tap in range(columns.shape[1]):
                        first += column_weights[x, tap] * line[channels * columns[x, tap] + i]
                    out[y, x, i] = as_byte(first)


def look_up(const uint8_t[:, :, :] picture, const uint8_t[:, ::1] tables, uint8_t[:, :, ::1] out):
    """out[..., c] = tables[c, picture[..., c]]"""
    cdef Py_ssize_t x, y, channel
    with nogil:
        for y in range(out.shape[0]):
            for channel in range(out.shape[2]):
                for x in range(out.shape[1]):
                    out[y, x, channel] = tables[channel, picture[y, x, channel]]


# OpenCV's 8-bit HSV divides by multiplying with these, in 12 bits.
cdef int[256] SATURATION_OVER, HUE_OVER
cdef int divisor
for divisor in range(1, 256):
    SATURATION_OVER[divisor] = ((255 << 12) + divisor // 2) // divisor
    HUE_OVER[divisor] = ((30 << 12) + divisor // 2) // divisor


def to_hsv(uint8_t[:, ::1] pixels):
    """From rows of blue, green and red, in place. A hue runs from 0 to 179."""
    cdef Py_ssize_t i
    cdef int blue, green, red, value, span, hue
    with nogil:
        for i in range(pixels.shape[0]):
            blue, green, red = pixels[i, 0], pixels[i, 1], pixels[i, 2]
            value = max(blue, green, red)
            span = value - min(blue, green, red)
            hue = blue - red + 2 * span if value == green else red - green + 4 * span
            hue = ((green - blue if value == red else hue) * HUE_OVER[span] + 2048) >> 12
            pixels[i, 0] = hue + 180 * (hue < 0)
            pixels[i, 1] = (span * SATURATION_OVER[value] + 2048) >> 12
            pixels[i, 2] = value


def from_hsv(uint8_t[:, ::1] pixels, const float[:, ::1] losses):
    """In place. losses[hue, c] is how much of the saturation channel c loses, over 255."""
    cdef Py_ssize_t i, channel
    cdef const float* loss
    cdef float value, chroma
    with nogil:
        for i in range(pixels.shape[0]):
            loss = &losses[pixels[i, 0], 0]
            value = pixels[i, 2] + <float>0.5
            chroma = pixels[i, 1] * pixels[i, 2]
            for channel in range(3):
                pixels[i, channel] = <uint8_t>(value - chroma * loss[channel])
