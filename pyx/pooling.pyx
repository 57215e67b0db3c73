"""Pooling and its gradient, one window at a time, in either dtype."""

from cython cimport floating
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on

cdef struct Sizes:
    Py_ssize_t planes, plane_block
    Py_ssize_t input[2]
    Py_ssize_t output[2]
    Py_ssize_t kernel[2]
    Py_ssize_t stride[2]
    Py_ssize_t pad[2]
    bint is_max

cdef struct Pooling:
    Sizes plan
    void* image
    void* pooled
    int32_t* winners
    bint single, backward

cdef struct Extent:
    Py_ssize_t first, last, padded_size


cdef inline Extent extent(const Sizes* plan, int axis, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t start = index * plan.stride[axis] - plan.pad[axis]
    cdef Py_ssize_t stop = min(start + plan.kernel[axis], plan.input[axis] + plan.pad[axis])
    return Extent(max(start, 0), min(stop, plan.input[axis]), stop - start)


cdef void pool(const Sizes* plan, floating* image, floating* out, int32_t* winners) noexcept nogil:
    cdef Py_ssize_t row, column, y, x, at = 0, width = plan.input[1]
    cdef Extent ys, xs
    cdef double result
    cdef int32_t winner
    for row in range(plan.output[0]):
        ys = extent(plan, 0, row)
        for column in range(plan.output[1]):
            xs = extent(plan, 1, column)
            result, winner = -FLT_MAX if plan.is_max else 0, -1
            for y in range(ys.first, ys.last):
                for x in range(y * width + xs.first, y * width + xs.last):
                    if not plan.is_max:
                        result += image[x]
                    elif image[x] > result:
                        result, winner = image[x], x
            if ys.first >= ys.last or xs.first >= xs.last:
                result = 0
            elif not plan.is_max:
                result /= ys.padded_size * xs.padded_size
            out[at] = <floating>result
            if winners:
                winners[at] = winner
            at += 1


cdef void unpool(
    const Sizes* plan, floating* image, floating* out, int32_t* winners
) noexcept nogil:
    cdef Py_ssize_t row, column, y, x, at, width = plan.input[1]
    cdef Extent ys, xs
    cdef floating share
    memset(image, 0, plan.input[0] * width * sizeof(floating))
    if plan.is_max:
        for at in range(plan.output[0] * plan.output[1]):
            if 0 <= winners[at] < plan.input[0] * width:
                image[winners[at]] += out[at]
        return
    for row in range(plan.output[0]):
        ys = extent(plan, 0, row)
        for column in range(plan.output[1]):
            xs = extent(plan, 1, column)
            share = out[row * plan.output[1] + column] / (ys.padded_size * xs.padded_size)
            for y in range(ys.first, ys.last):
                for x in range(y * width + xs.first, y * width + xs.last):
                    image[x] += share


cdef inline void visit(const Pooling* job, int64_t task, floating* images) noexcept nogil:
    cdef const Sizes* plan = &job.plan
    cdef Py_ssize_t plane, windows = plan.output[0] * plan.output[1]
    cdef floating* image
    cdef int32_t* winners
    for plane in range(task * plan.plane_block, min((task + 1) * plan.plane_block, plan.planes)):
        image = images + plane * plan.input[0] * plan.input[1]
        winners = job.winners + plane * windows if job.winners else NULL
        if job.backward:
            unpool(plan, image, <floating*>job.pooled + plane * windows, winners)
        else:
            pool(plan, image, <floating*>job.pooled + plane * windows, winners)


cdef void pooling_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Pooling* job = <const Pooling*>untyped
    if job.single:
        visit(job, task, <float*>job.image)
    else:
        visit(job, task, <double*>job.image)


cdef void pooling_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Pooling job = (<const Pooling*>plan)[0]
    cdef Py_ssize_t block = job.plan.plane_block
    job.image = operands[0]
    job.pooled = operands[1]
    job.winners = <int32_t*>operands[2]
    add_job(jobs, pooling_task, &job, sizeof(job), (job.plan.planes + block - 1) // block, 0)


def bind(Sizes sizes, op):
    cdef Pooling plan
    plan.plan = sizes
    plan.single = op.image.dtype.itemsize == 4
    plan.backward = op.to_image
    return call_on("pool", pooling_kernel, &plan, sizeof(plan), (op.image, op.pooled, op.winners))
