"""Uniform numbers that depend only on a key and their position, so on no thread count or device."""

from libc.stdint cimport int64_t, uint64_t

from pycaffe_lite.backend.cpu._threads cimport Call, shared_pool

cdef enum:
    PER_TASK = 16384

cdef struct Job:
    uint64_t key
    int64_t count
    void* out
    bint single


cdef inline uint64_t draw(uint64_t key, uint64_t position) noexcept nogil:
    """The top 24 bits of SplitMix64, which both dtypes hold exactly."""
    cdef uint64_t z = key + (position + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    return ((z ^ (z >> 27)) * 0x94D049BB133111EBULL) >> 40


cdef void noise_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    cdef Job job = (<const Job*>untyped)[0]
    cdef int64_t i
    cdef float value, unit = 2.0 ** -24
    for i in range(task * PER_TASK, min((task + 1) * PER_TASK, job.count)):
        value = <int>draw(job.key, i) * unit
        if job.single:
            (<float*>job.out)[i] = value
        else:
            (<double*>job.out)[i] = value


cdef class NoiseCall(Call):
    cdef Job job

    def __init__(self, out, count):
        self.job = Job(0, count, self.hold(out), out.itemsize == 4)

    def rekey(self, key):
        self.job.key = key

    cdef int run(self) noexcept nogil:
        cdef int64_t tasks = (self.job.count + PER_TASK - 1) // PER_TASK
        return shared_pool().run(noise_task, &self.job, tasks, 0)
