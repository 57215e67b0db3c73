from libc.stdint cimport int64_t, uint32_t


cdef extern from "runtime/jobs.h" nogil:
    enum:
        CACHE_LINE
        OVERREAD
        LOOKAHEAD

    ctypedef void (*Task)(const void* arguments, int64_t index, void* scratch) noexcept nogil

    ctypedef struct Job:
        Task task
        const void* arguments
        int64_t count, nanoseconds
        uint32_t waits_for, follows
        int keeps_denormals

    ctypedef struct JobList:
        Job* jobs
        int64_t count
        char* arguments
        char* workspace
        size_t argument_bytes, workspace_bytes, scratch_bytes
        bint is_spent

    ctypedef void* Address "void *const"
    ctypedef void (*Kernel)(const void* plan, Address* operands, JobList* jobs) noexcept nogil

    size_t in_lines(size_t size)
    void add_job(
        JobList* jobs, Task task, const void* arguments, size_t argument_bytes, int64_t count,
        size_t scratch_bytes,
    )


# The buffers that are not the caller's, whose own are numbered from FIRST_GIVEN.
cdef enum:
    FIXED
    ARENA
    FIRST_GIVEN

# In bytes. Of every `period`, only the first `width` are touched. A constant has no extent.
cdef struct Operand:
    int buffer
    int64_t offset, extent, period, width
    int64_t line_bytes  # if it is the input or the output of a job that can tell its lines; else 0
    bint is_written


cdef class Buffer:
    cdef readonly int number
    cdef readonly int64_t size, offset  # in bytes; a FIXED one's offset is its address
    cdef int64_t first, last  # the positions of the calls that touch it
    cdef int64_t uses
    cdef object array  # of a FIXED one
    cdef object memory  # that stands for it in operations


cdef class Call:
    cdef Kernel kernel
    cdef void* plan
    cdef Operand* operands
    cdef readonly list buffers  # of each operand
    cdef object held  # what the plan points into
    cdef readonly Buffer workspace
    cdef readonly int64_t first_job, end_job
    cdef size_t first_argument
    cdef readonly uint32_t waits_for, follows  # of its first job
    cdef public bint keeps_denormals, uses_blas
    cdef public str algorithm, layer, layout
    cdef readonly list stages  # the calls that it runs as one

    cdef Operand* add(self, object buffer, int64_t offset) except NULL
    cdef int add_tensors(self, object tensors) except -1
    cdef int link(self, dict known) except -1


cdef Buffer new_buffer(int number, int64_t size)
cdef Buffer fixed_buffer(object array)
cdef Call new_call(str algorithm, Kernel kernel, const void* plan, size_t size, int operands)
cdef Call call_on(str algorithm, Kernel kernel, const void* plan, size_t size, tuple tensors)
cdef void run_job(Task task, const void* arguments, int64_t count) noexcept nogil
