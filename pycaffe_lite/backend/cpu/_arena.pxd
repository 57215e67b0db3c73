from libc.stdint cimport int64_t

cdef struct Taken:
    int64_t start, stop, last


cdef class Arena:
    cdef Taken* taken  # in the order of their addresses
    cdef Py_ssize_t count, capacity
    cdef readonly int64_t size

    cpdef int64_t place(self, int64_t size, int64_t first, int64_t last) except -1
