"""The thread pool, and the base class of the compiled steps that run on it."""

cdef extern from "pool.h" nogil:
    int POOL_MAX_THREADS
    const Pool* pool_get()
    void pool_set_threads(int count)
    int pool_threads()

MAX_THREADS = POOL_MAX_THREADS


cdef const Pool* shared_pool() noexcept nogil:
    return pool_get()


def set_threads(int count):
    pool_set_threads(min(max(count, 1), POOL_MAX_THREADS))


def threads():
    return pool_threads()


cdef class Step:
    """One operation with its addresses resolved. Calling it runs it, without the GIL."""

    def __cinit__(self):
        self.held = []

    cdef void* hold(self, object array) except? NULL:
        """The address of a contiguous array, which then lives as long as the step."""
        if array is None:
            return NULL
        cdef const unsigned char[::1] raw = array.view("u1")
        self.held.append(array)
        return <void*>&raw[0]

    cdef int run(self) noexcept nogil:
        return 0

    def __call__(self):
        cdef int status
        with nogil:
            status = self.run()
        if status:
            raise MemoryError("no memory left for a kernel's scratch space")
