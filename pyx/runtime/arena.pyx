"""Places arrays in one block, and reuses the room of those that are done with."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memmove

cdef enum:
    GRAIN = 256  # bytes, which is what cuDNN's vector loads want


cdef class Arena:
    """For `capacity` arrays at most. `size` is the bytes that the block needs."""

    def __cinit__(self, Py_ssize_t capacity):
        self.capacity = capacity
        self.taken = <Taken*>PyMem_Malloc((capacity + 1) * sizeof(Taken))
        if not self.taken:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.taken)

    cpdef int64_t place(self, int64_t size, int64_t first, int64_t last) except -1:
        """The offset of the lowest gap that fits an array, which lives from step `first` through
        `last`. Arrays come in the order of their first steps."""
        cdef Py_ssize_t index, alive = 0
        cdef int64_t start = 0
        size = (size // GRAIN + 1) * GRAIN
        for index in range(self.count):
            if self.taken[index].last >= first:
                self.taken[alive] = self.taken[index]
                alive += 1
        assert alive < self.capacity
        index = 0
        while index < alive and self.taken[index].start - start < size:
            start = self.taken[index].stop
            index += 1
        memmove(&self.taken[index + 1], &self.taken[index], (alive - index) * sizeof(Taken))
        self.taken[index] = Taken(start, start + size, last)
        self.count = alive + 1
        self.size = max(self.size, start + size)
        return start
