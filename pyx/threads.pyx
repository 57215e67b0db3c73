"""The thread pool, and the base class of the compiled calls that run on it."""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdint cimport intptr_t, uint64_t

from array import array

from pycaffe_lite.errors import OutOfMemoryError

cdef enum:
    SIGNAL_NANOSECONDS = 100_000_000
    SMALLEST_PAGE = 4096

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #define CHECKS_ADDRESSES 1
    #else
    #define CHECKS_ADDRESSES 0
    #endif
    """
    bint CHECKS_ADDRESSES

cdef extern from "pool.h" nogil:
    int POOL_MAX_THREADS
    const Pool* pool_get()
    void pool_set_threads(int count)
    int pool_threads()
    void pool_release()
    int64_t pool_record(int64_t* log, int64_t capacity)

cdef extern from "system.h" nogil:
    int FLUSHES_DENORMALS
    int64_t now_nanoseconds()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)

MAX_THREADS = POOL_MAX_THREADS


cdef const Pool* shared_pool() noexcept nogil:
    return pool_get()


def set_threads(int count):
    pool_set_threads(min(max(count, 1), POOL_MAX_THREADS))


def threads():
    return pool_threads()


def release_scratch():
    """Free what this thread's kernels keep between calls."""
    pool_get()
    pool_release()


def record_tasks(run, int64_t[::1] log):
    """Call `run` with every job on this thread. Returns the part of `log` that pool.h describes."""
    pool_record(&log[0], len(log))
    try:
        run()
    finally:
        count = pool_record(NULL, 0)
    return log[:count]


cdef check(int status):
    if status:
        raise OutOfMemoryError("no memory is left for a kernel's scratch space")


cdef struct Extent:
    char* start
    char* stop


cdef Extent extent_of(object values) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(values, &view, PyBUF_ANY_CONTIGUOUS)
    cdef Extent extent = Extent(<char*>view.buf, <char*>view.buf + view.len)
    PyBuffer_Release(&view)
    return extent


cdef class Call:
    """One operation with its addresses resolved. Calling it runs it, without the GIL."""

    def __cinit__(self):
        self.held = []

    cdef void* hold(self, object values) except? NULL:
        """The address of a contiguous array, which then lives as long as the call."""
        if values is None:
            return NULL
        self.held.append(values)
        return extent_of(values).start

    cdef int aim(self, void* field, object values) except -1:
        """As `hold`, into a pointer of the job, which is exposed."""
        (<void**>field)[0] = self.hold(values)
        self.expose(field)
        return 0

    cdef void expose(self, void* field) noexcept:
        """Let `Pointers` find and change this pointer of the job."""
        self.fields[self.field_count] = <void**>field
        self.field_count += 1

    cdef int run(self) noexcept nogil:
        return 0

    cdef int run_flushing(self) noexcept nogil:
        """Some processors take a hundred times as long over a denormal number."""
        if self.keeps_denormals:
            return self.run()
        cdef uint64_t callers_mode = float_mode()
        set_float_mode(callers_mode | FLUSHES_DENORMALS)
        cdef int status = self.run()
        set_float_mode(callers_mode)
        return status

    def __call__(self):
        cdef int status
        with nogil:
            status = self.run_flushing()
        check(status)


def can_be_pointed(call):
    return isinstance(call, Call) and (<Call>call).field_count > 0


def may_read_past(values, size_t count):
    """Whether the `count` bytes after the array lie in a page that it has a part of."""
    cdef size_t last = <size_t>extent_of(values).stop - 1
    return not CHECKS_ADDRESSES and last // SMALLEST_PAGE == (last + count) // SMALLEST_PAGE


cdef class Pointers:
    """The pointers into one array that some calls have, to turn to another array of its size."""

    cdef tuple calls
    cdef void*** fields
    cdef Py_ssize_t count
    cdef char* start

    def __cinit__(self, calls, home):
        cdef Extent extent = extent_of(home)
        cdef Call call
        self.calls = tuple(calls)
        self.start = extent.start
        self.fields = <void***>PyMem_Malloc(len(self.calls) * MOST_FIELDS * sizeof(void**))
        if not self.fields:
            raise MemoryError()
        for call in self.calls:
            for field in call.fields[:call.field_count]:
                if extent.start <= <char*>field[0] < extent.stop:
                    self.fields[self.count] = field
                    self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.fields)

    def point_at(self, values):
        """The caller keeps `values` alive while the calls run."""
        cdef char* start = extent_of(values).start
        for field in self.fields[:self.count]:
            field[0] = start + (<char*>field[0] - self.start)
        self.start = start


cdef class Chain:
    """Runs calls in one call, and notes each one's nanoseconds in `ticks`.

    Between compiled calls the GIL is taken only now and then, to let Ctrl-C through.
    """

    cdef tuple calls
    cdef int64_t[::1] compiled  # each call's address, or 0 for one in Python
    cdef readonly int64_t[::1] ticks

    def __init__(self, calls):
        self.calls = tuple(calls)
        self.compiled = array("q", [id(call) * isinstance(call, Call) for call in self.calls] + [0])
        self.ticks = array("q", [0] * (len(self.calls) + 1))

    def __call__(self):
        cdef Py_ssize_t at = 0, count = len(self.calls)
        cdef int64_t* compiled = &self.compiled[0]
        cdef int status = 0
        cdef int64_t now = now_nanoseconds(), before, pause
        while at < count:
            if not compiled[at]:
                self.calls[at]()
                before, now = now, now_nanoseconds()
                self.ticks[at] = now - before
                at += 1
                continue
            with nogil:
                pause = now + SIGNAL_NANOSECONDS
                while compiled[at] and not status and now < pause:
                    status = (<Call><PyObject*><intptr_t>compiled[at]).run_flushing()
                    before, now = now, now_nanoseconds()
                    self.ticks[at] = now - before
                    at += 1
            check(status)
            PyErr_CheckSignals()
