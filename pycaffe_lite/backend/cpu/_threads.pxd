from libc.stdint cimport int64_t


cdef extern from "pool.h" nogil:
    ctypedef void (*Task)(const void* job, int64_t index, void* scratch) noexcept nogil
    ctypedef struct Pool:
        int (*run)(Task task, const void* job, int64_t count, size_t scratch_bytes) noexcept nogil
        void* (*workspace)(size_t size) noexcept nogil

cdef const Pool* shared_pool() noexcept nogil


cdef enum:
    MOST_FIELDS = 24


cdef class Call:
    cdef list held
    cdef void** fields[MOST_FIELDS]
    cdef int field_count
    cdef public bint keeps_denormals
    cdef int aim(self, void* field, object array) except -1
    cdef void expose(self, void* field) noexcept
    cdef void* hold(self, object array) except? NULL
    cdef int run(self) noexcept nogil
    cdef int run_flushing(self) noexcept nogil
