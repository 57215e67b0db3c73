"""A plan: calls of kernels, with their arrays placed in an arena, which run as a table of jobs.

A plan holds no address that can change, so threads may run one at the same time.
"""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset

from pycaffe_lite.backend.cpu._arena cimport Arena

import numpy as np

from pycaffe_lite.errors import OutOfMemoryError
from pycaffe_lite.ir.memory import host_zeros

cdef extern from "runtime/pool.h" nogil:
    enum:
        POOL_MAX_THREADS

    ctypedef struct Team:
        int threads
        char* scratch
        size_t scratch_bytes

    void pool_initialise()
    void pool_set_threads(int count)
    int pool_threads()
    void pool_run_latest_first(bint is_on)
    int pool_run(
        Job* jobs, int64_t count, Team team, int (*is_interrupted)() except -1 nogil
    ) except -1
    int64_t pool_record(int64_t* log, int64_t capacity)

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #define CHECKS_ADDRESSES 1
    #else
    #define CHECKS_ADDRESSES 0
    #endif
    """
    bint CHECKS_ADDRESSES

cdef enum:
    # With more threads than this, an array is not reused for some calls, so that those can overlap.
    FEW_THREADS = 2
    RESTING_CALLS = 8
    RESTING_BYTES_PER_THREAD = 1 << 18  # a larger array's jobs keep all threads busy by themselves
    SMALLEST_PAGE = 4096
    MAX_CALL_OPERANDS = 64

MAX_THREADS = POOL_MAX_THREADS
BYTE = np.dtype(np.uint8)
pool_initialise()


def set_threads(int count):
    pool_set_threads(min(max(count, 1), POOL_MAX_THREADS))


def run_latest_first(bint is_on):
    pool_run_latest_first(is_on)


def record_tasks(run, int64_t[::1] log):
    """Call `run` with every job on this thread. Returns the part of `log` that pool.h describes."""
    pool_record(&log[0], len(log))
    try:
        run()
    finally:
        count = pool_record(NULL, 0)
    assert count <= len(log)
    return log[:count]


cdef void run_job(Task task, const void* arguments, int64_t count) noexcept nogil:
    """At once, for a job that needs no scratch."""
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.task = task
    job.arguments = arguments
    job.count = count
    job.keeps_denormals = True
    pool_run(&job, 1, Team(pool_threads(), NULL, 0), NULL)


cdef int check_signals() except -1 nogil:
    with gil:
        return PyErr_CheckSignals()


cdef char* start_of(object array, int64_t* size) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_ANY_CONTIGUOUS)
    cdef char* start = <char*>view.buf
    size[0] = view.len
    PyBuffer_Release(&view)
    return start


cdef bint may_read_past(object array) except -1:
    """Whether what kernels load past the array's end lies in a page that it has a part of."""
    cdef int64_t size = 0
    cdef size_t last = <size_t>start_of(array, &size)
    last += size - 1
    return not CHECKS_ADDRESSES and last // SMALLEST_PAGE == (last + OVERREAD) // SMALLEST_PAGE


def new_output(tuple shape, dtype):
    """An array that a plan may write to and read from."""
    cdef int64_t size = dtype.itemsize
    for length in shape:
        size *= <int64_t>length
    try:
        raw = np.empty(size + CACHE_LINE + OVERREAD, BYTE)
    except MemoryError:
        raise OutOfMemoryError(f"cannot allocate {size:,} bytes") from None
    cdef size_t start = <size_t>start_of(raw, &size)
    return np.ndarray(shape, dtype, raw, in_lines(start) - start)


def as_input(array, dtype):
    """The array itself if a plan may read it, and else a copy."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned and may_read_past(array):
        return array
    copy = new_output(array.shape, dtype)
    copy[...] = array
    return copy


cdef class Buffer:
    """A block of memory: in the arena, the caller's, or at a fixed address."""


cdef Buffer new_buffer(int number, int64_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.number = number
    buffer.size = size
    buffer.first = -1
    return buffer


cdef Buffer fixed_buffer(object array):
    cdef Buffer buffer = new_buffer(FIXED, 0)
    buffer.offset = <int64_t><size_t>start_of(array, &buffer.size)
    buffer.array = array
    return buffer


cdef class Call:
    """A kernel with its plan and its operands."""

    def __dealloc__(self):
        PyMem_Free(self.plan)

    cdef Operand* add(self, object buffer, int64_t offset) except NULL:
        """`buffer` is a Buffer, a Memory that `link` will replace, or None."""
        cdef Operand* operand = &self.operands[len(self.buffers)]
        self.buffers.append(buffer)
        operand.offset = offset
        return operand

    cdef int add_tensors(self, object tensors) except -1:
        """Each may also be None, or a constant array. A tensor counts as written throughout."""
        cdef Operand* operand
        for tensor in tensors:
            if tensor is None:
                self.add(None, 0)
            elif isinstance(tensor, np.ndarray):
                self.add(fixed_buffer(tensor), 0)
            else:
                item_size = tensor.memory.dtype.itemsize
                operand = self.add(tensor.memory, tensor.offset * item_size)
                operand.extent = (tensor.memory.capacity - tensor.offset) * item_size
                operand.is_written = True
        return 0

    def only_reads(self, memories):
        cdef Py_ssize_t index
        for index in range(len(self.buffers)):
            if self.buffers[index] in memories:
                self.operands[index].is_written = False

    cdef int link(self, dict known) except -1:
        """Gives each Memory a Buffer. One that is not `known` or allocated goes into the arena."""
        for index, memory in enumerate(self.buffers):
            if memory is None or isinstance(memory, Buffer):
                continue
            if memory not in known and memory.is_on_host:
                known[memory] = fixed_buffer(memory.host)
            elif memory not in known:
                known[memory] = new_buffer(ARENA, memory.capacity * memory.dtype.itemsize)
            self.buffers[index] = known[memory]
        return 0


cdef int start_call(Call call, str algorithm, size_t size, int operands) except -1:
    assert operands <= MAX_CALL_OPERANDS
    call.plan = PyMem_Calloc(1, in_lines(size) + operands * sizeof(Operand) + 1)
    if not call.plan:
        raise MemoryError()
    call.operands = <Operand*>(<char*>call.plan + in_lines(size))
    call.buffers = []
    call.algorithm = algorithm
    call.layer = ""
    call.layout = "NCHW"
    return 0


cdef Call new_call(str algorithm, Kernel kernel, const void* plan, size_t size, int operands):
    """With a copy of the plan, or else zeros, and room for this many operands."""
    cdef Call call = Call.__new__(Call)
    start_call(call, algorithm, size, operands)
    call.kernel = kernel
    if plan:
        memcpy(call.plan, plan, size)
    return call


cdef Call call_on(str algorithm, Kernel kernel, const void* plan, size_t size, tuple tensors):
    cdef Call call = new_call(algorithm, kernel, plan, size, len(tensors))
    call.add_tensors(tensors)
    return call


cdef class HostCall(Call):
    """Calls a Python function, with NumPy's views of the tensors."""

    cdef object function
    cdef list layouts

    def __init__(self, str algorithm, function, *tensors):
        start_call(self, algorithm, 0, len(tensors))
        self.add_tensors(tensors)
        self.function = function
        self.layouts = [
            (each.shape, each.dtype, [stride * each.dtype.itemsize for stride in each.strides])
            for each in tensors
        ]

    cdef run(self, list arrays):
        cdef Buffer buffer
        views = []
        for index, (shape, dtype, strides) in enumerate(self.layouts):
            buffer = self.buffers[index]
            offset = self.operands[<int>index].offset
            array = arrays[buffer.number]
            if buffer.number == FIXED:
                array = buffer.array
                offset -= buffer.offset
            views.append(np.ndarray(shape, dtype, array, offset, strides))
        self.function(*views)


cdef class Block:
    """Memory that grows on demand, and loses its contents when it does."""

    cdef object array
    cdef char* start
    cdef int64_t size

    cdef char* reserve(self, int64_t size) except NULL:
        if self.start and size <= self.size:
            return self.start
        generous = max(size, self.size * 3 // 2)
        self.array = None
        self.start = NULL
        self.size = 0
        try:
            self.array = host_zeros(generous, BYTE)
        except MemoryError:
            self.array = host_zeros(size, BYTE)
        self.start = start_of(self.array, &self.size)
        return self.start


cdef class Workspace:
    """What one run at a time needs. All plans share the idle ones."""

    cdef Block arena, scratch, table
    cdef object listed  # stands for the plan whose jobs are in the table

    def __cinit__(self):
        self.arena = Block()
        self.scratch = Block()
        self.table = Block()


cdef list idle_workspaces = []


def release_workspaces():
    """Free the memory that plans keep between runs. It grows back when it is next needed."""
    idle_workspaces.clear()


cdef bint overlap(const Operand* a, const Operand* b) noexcept:
    if a.buffer != b.buffer or not (a.extent and b.extent):
        return False
    if a.offset >= b.offset + b.extent or b.offset >= a.offset + a.extent:
        return False
    if not a.period or a.period != b.period:
        return True
    cdef int64_t distance = ((b.offset - a.offset) % a.period + a.period) % a.period
    return distance < a.width or a.period - distance < b.width


cdef enum Dependency:
    NONE
    BY_LINES
    WHOLE


cdef bint touches(Call call, Buffer workspace) noexcept:
    cdef Operand whole
    cdef Py_ssize_t index
    if workspace is None:
        return False
    whole.buffer = ARENA
    whole.offset = workspace.offset
    whole.extent = workspace.size
    whole.period = 0
    for index in range(len(call.buffers)):
        if overlap(&whole, &call.operands[index]):
            return True
    if call.workspace is None or call.workspace.offset >= whole.offset + whole.extent:
        return False
    return whole.offset < call.workspace.offset + call.workspace.size


cdef Dependency dependency(Call earlier, Call later) noexcept:
    cdef Dependency found = NONE
    cdef const Operand* a
    cdef const Operand* b
    cdef Py_ssize_t i, j
    if touches(earlier, later.workspace) or touches(later, earlier.workspace):
        return WHOLE
    for i in range(len(earlier.buffers)):
        a = &earlier.operands[i]
        for j in range(len(later.buffers) if a.extent else 0):
            b = &later.operands[j]
            if not ((a.is_written or b.is_written) and overlap(a, b)):
                continue
            if b.is_written or not a.line_bytes or a.line_bytes != b.line_bytes:
                return WHOLE
            if (a.extent - 1) // a.line_bytes != (b.extent - 1) // b.line_bytes:
                return WHOLE
            if earlier.buffers[i] is not later.buffers[j] or later.end_job > later.first_job + 1:
                return WHOLE
            found = BY_LINES
    return found


cdef class Plan:
    """The calls' results are as if they ran in their order."""

    cdef readonly list calls
    cdef readonly list buffers  # those in the arena
    cdef readonly int64_t arena_bytes
    cdef readonly bint uses_blas
    cdef JobList needs
    cdef int threads
    cdef list host_calls
    cdef list moving_calls  # whose jobs must be listed anew for each run
    cdef object token
    cdef int64_t[::1] job_times

    def __cinit__(self, list calls, int threads):
        cdef Call call
        cdef dict known = {}
        self.calls = calls
        self.threads = threads
        self.host_calls = [each for each in calls if isinstance(each, HostCall)]
        self.moving_calls = []
        self.token = object()
        for call in calls:
            self.uses_blas |= call.uses_blas
            call.link(known)
            self.measure(call)
        self.job_times = np.zeros(self.needs.count + 1, np.int64)
        self.place()
        if threads > 1:
            self.order()

    cdef int measure(self, Call call) except -1:
        cdef void* addresses[MAX_CALL_OPERANDS]
        cdef Py_ssize_t index
        cdef Buffer buffer
        cdef bint moves = False
        call.first_job = call.end_job = self.needs.count
        if not call.kernel:
            return 0
        for index in range(len(call.buffers)):  # a kernel asks only whether each is there
            buffer = call.buffers[index]
            addresses[index] = NULL if buffer is None else call.plan
            moves |= buffer is not None and buffer.number >= FIRST_GIVEN
        call.first_argument = self.needs.argument_bytes
        self.needs.is_spent = False
        self.needs.workspace = <char*>call.plan
        self.needs.workspace_bytes = 0
        call.kernel(call.plan, addresses, &self.needs)
        call.end_job = self.needs.count
        if moves or self.needs.is_spent:
            self.moving_calls.append(call)
        if self.needs.workspace_bytes:
            call.workspace = new_buffer(ARENA, self.needs.workspace_bytes)
        return 0

    cdef int note_use(self, Buffer buffer, int64_t position) except -1:
        if buffer is not None and buffer.number == ARENA:
            if buffer.first < 0:
                buffer.first = position
                self.buffers.append(buffer)
            buffer.last = position
        return 0

    cdef int place(self) except -1:
        cdef Call call
        cdef Buffer buffer
        cdef Py_ssize_t position, index
        cdef bint rests
        cdef int64_t last
        self.buffers = []
        for position in range(len(self.calls)):
            call = self.calls[position]
            for buffer in call.buffers:
                self.note_use(buffer, position)
            self.note_use(call.workspace, position)
        cdef Arena arena = Arena(len(self.buffers))
        for buffer in self.buffers:
            rests = self.threads > FEW_THREADS
            rests = rests and buffer.size <= self.threads * RESTING_BYTES_PER_THREAD
            last = buffer.last + (RESTING_CALLS if rests else 0)
            buffer.offset = arena.place(buffer.size, buffer.first, last)
        self.arena_bytes = arena.size
        for call in self.calls:
            for index in range(len(call.buffers)):
                buffer = call.buffers[index]
                if buffer is not None:
                    call.operands[index].buffer = buffer.number
                    call.operands[index].offset += buffer.offset
        return 0

    cdef int order(self) except -1:
        """Only calls that are near enough to run side by side are compared."""
        cdef Call call, earlier
        cdef Py_ssize_t position, before
        cdef Dependency found
        for position in range(len(self.calls)):
            call = self.calls[position]
            for before in reversed(range(position)):
                earlier = self.calls[before]
                if call.first_job - earlier.end_job + 1 >= LOOKAHEAD:
                    break
                if earlier.first_job == earlier.end_job:
                    continue
                found = dependency(earlier, call)
                if found == WHOLE:
                    call.waits_for |= 1 << (call.first_job - earlier.end_job)
                elif found == BY_LINES:
                    call.follows |= 1 << (call.first_job - earlier.end_job)
        return 0

    cdef int list_jobs(self, list calls, char** bases, JobList* table) except -1:
        cdef void* addresses[MAX_CALL_OPERANDS]
        cdef Call call
        cdef Py_ssize_t index
        for call in calls:
            if call.first_job == call.end_job:
                continue
            for index in range(len(call.buffers)):
                addresses[index] = <void*>(
                    <size_t>bases[call.operands[index].buffer] + call.operands[index].offset
                )
            table.count = call.first_job
            table.argument_bytes = call.first_argument
            table.workspace = bases[ARENA]
            table.workspace_bytes = 0 if call.workspace is None else call.workspace.offset
            call.kernel(call.plan, addresses, table)
            table.jobs[call.first_job].waits_for = call.waits_for
            table.jobs[call.first_job].follows = call.follows
            for index in range(call.first_job, table.count):
                table.jobs[index].keeps_denormals = call.keeps_denormals
        return 0

    cdef int run_jobs(self, Job* jobs, int64_t first, int64_t end, Team team) except -1:
        with nogil:
            pool_run(jobs + first, end - first, team, check_signals)
        return 0

    def nanoseconds(self):
        """Of each call, in the last run."""
        cdef Call call
        return [sum(self.job_times[call.first_job:call.end_job]) for call in self.calls]

    cdef int run_in(self, Workspace workspace, tuple given) except -1:
        cdef int64_t count = self.needs.count, size = 0, done = 0
        cdef size_t base_bytes = in_lines((FIRST_GIVEN + len(given)) * sizeof(char*))
        cdef size_t job_bytes = in_lines(count * sizeof(Job))
        cdef bint is_listed = workspace.listed is self.token
        workspace.listed = None
        cdef char* room = workspace.table.reserve(
            base_bytes + job_bytes + self.needs.argument_bytes
        )
        cdef char** bases = <char**>room
        cdef JobList table = JobList(
            jobs=<Job*>(room + base_bytes), count=0, arguments=room + base_bytes + job_bytes,
            workspace=NULL, argument_bytes=0, workspace_bytes=0, scratch_bytes=0, is_spent=False,
        )
        cdef Team team
        cdef HostCall host_call
        cdef Py_ssize_t index
        team.threads = self.threads
        team.scratch_bytes = CACHE_LINE + in_lines(self.needs.scratch_bytes) + OVERREAD
        team.scratch = workspace.scratch.reserve(team.threads * team.scratch_bytes)
        bases[FIXED] = NULL
        bases[<int>ARENA] = workspace.arena.reserve(self.arena_bytes)
        for index in range(len(given)):
            bases[FIRST_GIVEN + index] = start_of(given[index], &size)
        self.list_jobs(self.moving_calls if is_listed else self.calls, bases, &table)
        workspace.listed = self.token
        for host_call in self.host_calls:
            self.run_jobs(table.jobs, done, host_call.first_job, team)
            done = host_call.first_job
            host_call.run([None, workspace.arena.array, *given])
        self.run_jobs(table.jobs, done, count, team)
        for index in range(count):
            self.job_times[index] = table.jobs[index].nanoseconds
        return 0

    def __call__(self, *given):
        """`given` are the caller's arrays, each contiguous and followed by readable bytes."""
        cdef Workspace workspace = idle_workspaces.pop() if idle_workspaces else Workspace()
        try:
            self.run_in(workspace, given)
        finally:
            idle_workspaces.append(workspace)
