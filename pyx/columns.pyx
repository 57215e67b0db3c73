"""im2col and col2im over a range of window positions, in a 2-D and an N-D form.

Both forms add in the same order, so they give the same bits.
"""

from cython cimport floating
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on, run_job

cdef enum:
    ELEMENTS_PER_TASK = 32768


cdef void describe(
    Windows* windows, bint force_nd, Py_ssize_t axes, const Py_ssize_t* image,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation,
) noexcept nogil:
    cdef Py_ssize_t axis, room
    windows.axes, windows.force_nd = max(axes, 1), force_nd
    windows.pixels = windows.taps = windows.positions = 1
    for axis in range(windows.axes):  # no axes at all is one axis of length 1
        windows.image[axis] = image[axis] if axes else 1
        windows.kernel[axis] = kernel[axis] if axes else 1
        windows.pad[axis] = pad[axis] if axes else 0
        windows.stride[axis] = stride[axis] if axes else 1
        windows.dilation[axis] = dilation[axis] if axes else 1
        room = windows.image[axis] + 2 * windows.pad[axis]
        room -= windows.dilation[axis] * (windows.kernel[axis] - 1) + 1
        windows.grid[axis] = room // windows.stride[axis] + 1 if room >= 0 else 0
        windows.pixels *= windows.image[axis]
        windows.taps *= windows.kernel[axis]
        windows.positions *= windows.grid[axis]


cdef Windows describe_object(object windows, bint force_nd) except *:
    cdef Windows result
    cdef Py_ssize_t sizes[5][MAX_AXES]
    cdef Py_ssize_t row, axis, axes = len(windows.image)
    fields = windows.image, windows.kernel, windows.pad, windows.stride, windows.dilation
    for row in range(5):
        for axis in range(axes):
            sizes[row][axis] = fields[row][axis]
    describe(&result, force_nd, axes, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4])
    return result


cdef inline void transfer_line(
    floating* line, Py_ssize_t width, Py_ssize_t origin, Py_ssize_t stride,
    floating* columns, Py_ssize_t count, bint to_image,
) noexcept nogil:
    """Pair columns[i] with line[origin + i * stride]. A line in the padding has width 0."""
    cdef Py_ssize_t i, lead = max(-origin, 0), end = max(width - origin, 0)
    if stride > 1:
        lead, end = (lead + stride - 1) // stride, (end + stride - 1) // stride
    lead, end = min(lead, count), min(end, count)
    if to_image and stride == 1:
        for i in range(lead, end):
            line[origin + i] += columns[i]
    elif to_image:
        for i in range(lead, end):
            line[origin + i * stride] += columns[i]
    else:
        for i in range(lead):
            columns[i] = 0
        if stride == 1 and end > lead:
            memcpy(columns + lead, line + origin + lead, (end - lead) * sizeof(floating))
        else:
            for i in range(lead, end):
                columns[i] = line[origin + i * stride]
        for i in range(end, count):
            columns[i] = 0


cdef void transfer_2d(
    const Windows* w, floating* image, floating* columns, Py_ssize_t first, Py_ssize_t last,
    bint to_image,
) noexcept nogil:
    cdef Py_ssize_t tap_y, tap_x, row, column, y, left, count
    cdef bint inside
    for tap_y in range(w.kernel[0]):
        for tap_x in range(w.kernel[1]):
            row, column, left = first // w.grid[1], first % w.grid[1], last - first
            while left:
                count = min(left, w.grid[1] - column)
                y = row * w.stride[0] - w.pad[0] + tap_y * w.dilation[0]
                inside = 0 <= y < w.image[0]
                transfer_line(
                    image + inside * y * w.image[1], inside * w.image[1],
                    column * w.stride[1] - w.pad[1] + tap_x * w.dilation[1], w.stride[1],
                    columns, count, to_image,
                )
                columns += count
                row, column, left = row + 1, 0, left - count


cdef inline void unravel(
    Py_ssize_t index, const Py_ssize_t* shape, Py_ssize_t axes, Py_ssize_t* digits,
) noexcept nogil:
    cdef Py_ssize_t axis
    for axis in range(axes - 1, -1, -1):
        digits[axis] = index % shape[axis]
        index //= shape[axis]


cdef void transfer_nd(
    const Windows* w, floating* image, floating* columns, Py_ssize_t first, Py_ssize_t last,
    bint to_image,
) noexcept nogil:
    cdef Py_ssize_t tap[MAX_AXES]
    cdef Py_ssize_t at[MAX_AXES]
    cdef Py_ssize_t index, axis, coordinate, line, left, count, inner = w.axes - 1
    cdef bint inside
    for index in range(w.taps):
        unravel(index, w.kernel, w.axes, tap)
        unravel(first, w.grid, w.axes, at)
        left = last - first
        while left:
            count = min(left, w.grid[inner] - at[inner])
            line, inside = 0, True
            for axis in range(inner):
                coordinate = at[axis] * w.stride[axis] - w.pad[axis] + tap[axis] * w.dilation[axis]
                inside = inside and 0 <= coordinate < w.image[axis]
                line = inside * (line * w.image[axis] + coordinate)
            transfer_line(
                image + line * w.image[inner], inside * w.image[inner],
                at[inner] * w.stride[inner] - w.pad[inner] + tap[inner] * w.dilation[inner],
                w.stride[inner], columns, count, to_image,
            )
            columns += count
            left -= count
            at[inner] = 0
            for axis in range(inner - 1, -1, -1):
                at[axis] += 1
                if at[axis] < w.grid[axis]:
                    break
                at[axis] = 0


cdef void transfer(
    const Windows* windows, floating* image, floating* columns, Py_ssize_t channels,
    Py_ssize_t first, Py_ssize_t last, bint to_image,
) noexcept nogil:
    """Fill columns of (channels * taps, last - first) from the image, or add them to it."""
    cdef Py_ssize_t _channel
    for _channel in range(channels if last > first else 0):
        if windows.axes == 2 and not windows.force_nd:
            transfer_2d(windows, image, columns, first, last, to_image)
        else:
            transfer_nd(windows, image, columns, first, last, to_image)
        image += windows.pixels
        columns += windows.taps * (last - first)


cdef struct WholeJob:
    Windows windows
    char* image
    char* columns
    Py_ssize_t channels, channel_block, item_size
    bint to_image


cdef void whole_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const WholeJob* job = <const WholeJob*>untyped
    cdef const Windows* w = &job.windows
    cdef Py_ssize_t first = task * job.channel_block
    cdef Py_ssize_t channels = min(job.channel_block, job.channels - first)
    cdef char* image = job.image + first * w.pixels * job.item_size
    cdef char* columns = job.columns + first * w.taps * w.positions * job.item_size
    if job.to_image:
        memset(image, 0, channels * w.pixels * job.item_size)
    if job.item_size == sizeof(float):
        transfer(w, <float*>image, <float*>columns, channels, 0, w.positions, job.to_image)
    else:
        transfer(w, <double*>image, <double*>columns, channels, 0, w.positions, job.to_image)


cdef int64_t cut_into_tasks(WholeJob* job) noexcept nogil:
    job.channel_block = 1 + ELEMENTS_PER_TASK // max(job.windows.taps * job.windows.positions, 1)
    return (job.channels + job.channel_block - 1) // job.channel_block


cdef void transfer_all(
    const Windows* windows, floating* image, floating* columns, Py_ssize_t channels, bint to_image,
) noexcept nogil:
    """Overwrite the columns of every position, or the image, at once."""
    cdef WholeJob job = WholeJob(
        windows[0], <char*>image, <char*>columns, channels, 0, sizeof(floating), to_image
    )
    cdef int64_t tasks = cut_into_tasks(&job)
    run_job(whole_task, &job, tasks)


cdef void columns_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef WholeJob job = (<const WholeJob*>plan)[0]
    cdef int64_t tasks = cut_into_tasks(&job)
    job.image = <char*>operands[0]
    job.columns = <char*>operands[1]
    add_job(jobs, whole_task, &job, sizeof(job), tasks, 0)


def bind(op):
    """For Columns of ir/ops.py. Its two arrays may also be NumPy's."""
    cdef WholeJob plan
    plan.windows = describe_object(op.windows, op.force_nd)
    plan.channels = op.image.shape[0]
    plan.item_size = op.image.dtype.itemsize
    plan.to_image = op.to_image
    algorithm = "col2im" if op.to_image else "im2col"
    return call_on(algorithm, columns_kernel, &plan, sizeof(plan), (op.image, op.columns))
