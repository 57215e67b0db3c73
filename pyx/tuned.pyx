"""Calls of the vector kernels of simd/, in the variant chosen for this processor."""

from libc.stdint cimport int32_t, int64_t

from pycaffe_lite.backend.cpu._threads cimport Pool, Call, shared_pool

from pycaffe_lite.errors import InvalidInputError


cdef extern from "simd/kernels.h" nogil:
    enum:
        MAX_OPERANDS
        MAX_REGISTERS
        MOST_STAGES

    ctypedef struct SweepPlan:
        int64_t inputs, outputs, constants, registers, instructions, loops, row_loop, column_loop
        int64_t rows, columns, block_rows, block_columns, blocks, blocks_per_task
        int64_t fold, blocks_per_result, fold_within_block, parts, accumulate

    ctypedef struct Sweep:
        SweepPlan plan
        const int32_t* code
        const double* constants
        const int64_t* counts
        const int64_t* strides
        void* data[MAX_OPERANDS]

    ctypedef struct CorrelationPlan:
        int64_t images, groups, channels, filters
        int64_t input[3]
        int64_t output[3]
        int64_t grid[3]
        int64_t step[3]
        int64_t phases[3]
        int64_t lanes[3]
        int64_t tile_images, tile_rows, tile_columns, halo_rows, halo_columns
        int64_t plane, sums_pitch, taps, group_block, filter_block, channel_block, parts
        int64_t transposed
        float low

    ctypedef struct Correlation:
        CorrelationPlan plan
        const int64_t* origins
        const int64_t* phase_taps
        const int64_t* tap_order
        const int32_t* offsets
        float* input
        float* weights
        float* bias
        float* output

    ctypedef struct DotsPlan:
        int64_t m, n, k, a_pitch, b_pitch, c_pitch, m_block, n_block, k_block, accumulate

    ctypedef struct Dots:
        DotsPlan plan
        float* a
        float* b
        float* bias
        float* c

    ctypedef struct GemmPlan:
        int64_t batch, m, n, k, a_pitch, b_pitch, a_stride, b_stride
        int64_t a_transposed, b_transposed, sums_batch, accumulate
        int64_t m_block, row_block, k_block, column_pieces, parts
        float low

    ctypedef struct Gemm:
        GemmPlan plan
        float* a
        float* b
        float* bias
        float* c

    ctypedef struct PoolingPlan:
        int64_t planes, is_max, band_rows, plane_block
        int64_t input[2]
        int64_t output[2]
        int64_t kernel[2]
        int64_t stride[2]
        int64_t pad[2]

    ctypedef struct Pooling:
        PoolingPlan plan
        const float* row_sizes
        const float* column_sizes
        float* input
        float* output
        int32_t* winners

    ctypedef struct TranspositionPlan:
        int64_t batch, rows, columns, input_pitch, output_pitch, input_stride, output_stride

    ctypedef struct Transposition:
        TranspositionPlan plan
        float* input
        float* output

    ctypedef struct NormalizationPlan:
        int64_t images, channels, pixels, channel_block, uses_batch, rectifies
        float eps

    ctypedef struct Normalization:
        NormalizationPlan plan
        float* x
        float* y
        float* standardized
        float* mean
        float* variance
        float* gain
        float* scale
        float* shift
        float* dx
        float* dy
        float* scale_diff
        float* shift_diff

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
        int64_t points[3]
        int64_t slices[3]
        int64_t input_pitch, output_pitch, residual_pitch, transposed, slice_taps
        int64_t image_block, row_block, panel_block, depth_block, parts
        int64_t is_pointwise, shares_transform, packs_late
        size_t scheme
        float low, high
        float lrn[3]

    ctypedef struct WindowJob:
        WindowPlan plan
        float* input
        float* weights
        float* bias
        float* slopes
        float* residual
        float* output
        float* stored_weights

    ctypedef struct BandsPlan:
        int64_t stages, step
        int64_t held_lines[MOST_STAGES]
        int64_t reach[MOST_STAGES]
        int64_t unit[MOST_STAGES]

    ctypedef struct Bands:
        BandsPlan plan
        WindowJob jobs[MOST_STAGES]

    ctypedef struct UnfoldedPlan:
        int64_t direction, images, groups, channels, filters
        int64_t image[3]
        int64_t grid[3]
        int64_t kernel[3]
        int64_t stride[3]
        int64_t pad[3]
        int64_t dilation[3]
        int64_t image_block, band, channel_block, filter_block, row_block, parts, output_pitch

    ctypedef struct Unfolded:
        UnfoldedPlan plan
        float* image
        float* weights
        float* bias
        float* output

    ctypedef struct Kernels:
        const char* name
        int lanes, tile_rows, tile_vectors
        int (*sweep_float)(const Pool*, const Sweep*) noexcept nogil
        int (*sweep_double)(const Pool*, const Sweep*) noexcept nogil
        int (*correlate)(const Pool*, const Correlation*) noexcept nogil
        int (*weight_gradient)(const Pool*, const Correlation*) noexcept nogil
        int (*dots)(const Pool*, const Dots*) noexcept nogil
        int (*pool)(const Pool*, const Pooling*) noexcept nogil
        int (*transpose)(const Pool*, const Transposition*) noexcept nogil
        int (*pack_weights)(const Pool*, const WindowPlan*, const float*, float*) noexcept nogil
        int (*slide_windows)(const Pool*, const WindowJob*) noexcept nogil
        int (*slide_bands)(const Pool*, const Bands*) noexcept nogil
        int (*convolve_planar)(const Pool*, const WindowJob*) noexcept nogil
        int (*convolve_unfolded)(const Pool*, const Unfolded*) noexcept nogil
        int (*normalize)(const Pool*, const Normalization*) noexcept nogil
        int (*gemm)(const Pool*, const Gemm*) noexcept nogil
        int (*winograd_gradient)(const Pool*, const WindowJob*) noexcept nogil
        int (*convolve_planes)(const Pool*, const WindowJob*) noexcept nogil
        int (*planes_gradient)(const Pool*, const WindowJob*) noexcept nogil

    ctypedef struct SchemeTable "Scheme":
        const char* name
        int64_t (*floats)(int64_t) noexcept nogil

    const Kernels* supported_kernels(int rank)
    const SchemeTable* supported_scheme(const Kernels* variant, int rank)


cdef class Scheme:
    """A way to multiply in 16-bit integers, given by the address of its table."""

    cdef readonly size_t address
    cdef readonly str name

    def __init__(self, size_t address):
        self.address = address
        self.name = (<const SchemeTable*>address).name.decode()

    def floats(self, int64_t depth):
        """That a packed filter of this depth takes."""
        return (<const SchemeTable*>self.address).floats(depth)


cdef class Variant:
    """The kernels compiled for one instruction set, given by the address of their table."""

    cdef const Kernels* table
    cdef readonly str name
    cdef readonly int lanes, tile_rows, tile_vectors

    def __init__(self, size_t address):
        self.table = <const Kernels*>address
        self.name = self.table.name.decode()
        self.lanes = self.table.lanes
        self.tile_rows = self.table.tile_rows
        self.tile_vectors = self.table.tile_vectors

    def schemes(self):
        found = []
        while supported_scheme(self.table, len(found)):
            found.append(Scheme(<size_t>supported_scheme(self.table, len(found))))
        return found


def supported_variants():
    found = []
    while supported_kernels(len(found)):
        found.append(Variant(<size_t>supported_kernels(len(found))))
    return found


cdef class SweepCall(Call):
    cdef Sweep job
    cdef int (*sweep)(const Pool*, const Sweep*) noexcept nogil

    def __init__(self, Variant variant, plan, code, constants, counts, strides, operands):
        self.job.plan = plan
        if len(operands) > MAX_OPERANDS or self.job.plan.registers > MAX_REGISTERS:
            raise InvalidInputError("the formula is too large for one kernel: split the layer")
        self.job.code = <int32_t*>self.hold(code)
        self.job.constants = <double*>self.hold(constants)
        self.job.counts = <int64_t*>self.hold(counts)
        self.job.strides = <int64_t*>self.hold(strides)
        for index, operand in enumerate(operands):
            self.aim(&self.job.data[index], operand)
        single = operands[0].itemsize == 4
        self.sweep = variant.table.sweep_float if single else variant.table.sweep_double

    cdef int run(self) noexcept nogil:
        return self.sweep(shared_pool(), &self.job)


cdef class CorrelationCall(Call):
    cdef Correlation job
    cdef int (*kernel)(const Pool*, const Correlation*) noexcept nogil

    def __init__(self, Variant variant, tables, input, weights, bias, output, bint to_weights):
        self.job.plan = tables.plan
        self.job.origins = <int64_t*>self.hold(tables.origins)
        self.job.phase_taps = <int64_t*>self.hold(tables.phase_taps)
        self.job.tap_order = <int64_t*>self.hold(tables.tap_order)
        self.job.offsets = <int32_t*>self.hold(tables.offsets)
        self.aim(&self.job.input, input)
        self.aim(&self.job.output, output)
        self.aim(&self.job.weights, weights)
        self.aim(&self.job.bias, bias)
        self.kernel = variant.table.weight_gradient if to_weights else variant.table.correlate

    cdef int run(self) noexcept nogil:
        return self.kernel(shared_pool(), &self.job)


cdef class DotsCall(Call):
    cdef Dots job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, a, b, bias, c):
        self.table, self.job.plan = variant.table, plan
        self.aim(&self.job.a, a)
        self.aim(&self.job.b, b)
        self.aim(&self.job.bias, bias)
        self.aim(&self.job.c, c)

    cdef int run(self) noexcept nogil:
        return self.table.dots(shared_pool(), &self.job)


cdef class GemmCall(Call):
    cdef Gemm job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, a, b, bias, c):
        self.table, self.job.plan = variant.table, plan
        self.aim(&self.job.a, a)
        self.aim(&self.job.b, b)
        self.aim(&self.job.bias, bias)
        self.aim(&self.job.c, c)

    cdef int run(self) noexcept nogil:
        return self.table.gemm(shared_pool(), &self.job)


cdef class PoolingCall(Call):
    cdef Pooling job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, row_sizes, column_sizes, input, output, winners):
        self.table, self.job.plan = variant.table, plan
        self.aim(&self.job.row_sizes, row_sizes)
        self.aim(&self.job.column_sizes, column_sizes)
        self.aim(&self.job.input, input)
        self.aim(&self.job.output, output)
        self.job.winners = <int32_t*>self.hold(winners)

    cdef int run(self) noexcept nogil:
        return self.table.pool(shared_pool(), &self.job)


cdef class TranspositionCall(Call):
    cdef Transposition job
    cdef const Kernels* table
    cdef bint is_from_planar

    def __init__(self, Variant variant, plan, input, output, bint is_from_planar=False):
        self.table, self.job.plan = variant.table, plan
        self.is_from_planar = is_from_planar
        self.aim(&self.job.input, input)
        self.aim(&self.job.output, output)

    def resize(self, tuple input_shape, tuple output_shape):
        """For a call that turns images between planar and channels-last."""
        cdef TranspositionPlan* plan = &self.job.plan
        cdef int64_t pixels = 1
        for side in input_shape[2:]:
            pixels *= <int64_t>side
        if self.is_from_planar:
            plan.columns = plan.input_pitch = pixels
        else:
            plan.rows = plan.output_pitch = pixels
        plan.input_stride = plan.rows * plan.input_pitch
        plan.output_stride = plan.columns * plan.output_pitch

    cdef int run(self) noexcept nogil:
        return self.table.transpose(shared_pool(), &self.job)


cdef class NormalizationCall(Call):
    cdef Normalization job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, *arrays):
        cdef float* at[12]
        for index, values in enumerate(arrays):
            at[index] = <float*>self.hold(values)
        self.table = variant.table
        self.job = Normalization(
            plan, at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7],
            at[8], at[9], at[10], at[11]
        )

    cdef int run(self) noexcept nogil:
        return self.table.normalize(shared_pool(), &self.job)


cdef class PackingCall(Call):
    cdef WindowJob job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, source, packed):
        self.table, self.job.plan = variant.table, plan
        self.aim(&self.job.input, source)
        self.aim(&self.job.output, packed)

    cdef int run(self) noexcept nogil:
        cdef WindowJob* job = &self.job
        return self.table.pack_weights(shared_pool(), &job.plan, job.input, job.output)


cdef class WindowCall(Call):
    cdef WindowJob job
    cdef int (*kernel)(const Pool*, const WindowJob*) noexcept nogil

    def __init__(self, Variant variant, kernel, plan, *arrays, stored_weights=None):
        input, weights, bias, slopes, residual, output = arrays
        self.job.plan = plan
        self.aim(&self.job.input, input)
        self.aim(&self.job.output, output)
        self.aim(&self.job.weights, weights)
        self.aim(&self.job.bias, bias)
        self.aim(&self.job.slopes, slopes)
        self.aim(&self.job.residual, residual)
        self.job.stored_weights = <float*>self.hold(stored_weights)
        if kernel == "planar":
            self.kernel = variant.table.convolve_planar
        elif kernel == "gradient":
            self.kernel = variant.table.winograd_gradient
        elif kernel == "planes":
            self.kernel = variant.table.convolve_planes
        elif kernel == "planes gradient":
            self.kernel = variant.table.planes_gradient
        else:
            self.kernel = variant.table.slide_windows

    def resize(self, tuple input_shape, tuple output_shape):
        """For other images, which the arrays have room for."""
        cdef WindowPlan* plan = &self.job.plan
        cdef int axis, rank = len(input_shape)
        for axis in range(5 - rank, 3):
            plan.input[axis] = input_shape[rank - 3 + axis]
            plan.output[axis] = output_shape[rank - 3 + axis]
            plan.grid[axis] = (plan.output[axis] + plan.crop[axis] - 1) // plan.phases[axis] + 1

    cdef int run(self) noexcept nogil:
        return self.kernel(shared_pool(), &self.job)


cdef class BandsCall(Call):
    """Of the stages' images, only the first input, the residuals and the last output are used."""

    cdef Bands job
    cdef const Kernels* table

    def __init__(self, Variant variant, stages, step, held_lines, reach, unit):
        cdef WindowCall stage
        cdef BandsPlan* plan = &self.job.plan
        assert len(stages) <= MOST_STAGES
        self.table = variant.table
        self.held += stages
        plan.stages = len(stages)
        plan.step = step
        for number, stage in enumerate(stages):
            self.job.jobs[number] = stage.job
            plan.held_lines[number] = held_lines[number]
            plan.reach[number] = reach[number]
            plan.unit[number] = unit[number]
            self.expose(&self.job.jobs[number].residual)
        self.expose(&self.job.jobs[0].input)
        self.expose(&self.job.jobs[plan.stages - 1].output)

    cdef int run(self) noexcept nogil:
        return self.table.slide_bands(shared_pool(), &self.job)


cdef class UnfoldedCall(Call):
    cdef Unfolded job
    cdef const Kernels* table

    def __init__(self, Variant variant, plan, image, weights, bias, output):
        self.table = variant.table
        self.job.plan = plan
        self.aim(&self.job.image, image)
        self.aim(&self.job.weights, weights)
        self.aim(&self.job.bias, bias)
        self.aim(&self.job.output, output)

    cdef int run(self) noexcept nogil:
        return self.table.convolve_unfolded(shared_pool(), &self.job)
