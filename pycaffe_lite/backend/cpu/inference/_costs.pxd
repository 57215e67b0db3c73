from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._kernels cimport (
    Algorithm, Hardware, IsaTable, MicroKernel, WindowPlan, Work,
)

cdef enum:
    MAX_CANDIDATES = 16

cdef struct AlgorithmCosts:
    const Algorithm* algorithm
    Work costs
    bint is_pinned

cdef struct MicroKernelCosts:
    const MicroKernel* micro_kernel
    double product, result
    bint is_pinned

cdef struct Choice:
    double nanoseconds
    int algorithm, micro_kernel


cdef class CostModel:
    cdef object machine
    cdef const IsaTable* isa
    cdef Hardware hardware
    cdef Hardware planned  # the same, with the threads that work is cut for
    cdef bint is_exact, is_reference, has_nchw_pin, forces_bands, allows_bands
    cdef AlgorithmCosts algorithms[MAX_CANDIDATES]
    cdef MicroKernelCosts micro_kernels[MAX_CANDIDATES]
    cdef int algorithm_count, micro_kernel_count
    cdef Work reorder_costs, nchw_costs
    cdef list names

    cdef Choice choose(self, WindowPlan* plan, bint is_exact) noexcept
    cdef double reorder_cost(self, int64_t floats) noexcept
    cdef double least_nchw_cost(self, double products, int64_t results) noexcept
