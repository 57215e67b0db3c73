"""Calls that take their places from an array: Gather and BoxPool of ir/ops.py."""

from cython cimport floating
from libc.float cimport FLT_MAX
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on

cdef enum:
    ELEMENTS_PER_TASK = 8192

cdef enum:
    TAKE, ADD, PUT

cdef struct Rows:
    Py_ssize_t batch, height, width, given, index_stride, per_task
    int action
    bint single
    void* table
    void* indices
    void* rows

cdef struct Boxes:
    Py_ssize_t images, channels, height, width, regions, outputs, bin_rows, bin_columns
    bint single, backward
    void* image
    void* samples
    void* rows
    void* columns
    void* pooled
    int32_t* winners


cdef inline Py_ssize_t clamped(double index, Py_ssize_t last) noexcept nogil:
    """NaN gives 0."""
    return <Py_ssize_t>min(index, <double>last) if index > 0 else 0


cdef inline void move_rows(const Rows* job, Py_ssize_t batch, floating* tables) noexcept nogil:
    cdef const floating* indices = <floating*>job.indices + batch * job.index_stride
    cdef floating* row = <floating*>job.rows + batch * job.given * job.width
    cdef floating* held
    cdef Py_ssize_t i, x, width = job.width
    for i in range(job.given):
        held = tables + (batch * job.height + clamped(indices[i], job.height - 1)) * width
        if job.action == TAKE:
            for x in range(width):
                row[x] = held[x]
        else:
            for x in range(width):
                held[x] = held[x] + row[x] if job.action == ADD else row[x]
        row += width


cdef void rows_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Rows* job = <const Rows*>untyped
    cdef Py_ssize_t batch
    for batch in range(task * job.per_task, min((task + 1) * job.per_task, job.batch)):
        if job.single:
            move_rows(job, batch, <float*>job.table)
        else:
            move_rows(job, batch, <double*>job.table)


cdef void rows_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Rows job = (<const Rows*>plan)[0]
    job.table = operands[0]
    job.indices = operands[1]
    job.rows = operands[2]
    add_job(jobs, rows_task, &job, sizeof(job), (job.batch + job.per_task - 1) // job.per_task, 0)


def bind_gather(op):
    cdef Rows plan
    plan.batch, plan.height, plan.width = op.table.shape
    plan.given = op.rows.shape[1]
    plan.index_stride = 0 if len(op.indices.shape) == 1 else plan.given
    plan.per_task = 1 + ELEMENTS_PER_TASK // (plan.given * plan.width)
    plan.action = ["take", "add", "put"].index(op.action)
    plan.single = op.table.dtype.itemsize == 4
    return call_on("gather", rows_kernel, &plan, sizeof(plan), (op.table, op.indices, op.rows))


cdef inline void visit_bin(
    const Boxes* job, floating* plane, Py_ssize_t region, Py_ssize_t place
) noexcept nogil:
    cdef Py_ssize_t bins = job.bin_rows * job.bin_columns, y, x
    cdef Py_ssize_t at = region * job.outputs * bins + place
    cdef floating* pooled = <floating*>job.pooled + at
    cdef const floating* ys = <floating*>job.rows + region * job.bin_rows
    cdef const floating* xs = <floating*>job.columns + region * job.bin_columns
    ys, xs = ys + place % bins // job.bin_columns, xs + place % job.bin_columns
    cdef Py_ssize_t top = clamped(ys[0], job.height), left = clamped(xs[0], job.width)
    cdef Py_ssize_t bottom = clamped(ys[job.regions * job.bin_rows], job.height)
    cdef Py_ssize_t right = clamped(xs[job.regions * job.bin_columns], job.width)
    cdef Py_ssize_t area = max(bottom - top, 0) * max(right - left, 0)
    cdef double result = -FLT_MAX if job.winners and area else 0
    cdef int32_t winner = -1
    if job.backward and job.winners:
        if 0 <= job.winners[at] < job.height * job.width:
            plane[job.winners[at]] += pooled[0]
        return
    for y in range(top, bottom):
        for x in range(y * job.width + left, y * job.width + right):
            if job.backward:
                plane[x] += pooled[0] / area
            elif not job.winners:
                result += plane[x]
            elif plane[x] > result:
                result, winner = plane[x], x
    if job.winners:
        pooled[0], job.winners[at] = <floating>result, winner
    elif not job.backward:
        pooled[0] = <floating>(result / max(area, 1))


cdef inline void visit_channel(const Boxes* job, Py_ssize_t c, floating* image) noexcept nogil:
    cdef Py_ssize_t pixels = job.height * job.width, region, sample, place
    cdef Py_ssize_t bins = job.bin_rows * job.bin_columns if job.winners else 1
    for sample in range(job.images if job.backward else 0):
        memset(image + (sample * job.channels + c) * pixels, 0, pixels * sizeof(floating))
    for region in range(job.regions):
        sample = clamped((<floating*>job.samples)[region], job.images - 1)
        for place in range(c * bins, (c + 1) * bins):
            visit_bin(job, image + (sample * job.channels + c) * pixels, region, place)


cdef void boxes_task(const void* untyped, int64_t channel, void* scratch) noexcept nogil:
    cdef const Boxes* job = <const Boxes*>untyped
    if job.single:
        visit_channel(job, channel, <float*>job.image)
    else:
        visit_channel(job, channel, <double*>job.image)


cdef void boxes_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Boxes job = (<const Boxes*>plan)[0]
    job.image = operands[0]
    job.samples = operands[1]
    job.rows = operands[2]
    job.columns = operands[3]
    job.pooled = operands[4]
    job.winners = <int32_t*>operands[5]
    add_job(jobs, boxes_task, &job, sizeof(job), job.channels, 0)


def bind_box_pool(op):
    cdef Boxes plan
    plan.images, plan.channels, plan.height, plan.width = op.image.shape
    plan.regions, plan.outputs, plan.bin_rows, plan.bin_columns = op.pooled.shape
    plan.single = op.image.dtype.itemsize == 4
    plan.backward = op.to_image
    operands = op.image, op.samples, op.rows, op.columns, op.pooled, op.winners
    return call_on("box_pool", boxes_kernel, &plan, sizeof(plan), operands)
