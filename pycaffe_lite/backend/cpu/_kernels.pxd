from libc.stdint cimport int32_t, int64_t

from pycaffe_lite.backend.cpu._plan cimport Kernel


cdef extern from "simd/kernels.h" nogil:
    enum:
        MAX_OPERANDS
        MAX_REGISTERS
        MAX_STAGES
        FOLD_NONE
        BACKWARD_DATA
        BACKWARD_WEIGHTS
        KIND_DIRECT
        KIND_MAXIMUM
        KIND_AVERAGE
        KIND_LOCAL_RESPONSE
        KIND_SOFTMAX
        INPUT
        OUTPUT
        WINDOW_OPERANDS

    ctypedef struct ElementwisePlan:
        int64_t inputs, outputs, constants, registers, instructions, loops, row_loop, column_loop
        int64_t rows, columns, block_rows, block_columns, blocks, blocks_per_task
        int64_t fold, blocks_per_result, fold_within_block, parts, accumulate
        const int32_t* code
        const double* constant_values
        int64_t nest[1]

    ctypedef struct TranspositionPlan:
        int64_t batch, rows, columns, input_stride, output_stride
        int64_t input_batch_stride, output_batch_stride

    ctypedef struct MicroKernel:
        const char* name
        int64_t input_bits

    ctypedef struct WindowPlan:
        int64_t kind, images, groups, channels, filters
        int64_t input[3]
        int64_t grid[3]
        int64_t kernel[3]
        int64_t stride[3]
        int64_t pad[3]
        int64_t dilation[3]
        int64_t phases[3]
        int64_t crop[3]
        int64_t output[3]
        int64_t stored_kernel[3]
        int64_t trimmed[3]
        int64_t points[3]
        int64_t slices[3]
        int64_t input_stride, output_stride, residual_stride, transposed, slice_taps
        int64_t image_block, row_block, panel_block, depth_block, parts, is_pointwise
        const MicroKernel* micro_kernel
        float low, high
        float lrn[3]

    ctypedef struct BandsPlan:
        int64_t count
        WindowPlan stages[MAX_STAGES]

    ctypedef struct Hardware:
        int64_t l1, l2, l3, threads

    ctypedef struct Work:
        double products, vectors, scalars, loops, weights, streamed, transposed, calls

    ctypedef struct Algorithm:
        const char* name
        int is_exact
        int (*adopt)(WindowPlan* plan, const Hardware* hardware) noexcept nogil
        Work (*work)(const WindowPlan* plan, const Hardware* hardware) noexcept nogil
        int64_t (*packed_floats)(const WindowPlan* plan) noexcept nogil
        Kernel pack

    ctypedef struct IsaTable "Isa":
        const char* name
        int lanes, tile_rows, tile_vectors
        const MicroKernel* float32
        Kernel elementwise_float, elementwise_double, transpose, dots, gemm
        Kernel nchw_direct, nchw_direct_gradient, nchw_depthwise, nchw_depthwise_gradient
        Kernel nchw_im2col_gemm, nchw_reordered, nchw_winograd_gradient, nchw_pool, nchw_normalize
        Kernel nhwc_windows, nhwc_bands
        const Algorithm* const* algorithms
        Work (*reordered_work)(
            const WindowPlan* plan, const Algorithm* algorithm, int direction,
            const Hardware* hardware,
        ) noexcept nogil
        void (*block_reordered)(
            WindowPlan* plan, int direction, const Hardware* hardware
        ) noexcept nogil
        void (*block)(WindowPlan* plan, const Hardware* hardware) noexcept nogil
        Work (*converted_work)(
            const WindowPlan* plan, Work work, double product_cost, double result_cost
        ) noexcept nogil
        int (*plan_bands)(BandsPlan* plan, const Hardware* hardware, int is_forced) noexcept nogil


# A kernel's way over its input. Missing axes come first, and have length 1.
cdef struct Geometry:
    int64_t groups, channels, filters  # the last two are read and written, in one group
    int64_t kernel[3]
    int64_t pad[3]
    int64_t stride[3]
    int64_t dilation[3]
    bint is_transposed


cdef class Isa:
    cdef const IsaTable* table
    cdef readonly str name
    cdef readonly int lanes, tile_rows, tile_vectors


cdef inline int64_t ceil_div(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline int64_t volume(const int64_t* sizes) noexcept nogil:
    return sizes[0] * sizes[1] * sizes[2]


cdef int set_axes(int64_t* sizes, object given, int64_t missing) except -1
cdef Hardware hardware_of(object machine) except *
cdef bint set_geometry(
    WindowPlan* plan, const IsaTable* isa, const Geometry* geometry, int64_t images,
    const int64_t* input, const int64_t* output, bint trims,
) noexcept
