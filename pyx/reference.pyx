"""The reference path: convolution as im2col and GEMM on cache-sized tiles, and plain GEMM.

Each of our threads calls BLAS on its own tile, so BLAS must be held to one thread meanwhile.
"""

from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from pycaffe_lite.backend.cpu._columns cimport Windows, describe_object, transfer
from pycaffe_lite.backend.cpu._plan cimport Address, Call, JobList, add_job, call_on
from pycaffe_lite.blas cimport gemm

cdef extern from "runtime/partials.h" nogil:
    ctypedef struct Partials:
        void* arrays

    Partials reserve_partials(
        JobList* jobs, void* total, int64_t parts, int64_t length, size_t item_size
    )
    void clear_partials(JobList* jobs, Partials partials)
    void add_partials(JobList* jobs, Partials partials)

cdef enum Direction:  # the values of ops.Direction
    FORWARD
    BACKWARD_DATA
    BACKWARD_WEIGHTS

cdef struct Tiling:
    Py_ssize_t images, groups, channels, filters  # the last two are per group
    Py_ssize_t channel_block, filter_block, position_block, parts
    Direction direction
    bint pointwise  # the image is its own column matrix
    bint pads  # every forward product has position_block columns, so that all sum in one order

cdef struct Convolution:
    Tiling tiling
    Windows windows
    void* image
    void* weights
    void* bias
    void* output
    void* partials
    bint single


cdef inline Py_ssize_t blocks(Py_ssize_t size, Py_ssize_t block) noexcept nogil:
    return (size + block - 1) // block


cdef inline void fill_rows(
    floating* to, Py_ssize_t rows, Py_ssize_t length, Py_ssize_t stride, const floating* values,
) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef floating value
    for row in range(rows):
        value = values[row] if values else 0
        for i in range(length):
            to[row * stride + i] = value


cdef inline floating* columns_of(
    const Convolution* job, floating* image, Py_ssize_t channels, Py_ssize_t first,
    Py_ssize_t count, floating* scratch, Py_ssize_t* stride,
) noexcept nogil:
    if job.tiling.pointwise:
        stride[0] = job.windows.pixels
        return image + first
    transfer(&job.windows, image, scratch, channels, first, first + count, False)
    stride[0] = count
    return scratch


cdef void widen_rows(
    floating* rows, Py_ssize_t count, Py_ssize_t length, Py_ssize_t wider,
) noexcept nogil:
    """In place, with zeros."""
    cdef Py_ssize_t row
    for row in reversed(range(count if length < wider else 0)):
        memmove(rows + row * wider, rows + row * length, length * sizeof(floating))
        fill_rows(rows + row * wider + length, 1, wider - length, 0, <floating*>NULL)


cdef void forward(const Convolution* job, Py_ssize_t task, floating* scratch) noexcept nogil:
    cdef Tiling t = job.tiling
    cdef Py_ssize_t taps = job.windows.taps, positions = job.windows.positions
    cdef Py_ssize_t m = task % blocks(t.filters, t.filter_block) * t.filter_block
    task //= blocks(t.filters, t.filter_block)
    cdef Py_ssize_t first = task % blocks(positions, t.position_block) * t.position_block
    cdef Py_ssize_t slab = task // blocks(positions, t.position_block)  # image and group
    cdef Py_ssize_t count = min(t.position_block, positions - first)
    cdef Py_ssize_t rows = min(t.filter_block, t.filters - m)
    cdef Py_ssize_t filter = slab % t.groups * t.filters + m, channel = 0, channels, stride
    cdef floating* out = <floating*>job.output + (slab * t.filters + m) * positions + first
    cdef floating* image
    cdef floating* columns
    cdef floating* sums = scratch + t.channel_block * taps * t.position_block if t.pads else out
    cdef Py_ssize_t width = t.position_block if t.pads else count
    cdef Py_ssize_t sums_stride = width if t.pads else positions
    cdef Py_ssize_t row
    fill_rows(sums, rows, width, sums_stride, <floating*>job.bias + filter if job.bias else NULL)
    while channel < t.channels:
        channels = min(t.channel_block, t.channels - channel)
        image = <floating*>job.image + (slab * t.channels + channel) * job.windows.pixels
        columns = columns_of(job, image, channels, first, count, scratch, &stride)
        if t.pads:
            widen_rows(columns, channels * taps, count, width)
            stride = width
        gemm(False, False, rows, width, channels * taps, <floating>1,
             <floating*>job.weights + (filter * t.channels + channel) * taps, t.channels * taps,
             columns, stride, <floating>1, sums, sums_stride)
        channel += channels
    for row in range(rows if t.pads else 0):
        memcpy(out + row * positions, sums + row * width, count * sizeof(floating))


cdef void backward_data(const Convolution* job, Py_ssize_t task, floating* scratch) noexcept nogil:
    cdef Tiling t = job.tiling
    cdef Py_ssize_t taps = job.windows.taps, positions = job.windows.positions
    cdef Py_ssize_t pixels = job.windows.pixels, first = 0, count
    cdef Py_ssize_t channel = task % blocks(t.channels, t.channel_block) * t.channel_block
    cdef Py_ssize_t slab = task // blocks(t.channels, t.channel_block), group = slab % t.groups
    cdef Py_ssize_t channels = min(t.channel_block, t.channels - channel)
    cdef floating* image = <floating*>job.image + (slab * t.channels + channel) * pixels
    cdef floating* weights = (
        <floating*>job.weights + (group * t.filters * t.channels + channel) * taps
    )
    cdef floating* bias = <floating*>job.bias + group * t.channels + channel if job.bias else NULL
    fill_rows(image, channels, pixels, pixels, bias)
    while first < positions:
        count = min(t.position_block, positions - first)
        gemm(True, False, channels * taps, count, t.filters, <floating>1,
             weights, t.channels * taps,
             <floating*>job.output + slab * t.filters * positions + first, positions,
             <floating>t.pointwise, image + first if t.pointwise else scratch,
             pixels if t.pointwise else count)
        if not t.pointwise:
            transfer(&job.windows, image, scratch, channels, first, first + count, True)
        first += count


cdef void backward_weights(
    const Convolution* job, Py_ssize_t task, floating* scratch
) noexcept nogil:
    cdef Tiling t = job.tiling
    cdef Py_ssize_t taps = job.windows.taps, positions = job.windows.positions
    cdef Py_ssize_t channel = task % blocks(t.channels, t.channel_block) * t.channel_block
    task //= blocks(t.channels, t.channel_block)
    cdef Py_ssize_t group = task % t.groups, part = task // t.groups
    cdef Py_ssize_t channels = min(t.channel_block, t.channels - channel)
    cdef Py_ssize_t per_image = blocks(positions, t.position_block), tiles = t.images * per_image
    cdef Py_ssize_t tile, slab, first, count, stride
    cdef floating* image
    cdef floating* columns
    cdef floating* sums = <floating*>job.weights
    if part:
        sums = <floating*>job.partials + (part - 1) * weight_count(job)
    sums += (group * t.filters * t.channels + channel) * taps
    for tile in range(tiles * part // t.parts, tiles * (part + 1) // t.parts):
        slab, first = tile // per_image * t.groups + group, tile % per_image * t.position_block
        count = min(t.position_block, positions - first)
        image = <floating*>job.image + (slab * t.channels + channel) * job.windows.pixels
        columns = columns_of(job, image, channels, first, count, scratch, &stride)
        gemm(False, True, t.filters, channels * taps, count, <floating>1,
             <floating*>job.output + slab * t.filters * positions + first, positions,
             columns, stride, <floating>1, sums, t.channels * taps)


cdef inline Py_ssize_t weight_count(const Convolution* job) noexcept nogil:
    return job.tiling.groups * job.tiling.filters * job.tiling.channels * job.windows.taps


cdef inline void convolve(const Convolution* job, int64_t task, floating* scratch) noexcept nogil:
    if job.tiling.direction == FORWARD:
        forward(job, task, scratch)
    elif job.tiling.direction == BACKWARD_DATA:
        backward_data(job, task, scratch)
    else:
        backward_weights(job, task, scratch)


cdef void convolution_task(const void* job, int64_t task, void* scratch) noexcept nogil:
    if (<const Convolution*>job).single:
        convolve(<const Convolution*>job, task, <float*>scratch)
    else:
        convolve(<const Convolution*>job, task, <double*>scratch)


cdef void convolution_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Convolution job = (<const Convolution*>plan)[0]
    cdef Tiling t = job.tiling
    cdef size_t item = sizeof(float) if job.single else sizeof(double)
    cdef size_t scratch = t.channel_block * job.windows.taps * t.position_block * item
    cdef Py_ssize_t tasks = t.groups * (t.parts if t.direction == BACKWARD_WEIGHTS else t.images)
    if t.pads:
        scratch += t.filter_block * t.position_block * item
    if t.direction == FORWARD:
        tasks *= blocks(job.windows.positions, t.position_block)
        tasks *= blocks(t.filters, t.filter_block)
    else:
        tasks *= blocks(t.channels, t.channel_block)
    job.image = operands[0]
    job.weights = operands[1]
    job.bias = operands[2]
    job.output = operands[3]
    cdef Partials partials = reserve_partials(jobs, job.weights, t.parts, weight_count(&job), item)
    job.partials = partials.arrays
    clear_partials(jobs, partials)
    add_job(jobs, convolution_task, &job, sizeof(job), tasks, scratch)
    add_partials(jobs, partials)


def convolution(Tiling tiling, op):
    """For Convolve of ir/ops.py, with no more of its epilogue than the bias."""
    cdef Convolution plan
    plan.tiling = tiling
    plan.windows = describe_object(op.windows, op.force_nd)
    plan.single = op.image.dtype.itemsize == 4
    operands = op.image, op.weights, op.epilogue.bias, op.output
    cdef Call call = call_on("reference", convolution_kernel, &plan, sizeof(plan), operands)
    call.uses_blas = True
    return call


cdef struct ProductShape:
    Py_ssize_t m, n, k, a_stride, b_stride, c_stride, m_block, n_block
    bint trans_a, trans_b, accumulate

cdef struct Product:
    ProductShape shape
    void* a
    void* b
    void* c
    bint single


cdef inline void multiply(const Product* job, int64_t task, floating* c) noexcept nogil:
    cdef ProductShape s = job.shape
    cdef Py_ssize_t row = task // blocks(s.n, s.n_block) * s.m_block
    cdef Py_ssize_t column = task % blocks(s.n, s.n_block) * s.n_block
    gemm(s.trans_a, s.trans_b, min(s.m_block, s.m - row), min(s.n_block, s.n - column), s.k,
         <floating>1, <floating*>job.a + (row if s.trans_a else row * s.a_stride), s.a_stride,
         <floating*>job.b + (column * s.b_stride if s.trans_b else column), s.b_stride,
         <floating>s.accumulate, c + row * s.c_stride + column, s.c_stride)


cdef void product_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Product* job = <const Product*>untyped
    if job.single:
        multiply(job, task, <float*>job.c)
    else:
        multiply(job, task, <double*>job.c)


cdef void product_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Product job = (<const Product*>plan)[0]
    cdef ProductShape s = job.shape
    job.a = operands[0]
    job.b = operands[1]
    job.c = operands[2]
    add_job(
        jobs, product_task, &job, sizeof(job), blocks(s.m, s.m_block) * blocks(s.n, s.n_block), 0
    )


def product(ProductShape shape, a, b, c):
    cdef Product plan
    plan.shape = shape
    plan.single = c.dtype.itemsize == 4
    cdef Call call = call_on("blas", product_kernel, &plan, sizeof(plan), (a, b, c))
    call.uses_blas = True
    return call
