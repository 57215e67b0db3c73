"""The inner loops of resizing and recolouring. Pictures are height x width x channels.

Callers see to it that no picture is empty, and that the shapes agree. The GIL is released.
"""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport floorf, rintf
from libc.stdint cimport int16_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from pycaffe_lite.backend.cpu._plan cimport Task, in_lines, run_job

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


# A picture becomes a net's planes in bands of rows. Where they are adjacent bytes, the pixels that
# a row needs are first gathered side by side, so that all the arithmetic runs on vectors.

cdef enum:
    WORD = 4  # the bytes of a gathered colour pixel
    PIXELS_PER_BAND = 8192
    MIN_ROWS_PER_BAND = 16

cdef enum Gathering:
    NOTHING
    GREY_PAIRS  # the two pixels behind a new one, with one load
    WORDS

cdef struct Planes:
    const char* picture
    Py_ssize_t old_height, row_bytes, pixel_stride, channel_stride  # the last two count values
    Gathering gathering
    Py_ssize_t lanes  # the values of a pixel, in the rows between the passes
    bint resizes
    double row_step
    Py_ssize_t top
    Pair* columns
    Py_ssize_t whole_words  # the columns whose words end within the row
    int16_t* weights  # four runs of width * lanes: both weights' sixteenths, and what those leave
    Py_ssize_t channels, height, width, rows_per_band
    Py_ssize_t* lane_of  # each channel of the result
    const float* mean
    float scale
    float* out
    char* scratch
    size_t scratch_bytes  # of each band


cdef inline void gather_words(
    const Planes* job, const uint8_t* row, uint8_t* left, uint8_t* right
) noexcept nogil:
    cdef const Pair* columns = job.columns
    cdef Py_ssize_t whole_words = job.whole_words, x
    for x in range(whole_words):
        memcpy(left + WORD * x, row + columns[x].first, WORD)
        if right:
            memcpy(right + WORD * x, row + columns[x].second, WORD)
    for x in range(whole_words, job.width):
        memcpy(left + WORD * x, row + columns[x].first, job.channels)
        if right:
            memcpy(right + WORD * x, row + columns[x].second, job.channels)


cdef inline int16_t blend_bytes(
    uint8_t left, uint8_t right, const int16_t* weights, Py_ssize_t run
) noexcept nogil:
    """As in blend_channels. With the weights in two parts, no sum needs more than 16 bits."""
    cdef int16_t coarse = left * weights[0] + right * weights[run]
    cdef int16_t fine = left * weights[2 * run] + right * weights[3 * run]
    return coarse + (fine >> 4)


cdef void blend_gathered(
    const Planes* job, const uint8_t* row, uint8_t* gathered, int16_t* out
) noexcept nogil:
    cdef Py_ssize_t run = job.width * job.lanes, i
    cdef const int16_t* weights = job.weights
    cdef const Pair* columns = job.columns
    if job.gathering == WORDS:
        gather_words(job, row, gathered, gathered + run)
        for i in range(run):
            out[i] = blend_bytes(gathered[i], gathered[run + i], weights + i, run)
        return
    for i in range(run):
        memcpy(gathered + 2 * i, row + columns[i].first, 2)
    for i in range(run):
        out[i] = blend_bytes(gathered[2 * i], gathered[2 * i + 1], weights + i, run)


cdef inline void to_plane(
    const Pixel* row, Py_ssize_t stride, Py_ssize_t count, float mean, float scale, float* out
) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(count):
        out[x] = (<float>row[x * stride] - mean) * scale


cdef void write_row(
    const Planes* job, const Pixel* row, Py_ssize_t stride, Py_ssize_t lane_stride, Py_ssize_t y
) noexcept nogil:
    cdef Py_ssize_t width = job.width, channel, lane, x
    cdef float scale = job.scale, mean
    cdef float* out
    cdef uint32_t word
    for channel in range(job.channels):
        lane = job.lane_of[channel]
        mean = job.mean[channel]
        out = job.out + (channel * job.height + y) * width
        if job.gathering == WORDS:
            for x in range(width):
                memcpy(&word, <const uint8_t*>row + WORD * x, WORD)
                out[x] = (<float><int>(word >> <int>(8 * lane) & 255) - mean) * scale
        elif stride == 1:
            to_plane(row + lane * lane_stride, 1, width, mean, scale, out)
        else:
            to_plane(row + lane * lane_stride, stride, width, mean, scale, out)


cdef inline void write_band(
    const Planes* job, Py_ssize_t band, Partial* two_rows, Pixel* new
) noexcept nogil:
    cdef Py_ssize_t run = job.width * job.lanes, first = band * job.rows_per_band, y, row
    cdef Py_ssize_t[2] held = [-1, -1]  # as in `bilinear`
    cdef const Pixel* old
    cdef Partial* blended
    cdef Pair rows
    for y in range(first, min(first + job.rows_per_band, job.height)):
        if not job.resizes:
            old = <const Pixel*>(job.picture + y * job.row_bytes)
            if job.gathering == WORDS:
                gather_words(job, <const uint8_t*>old, <uint8_t*>new, NULL)
                old = new
            write_row(job, old, job.pixel_stride, job.channel_stride, y)
            continue
        rows = pair_at(job.top + y, job.row_step, job.old_height, False)
        for row in range(rows.first, rows.second + 1):
            if held[row & 1] == row:
                continue
            held[row & 1] = row
            old = <const Pixel*>(job.picture + row * job.row_bytes)
            blended = two_rows + (row & 1) * run
            if job.gathering == NOTHING:
                blend_across(old, job.columns, job.width, job.lanes, job.channel_stride, blended)
            else:
                blend_gathered(job, <const uint8_t*>old, <uint8_t*>new, <int16_t*>blended)
        blend_down(
            two_rows + (rows.first & 1) * run, two_rows + (rows.second & 1) * run, rows, run, new
        )
        write_row(job, new, job.lanes, 1, y)


cdef void bytes_task(const void* untyped, int64_t band, void* unused) noexcept nogil:
    cdef const Planes* job = <const Planes*>untyped
    cdef int16_t* two_rows = <int16_t*>(job.scratch + band * job.scratch_bytes)
    write_band(job, band, two_rows, <uint8_t*>(two_rows + 2 * job.width * job.lanes))


cdef void floats_task(const void* untyped, int64_t band, void* unused) noexcept nogil:
    cdef const Planes* job = <const Planes*>untyped
    cdef float* two_rows = <float*>(job.scratch + band * job.scratch_bytes)
    write_band(job, band, two_rows, two_rows + 2 * job.width * job.lanes)


cdef void doubles_task(const void* untyped, int64_t band, void* unused) noexcept nogil:
    cdef const Planes* job = <const Planes*>untyped
    cdef double* two_rows = <double*>(job.scratch + band * job.scratch_bytes)
    write_band(job, band, two_rows, two_rows + 2 * job.width * job.lanes)


cdef void set_columns(Planes* job, Py_ssize_t old_width, double step, Py_ssize_t left) noexcept:
    cdef Py_ssize_t row_end = (old_width - 1) * job.pixel_stride + job.channels
    cdef Py_ssize_t run = job.width * job.lanes, x, i
    cdef Pair pair
    job.whole_words = 0
    for x in range(job.width):
        pair = pair_at(left + x, step, old_width, True)
        if not job.resizes:
            pair.first = pair.second = x
        if job.gathering == GREY_PAIRS and pair.first == old_width - 1:  # it has no right neighbour
            pair.first -= 1
            pair.first_fixed = 0
            pair.second_fixed = ONE
        pair.first *= job.pixel_stride
        pair.second *= job.pixel_stride
        job.columns[x] = pair
        job.whole_words += pair.second + WORD <= row_end
        for i in range(x * job.lanes, (x + 1) * job.lanes):
            job.weights[i] = pair.first_fixed >> 4
            job.weights[run + i] = pair.second_fixed >> 4
            job.weights[2 * run + i] = pair.first_fixed & 15
            job.weights[3 * run + i] = pair.second_fixed & 15


def to_planes(
    picture, float[:, :, ::1] out, const float[::1] mean, float scale, bint swaps,
    Py_ssize_t max_threads, steps=None, Py_ssize_t top=0, Py_ssize_t left=0,
):
    """out[c] = (picture[..., c] - mean[c]) * scale. If it `swaps`, channels 0 and 2 change places.

    With `steps`, the picture is first resized as by `bilinear`, and cut from `top` and `left` on.
    A `max_threads` of 0 leaves the number to the pool.
    """
    cdef Planes job
    cdef Py_ssize_t item_size = picture.itemsize, old_width, channel, source
    cdef double column_step
    job.old_height, old_width, job.channels = picture.shape
    job.row_bytes, job.pixel_stride, job.channel_stride = picture.strides
    job.pixel_stride //= item_size
    job.channel_stride //= item_size
    job.resizes = steps is not None
    job.row_step, column_step = steps or (1, 1)
    job.top = top
    job.height = out.shape[1]
    job.width = out.shape[2]
    job.mean = &mean[0]
    job.scale = scale
    job.out = &out[0, 0, 0]
    job.gathering = NOTHING
    if item_size == 1 and job.channels == job.pixel_stride == 1 and old_width > 1:
        job.gathering = GREY_PAIRS
    elif item_size == 1 and 1 < job.channels <= WORD and job.pixel_stride > 0:
        job.gathering = WORDS if abs(job.channel_stride) == 1 else NOTHING
    job.lanes = WORD if job.gathering == WORDS else job.channels
    job.rows_per_band = max(PIXELS_PER_BAND // job.width, <Py_ssize_t>MIN_ROWS_PER_BAND)
    if max_threads > 0:
        job.rows_per_band = max(job.rows_per_band, (job.height + max_threads - 1) // max_threads)

    cdef Py_ssize_t bands = (job.height + job.rows_per_band - 1) // job.rows_per_band
    cdef Py_ssize_t run = job.width * job.lanes
    cdef size_t table_bytes = in_lines(
        job.width * sizeof(Pair) + job.channels * sizeof(Py_ssize_t) + 4 * run * sizeof(int16_t)
    )
    job.scratch_bytes = in_lines(3 * run * max(item_size, 2))
    cdef uint8_t[::1] room = np.empty(table_bytes + bands * job.scratch_bytes, np.uint8)
    job.columns = <Pair*>&room[0]
    job.lane_of = <Py_ssize_t*>(job.columns + job.width)
    job.weights = <int16_t*>(job.lane_of + job.channels)
    job.scratch = <char*>&room[table_bytes]
    set_columns(&job, old_width, column_step, left)

    cdef bint is_reversed = job.gathering == WORDS and job.channel_stride < 0
    for channel in range(job.channels):
        source = 2 - channel if swaps and channel < 3 <= job.channels else channel
        job.lane_of[channel] = job.channels - 1 - source if is_reversed else source
    cdef Task task = bytes_task if item_size == 1 else floats_task
    cdef Py_buffer view
    PyObject_GetBuffer(picture, &view, PyBUF_STRIDES)
    job.picture = <const char*>view.buf - (job.channels - 1 if is_reversed else 0)
    with nogil:
        run_job(doubles_task if item_size == sizeof(double) else task, &job, bands)
    PyBuffer_Release(&view)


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
