"""SSD's Normalize on NHWC images: each pixel's channels are read twice while they are in L1."""

from libc.math cimport sqrtf
from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._plan cimport Address, Call, JobList, add_job, fixed_buffer, new_call
from pycaffe_lite.backend.cpu._views cimport View, count_of
from pycaffe_lite.backend.cpu.inference._reshape cimport Node, Planner

cdef enum:
    VALUES_PER_TASK = 8192
    SUMS = 16  # side by side, so that the compiler may use vectors

cdef struct Normalization:
    int64_t pixels, pixels_per_task, channels, input_stride, output_stride
    float eps
    const float* input
    const float* scale
    float* output


cdef inline float sum_of_squares(const float* values, int64_t count) noexcept nogil:
    cdef float[SUMS] sums
    cdef float total = 0
    cdef int64_t block, i
    for i in range(SUMS):
        sums[i] = 0
    for block in range(count // SUMS):
        for i in range(SUMS):
            sums[i] += values[block * SUMS + i] * values[block * SUMS + i]
    for i in range(SUMS // 4):
        total += (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12])
    for i in range(count - count % SUMS, count):
        total += values[i] * values[i]
    return total


cdef void pixels_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Normalization* job = <const Normalization*>untyped
    cdef int64_t first = task * job.pixels_per_task, channels = job.channels, pixel, i
    cdef const float* scale = job.scale
    cdef const float* x
    cdef float* y
    cdef float gain
    for pixel in range(first, min(first + job.pixels_per_task, job.pixels)):
        x = job.input + pixel * job.input_stride
        y = job.output + pixel * job.output_stride
        gain = <float>1 / sqrtf(sum_of_squares(x, channels) + job.eps)
        for i in range(channels):
            y[i] = x[i] * gain * scale[i]


cdef void kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Normalization job = (<const Normalization*>plan)[0]
    job.input = <const float*>operands[0]
    job.output = <float*>operands[1]
    job.scale = <const float*>operands[2]
    cdef int64_t tasks = (job.pixels + job.pixels_per_task - 1) // job.pixels_per_task
    add_job(jobs, pixels_task, &job, sizeof(job), tasks, 0)


cdef class NormalizeNode(Node):
    cdef Normalization plan
    cdef object scale

    def __init__(self, described, inputs, outputs, form, scale):
        """`scale` has a value for each channel."""
        super().__init__(described, inputs, outputs)
        self.scale = fixed_buffer(scale)
        self.plan.channels = len(scale)
        self.plan.pixels_per_task = 1 + VALUES_PER_TASK // self.plan.channels
        self.plan.eps = form.eps

    cdef bint infer(self) except -1:
        self.result.shape = self.source.shape
        return self.source.shape.sizes[1] == self.plan.channels

    cdef int emit(self, Planner planner) except -1:
        # A shared scale also suits other numbers of channels.
        cdef bint fits = self.source.may_be_nhwc() and self.infer()
        if not fits or (self.source.nhwc is None and not self.result.wants_nhwc):
            return Node.emit(self, planner)
        cdef View x = planner.read(self.source, True), y = planner.written(self.result, True)
        self.plan.pixels = count_of(&x.shape) // self.plan.channels
        self.plan.input_stride = x.pixel_stride()
        self.plan.output_stride = y.pixel_stride()
        cdef Call call = new_call("normalize", kernel, &self.plan, sizeof(self.plan), 3)
        x.add_to(call, False)
        y.add_to(call, True)
        call.add(self.scale, 0)
        call.keeps_denormals = True
        return planner.add(call, True)
