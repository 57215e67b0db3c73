"""The thread pool, and the base class of the compiled steps that run on it."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from array import array

from pycaffe_lite.errors import OutOfMemoryError

cdef enum:
    SIGNAL_NANOSECONDS = 100_000_000

cdef extern from "pool.h" nogil:
    int POOL_MAX_THREADS
    const Pool* pool_get()
    void pool_set_threads(int count)
    int pool_threads()
    int64_t pool_nanoseconds()

MAX_THREADS = POOL_MAX_THREADS


cdef const Pool* shared_pool() noexcept nogil:
    return pool_get()


def set_threads(int count):
    pool_set_threads(min(max(count, 1), POOL_MAX_THREADS))


def threads():
    return pool_threads()


cdef check(int status):
    if status:
        raise OutOfMemoryError("no memory is left for a kernel's scratch space")


cdef class Step:
    """One operation with its addresses resolved. Calling it runs it, without the GIL."""

    def __cinit__(self):
        self.held = []

    cdef void* hold(self, object values) except? NULL:
        """The address of a contiguous array, which then lives as long as the step."""
        if values is None:
            return NULL
        cdef const unsigned char[::1] raw = values.view("u1")
        self.held.append(values)
        return <void*>&raw[0]

    cdef int run(self) noexcept nogil:
        return 0

    def __call__(self):
        cdef int status
        with nogil:
            status = self.run()
        check(status)


cdef class Chain:
    """Runs steps in one call, and notes each one's nanoseconds in `ticks`.

    Between compiled steps the GIL is taken only now and then, to let Ctrl-C through.
    """

    cdef tuple steps, compiled
    cdef readonly int64_t[::1] ticks

    def __init__(self, steps):
        self.steps = tuple(steps)
        self.compiled = tuple([step if isinstance(step, Step) else None for step in self.steps])
        self.ticks = array("q", [0] * (len(self.steps) + 1))

    def __call__(self):
        cdef Py_ssize_t at = 0, count = len(self.steps)
        cdef PyObject** compiled = PySequence_Fast_ITEMS(self.compiled)
        cdef PyObject* nothing = <PyObject*>None
        cdef int status = 0
        cdef int64_t now = pool_nanoseconds(), before, pause
        while at < count:
            if compiled[at] == nothing:
                self.steps[at]()
                before, now = now, pool_nanoseconds()
                self.ticks[at] = now - before
                at += 1
                continue
            with nogil:
                pause = now + SIGNAL_NANOSECONDS
                while at < count and compiled[at] != nothing and not status and now < pause:
                    status = (<Step>compiled[at]).run()
                    before, now = now, pool_nanoseconds()
                    self.ticks[at] = now - before
                    at += 1
            check(status)
            PyErr_CheckSignals()
