"""Uniform numbers that depend only on a key and their position, so on no thread count or device."""

from libc.stdint cimport int64_t, uint64_t

from pycaffe_lite.backend.cpu._plan cimport Address, JobList, add_job, call_on

cdef enum:
    PER_TASK = 16384

cdef struct Noise:
    const uint64_t* key
    int64_t count
    void* out
    bint single


cdef inline uint64_t draw(uint64_t key, uint64_t position) noexcept nogil:
    """The top 24 bits of SplitMix64, which both dtypes hold exactly."""
    cdef uint64_t z = key + (position + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    return ((z ^ (z >> 27)) * 0x94D049BB133111EBULL) >> 40


cdef void noise_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef Noise job = (<const Noise*>untyped)[0]
    cdef uint64_t key = job.key[0]
    cdef int64_t i
    cdef float value, unit = 2.0 ** -24
    for i in range(task * PER_TASK, min((task + 1) * PER_TASK, job.count)):
        value = <int>draw(key, i) * unit
        if job.single:
            (<float*>job.out)[i] = value
        else:
            (<double*>job.out)[i] = value


cdef void noise_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Noise job = (<const Noise*>plan)[0]
    job.key = <const uint64_t*>operands[0]
    job.out = operands[1]
    add_job(jobs, noise_task, &job, sizeof(job), (job.count + PER_TASK - 1) // PER_TASK, 0)


def bind(key, output):
    cdef Noise plan = Noise(NULL, output.size, NULL, output.dtype.itemsize == 4)
    return call_on("noise", noise_kernel, &plan, sizeof(plan), (key, output))
