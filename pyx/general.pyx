"""The general path: convolution as im2col and GEMM on cache-sized tiles, and plain GEMM.

Each of our threads calls BLAS on its own tile, so BLAS must be held to one thread meanwhile.
"""

from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memset

from pycaffe_lite.backend.cpu._columns cimport Windows, describe_object, transfer
from pycaffe_lite.backend.cpu._threads cimport Call, shared_pool
from pycaffe_lite.blas cimport gemm

cdef enum Direction:  # the values of ops.Direction
    TO_OUTPUT
    TO_IMAGE
    TO_WEIGHTS

cdef struct Tiling:
    Py_ssize_t images, groups, channels, filters  # the last two are per group
    Py_ssize_t channel_block, filter_block, position_block, parts
    Direction direction
    bint pointwise  # the image is its own column matrix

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
    floating* to, Py_ssize_t rows, Py_ssize_t length, Py_ssize_t pitch, const floating* values,
) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef floating value
    for row in range(rows):
        value = values[row] if values else 0
        for i in range(length):
            to[row * pitch + i] = value


cdef inline floating* columns_of(
    const Convolution* job, floating* image, Py_ssize_t channels, Py_ssize_t first,
    Py_ssize_t count, floating* scratch, Py_ssize_t* pitch,
) noexcept nogil:
    if job.tiling.pointwise:
        pitch[0] = job.windows.pixels
        return image + first
    transfer(&job.windows, image, scratch, channels, first, first + count, False)
    pitch[0] = count
    return scratch


cdef void to_output(const Convolution* job, Py_ssize_t task, floating* scratch) noexcept nogil:
    cdef Tiling t = job.tiling
    cdef Py_ssize_t taps = job.windows.taps, positions = job.windows.positions
    cdef Py_ssize_t m = task % blocks(t.filters, t.filter_block) * t.filter_block
    task //= blocks(t.filters, t.filter_block)
    cdef Py_ssize_t first = task % blocks(positions, t.position_block) * t.position_block
    cdef Py_ssize_t slab = task // blocks(positions, t.position_block)  # image and group
    cdef Py_ssize_t count = min(t.position_block, positions - first)
    cdef Py_ssize_t rows = min(t.filter_block, t.filters - m)
    cdef Py_ssize_t filter = slab % t.groups * t.filters + m, channel = 0, channels, pitch
    cdef floating* out = <floating*>job.output + (slab * t.filters + m) * positions + first
    cdef floating* image
    cdef floating* columns
    fill_rows(out, rows, count, positions, <floating*>job.bias + filter if job.bias else NULL)
    while channel < t.channels:
        channels = min(t.channel_block, t.channels - channel)
        image = <floating*>job.image + (slab * t.channels + channel) * job.windows.pixels
        columns = columns_of(job, image, channels, first, count, scratch, &pitch)
        gemm(False, False, rows, count, channels * taps, <floating>1,
             <floating*>job.weights + (filter * t.channels + channel) * taps, t.channels * taps,
             columns, pitch, <floating>1, out, positions)
        channel += channels


cdef void to_image(const Convolution* job, Py_ssize_t task, floating* scratch) noexcept nogil:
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


cdef void to_weights(const Convolution* job, Py_ssize_t task, floating* scratch) noexcept nogil:
    cdef Tiling t = job.tiling
    cdef Py_ssize_t taps = job.windows.taps, positions = job.windows.positions
    cdef Py_ssize_t channel = task % blocks(t.channels, t.channel_block) * t.channel_block
    task //= blocks(t.channels, t.channel_block)
    cdef Py_ssize_t group = task % t.groups, part = task // t.groups
    cdef Py_ssize_t channels = min(t.channel_block, t.channels - channel)
    cdef Py_ssize_t per_image = blocks(positions, t.position_block), tiles = t.images * per_image
    cdef Py_ssize_t tile, slab, first, count, pitch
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
        columns = columns_of(job, image, channels, first, count, scratch, &pitch)
        gemm(False, True, t.filters, channels * taps, count, <floating>1,
             <floating*>job.output + slab * t.filters * positions + first, positions,
             columns, pitch, <floating>1, sums, t.channels * taps)


cdef inline Py_ssize_t weight_count(const Convolution* job) noexcept nogil:
    return job.tiling.groups * job.tiling.filters * job.tiling.channels * job.windows.taps


cdef inline void convolve(const Convolution* job, int64_t task, floating* scratch) noexcept nogil:
    if job.tiling.direction == TO_OUTPUT:
        to_output(job, task, scratch)
    elif job.tiling.direction == TO_IMAGE:
        to_image(job, task, scratch)
    else:
        to_weights(job, task, scratch)


cdef void convolution_task(const void* job, int64_t task, void* scratch) noexcept nogil:
    if (<const Convolution*>job).single:
        convolve(<const Convolution*>job, task, <float*>scratch)
    else:
        convolve(<const Convolution*>job, task, <double*>scratch)


cdef void add_parts(const Convolution* job, floating* weights) noexcept nogil:
    cdef Py_ssize_t part, i, count = weight_count(job)
    for part in range(job.tiling.parts - 1):
        for i in range(count):
            weights[i] += (<floating*>job.partials)[part * count + i]


cdef class ConvolutionCall(Call):
    cdef Convolution job

    def __init__(self, tiling, windows, force_nd, image, weights, bias, output):
        self.job.tiling = tiling
        self.job.windows = describe_object(windows, force_nd)
        self.job.image, self.job.output = self.hold(image), self.hold(output)
        self.job.weights, self.job.bias = self.hold(weights), self.hold(bias)
        self.job.single = image.itemsize == 4

    cdef int run(self) noexcept nogil:
        cdef Convolution job = self.job
        cdef Tiling t = job.tiling
        cdef size_t item = sizeof(float) if job.single else sizeof(double)
        cdef size_t partial_bytes = (t.parts - 1) * weight_count(&job) * item
        cdef Py_ssize_t tasks = t.groups * (t.parts if t.direction == TO_WEIGHTS else t.images)
        if t.direction == TO_OUTPUT:
            tasks *= blocks(job.windows.positions, t.position_block)
            tasks *= blocks(t.filters, t.filter_block)
        else:
            tasks *= blocks(t.channels, t.channel_block)
        job.partials = shared_pool().workspace(partial_bytes)
        if not job.partials:
            return -1
        memset(job.partials, 0, partial_bytes)
        if shared_pool().run(convolution_task, &job, tasks,
                             t.channel_block * job.windows.taps * t.position_block * item):
            return -1
        if job.single:
            add_parts(&job, <float*>job.weights)
        else:
            add_parts(&job, <double*>job.weights)
        return 0


cdef struct ProductShape:
    Py_ssize_t m, n, k, a_pitch, b_pitch, c_pitch, m_block, n_block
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
         <floating>1, <floating*>job.a + (row if s.trans_a else row * s.a_pitch), s.a_pitch,
         <floating*>job.b + (column * s.b_pitch if s.trans_b else column), s.b_pitch,
         <floating>s.accumulate, c + row * s.c_pitch + column, s.c_pitch)


cdef void product_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Product* job = <const Product*>untyped
    if job.single:
        multiply(job, task, <float*>job.c)
    else:
        multiply(job, task, <double*>job.c)


cdef class ProductCall(Call):
    cdef Product job

    def __init__(self, shape, a, b, c):
        self.job.shape = shape
        self.job.a, self.job.b, self.job.c = self.hold(a), self.hold(b), self.hold(c)
        self.job.single = c.itemsize == 4

    cdef int run(self) noexcept nogil:
        cdef ProductShape s = self.job.shape
        return shared_pool().run(
            product_task, &self.job, blocks(s.m, s.m_block) * blocks(s.n, s.n_block), 0
        )
