# A picture becomes a net's planes in bands of rows. Where they are adjacent bytes, the pixels that
# a row needs are first gathered side by side, so that all the arithmetic runs on vectors.

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int16_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from pycaffe_lite.backend.cpu._plan cimport Task, in_lines, run_job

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
