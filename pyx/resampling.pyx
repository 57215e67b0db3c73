"""The Resample of ir/ops.py, in bands of new rows.

An old row is resized across when a band first needs it, and kept while the next rows do. A pixel is
a run of `inner` values: all its channels if they are adjacent in both arrays, and otherwise one.
"""

from cython cimport floating
from libc.stdint cimport int64_t

import numpy as np

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on, in_lines

cdef enum:
    VALUES_PER_TASK = 32768
    MIN_ROWS_PER_TASK = 8

cdef struct Image:
    char* start
    int64_t strides[4]

cdef struct Taps:
    int64_t count, length
    const int64_t* indices  # (count, length)
    const void* weights

cdef struct Resampling:
    Image old, new
    Taps rows, columns
    int64_t images, planes, inner, bands, rows_per_band, item_size


cdef inline void resize_across(
    const Resampling* job, const floating* old, int64_t inner, floating* line
) noexcept nogil:
    cdef const floating* weights = <const floating*>job.columns.weights
    cdef const int64_t* indices = job.columns.indices
    cdef int64_t width = job.columns.length, stride = job.old.strides[3], tap, x, i
    cdef const floating* pixel
    cdef floating weight
    for i in range(width * inner):
        line[i] = 0
    for tap in range(job.columns.count):
        for x in range(width):
            weight = weights[tap * width + x]
            if weight:  # a NaN that has no weight does no harm
                pixel = old + indices[tap * width + x] * stride
                for i in range(inner):
                    line[x * inner + i] += pixel[i] * weight


cdef inline void add_run(
    const floating* run, floating weight, bint is_first, int64_t count, floating* out
) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        out[i] = run[i] * weight if is_first else out[i] + run[i] * weight


cdef void add_line(
    const Resampling* job, const floating* line, floating weight, bint is_first, floating* out
) noexcept nogil:
    cdef int64_t inner = job.inner, stride = job.new.strides[3], x
    if stride == inner:
        add_run(line, weight, is_first, job.columns.length * inner, out)
        return
    for x in range(job.columns.length):
        add_run(line + x * inner, weight, is_first, inner, out + x * stride)


cdef inline int64_t plane_offset(const Image* image, int64_t number, int64_t planes) noexcept nogil:
    return number // planes * image.strides[0] + number % planes * image.strides[1]


cdef void resize_band(
    const Resampling* job, int64_t task, int64_t* held, floating* lines
) noexcept nogil:
    """`held` tells which old row each of the `lines` has. The last line is for zeros."""
    cdef int64_t plane = task // job.bands, first = task % job.bands * job.rows_per_band
    cdef int64_t taps = job.rows.count, height = job.rows.length, y, tap, row, i
    cdef int64_t length = job.columns.length * job.inner
    cdef const floating* old = <floating*>job.old.start + plane_offset(&job.old, plane, job.planes)
    cdef floating* new = <floating*>job.new.start + plane_offset(&job.new, plane, job.planes)
    cdef floating* line
    cdef floating weight
    cdef bint is_first
    for tap in range(taps):
        held[tap] = -1
    for y in range(first, min(first + job.rows_per_band, height)):
        is_first = True
        for tap in range(taps):
            weight = (<const floating*>job.rows.weights)[tap * height + y]
            if not weight:
                continue
            row = job.rows.indices[tap * height + y]
            line = lines + row % taps * length
            if held[row % taps] != row and job.inner == 1:
                resize_across(job, old + row * job.old.strides[2], 1, line)
            elif held[row % taps] != row:
                resize_across(job, old + row * job.old.strides[2], job.inner, line)
            held[row % taps] = row
            add_line(job, line, weight, is_first, new + y * job.new.strides[2])
            is_first = False
        if is_first:
            line = lines + taps * length
            for i in range(length):
                line[i] = 0
            add_line(job, line, 0, True, new + y * job.new.strides[2])


cdef void band_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Resampling* job = <const Resampling*>untyped
    cdef char* lines = <char*>scratch + in_lines(job.rows.count * sizeof(int64_t))
    if job.item_size == sizeof(float):
        resize_band(job, task, <int64_t*>scratch, <float*>lines)
    else:
        resize_band(job, task, <int64_t*>scratch, <double*>lines)


cdef void kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Resampling job = (<const Resampling*>plan)[0]
    job.old.start = <char*>operands[0]
    job.new.start = <char*>operands[1]
    job.rows.indices = <const int64_t*>operands[2]
    job.rows.weights = operands[3]
    job.columns.indices = <const int64_t*>operands[4]
    job.columns.weights = operands[5]
    cdef size_t line_bytes = job.columns.length * job.inner * job.item_size
    cdef size_t scratch_bytes = in_lines(job.rows.count * sizeof(int64_t))
    scratch_bytes += (job.rows.count + 1) * line_bytes
    add_job(jobs, band_task, &job, sizeof(job), job.images * job.planes * job.bands, scratch_bytes)


def bind(op):
    cdef Resampling plan
    cdef int64_t channels = op.image.shape[1]
    dtype = op.image.dtype
    plan.images = op.image.shape[0]
    plan.old.strides = op.image.strides
    plan.new.strides = op.result.strides
    plan.inner = channels if plan.old.strides[1] == plan.new.strides[1] == 1 else 1
    plan.planes = channels // plan.inner
    plan.rows.count, plan.rows.length = op.rows.indices.shape
    plan.columns.count, plan.columns.length = op.columns.indices.shape
    plan.rows_per_band = VALUES_PER_TASK // (plan.columns.length * plan.inner)
    plan.rows_per_band = max(plan.rows_per_band, <int64_t>MIN_ROWS_PER_TASK)
    plan.bands = (plan.rows.length + plan.rows_per_band - 1) // plan.rows_per_band
    plan.item_size = dtype.itemsize
    tables = [
        np.ascontiguousarray(table, kind)
        for taps in (op.rows, op.columns)
        for table, kind in zip(taps, (np.int64, dtype))
    ]
    return call_on("resample", kernel, &plan, sizeof(plan), (op.image, op.result, *tables))
