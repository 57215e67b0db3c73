"""TopK of ir/ops.py: one pass over the values, with a heap of the best so far."""

from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._plan cimport Address, Call, JobList, add_job, call_on

cdef enum:
    VALUES_PER_TASK = 8192

cdef struct Ranking:
    Py_ssize_t outer, choices, inner, ranks, lists_per_task
    Py_ssize_t value_stride, index_stride  # from one outer position's results to the next one's
    bint single
    void* scores
    void* values
    void* indices

cdef struct Entry:
    double value
    Py_ssize_t index


cdef inline bint is_worse(Entry a, Entry b) noexcept nogil:
    return a.value < b.value or (a.value == b.value and a.index < b.index)


cdef void sink(Entry* heap, Py_ssize_t count, Py_ssize_t at, Entry entry) noexcept nogil:
    """Puts the entry at or below this place of a heap whose root is its worst."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < count:
        if child + 1 < count and is_worse(heap[child + 1], heap[child]):
            child += 1
        if not is_worse(heap[child], entry):
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = entry


cdef inline void rank_list(
    const Ranking* job, Py_ssize_t number, const floating* scores, Entry* heap
) noexcept nogil:
    cdef Py_ssize_t outer = number // job.inner, inner = number % job.inner, i
    cdef floating* values = <floating*>job.values + outer * job.value_stride + inner
    cdef floating* indices = <floating*>job.indices + outer * job.index_stride + inner
    scores += outer * job.choices * job.inner + inner
    for i in range(job.ranks):
        heap[i] = Entry(-INFINITY, -1)
    for i in range(job.choices):
        if scores[i * job.inner] >= heap[0].value:
            sink(heap, job.ranks, 0, Entry(scores[i * job.inner], i))
    for i in reversed(range(job.ranks)):
        values[i * job.inner] = <floating>heap[0].value
        indices[i * job.inner] = max(heap[0].index, 0)
        sink(heap, i, 0, heap[i])


cdef void ranking_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef const Ranking* job = <const Ranking*>untyped
    cdef Py_ssize_t number, first = task * job.lists_per_task
    for number in range(first, min(first + job.lists_per_task, job.outer * job.inner)):
        if job.single:
            rank_list(job, number, <const float*>job.scores, <Entry*>scratch)
        else:
            rank_list(job, number, <const double*>job.scores, <Entry*>scratch)


cdef void ranking_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Ranking job = (<const Ranking*>plan)[0]
    cdef Py_ssize_t tasks = (job.outer * job.inner - 1) // job.lists_per_task + 1
    job.scores = operands[0]
    job.values = operands[1]
    job.indices = operands[2]
    add_job(jobs, ranking_task, &job, sizeof(job), tasks, job.ranks * sizeof(Entry))


def bind(op):
    cdef Ranking plan
    plan.outer, plan.choices, plan.inner = op.scores.shape
    plan.ranks = op.values.shape[1]
    plan.value_stride = op.values.strides[0]
    plan.index_stride = op.indices.strides[0]
    plan.lists_per_task = 1 + VALUES_PER_TASK // plan.choices
    plan.single = op.scores.dtype.itemsize == 4
    operands = op.scores, op.values, op.indices
    cdef Call call = call_on("top_k", ranking_kernel, &plan, sizeof(plan), operands)
    call.keeps_denormals = True
    return call
