"""The kernels of simd/ for each instruction set, and calls of those that Python plans."""

from libc.math cimport INFINITY
from libc.string cimport memset

from pycaffe_lite.backend.cpu._plan cimport Call, call_on


cdef extern from "simd/kernels.h" nogil:
    ctypedef struct DirectPlan:
        int64_t images, groups, channels, filters
        int64_t input[3]
        int64_t output[3]
        int64_t grid[3]
        int64_t step[3]
        int64_t phases[3]
        int64_t lanes[3]
        int64_t tile_images, tile_rows, tile_columns, halo_rows, halo_columns
        int64_t plane, sums_stride, taps, group_block, filter_block, channel_block, parts
        int64_t transposed
        float low

    ctypedef struct DotsPlan:
        int64_t m, n, k, a_stride, b_stride, c_stride, m_block, n_block, k_block, accumulate

    ctypedef struct GemmPlan:
        int64_t batch, m, n, k, a_stride, b_stride, a_batch_stride, b_batch_stride
        int64_t a_transposed, b_transposed, sums_batch, accumulate
        int64_t m_block, row_block, k_block, column_pieces, parts
        float low

    ctypedef struct PoolingPlan:
        int64_t planes, is_max, band_rows, plane_block
        int64_t input[2]
        int64_t output[2]
        int64_t kernel[2]
        int64_t stride[2]
        int64_t pad[2]

    ctypedef struct NormalizationPlan:
        int64_t images, channels, pixels, channel_block, uses_batch, rectifies
        float eps

    ctypedef struct Im2colPlan:
        int64_t direction, images, groups, channels, filters
        int64_t image[3]
        int64_t grid[3]
        int64_t kernel[3]
        int64_t stride[3]
        int64_t pad[3]
        int64_t dilation[3]
        int64_t image_block, band, channel_block, filter_block, row_block, parts, output_stride

    const IsaTable* supported_isa(int rank)
    const MicroKernel* supported_micro_kernel(const IsaTable* isa, int rank)

cdef enum:
    MAX_PHASES = 64
    MAX_TAPS = 4096  # beyond this, a window's row outgrows the scratch


cdef class Isa:
    """The kernels for one instruction set, given by the address of their table.

    A method that makes a call takes the fields of its plan, and the operands that kernels.h lists.
    """

    def __init__(self, size_t address):
        self.table = <const IsaTable*>address
        self.name = self.table.name.decode()
        self.lanes = self.table.lanes
        self.tile_rows = self.table.tile_rows
        self.tile_vectors = self.table.tile_vectors

    def algorithms(self):
        """The names of the NHWC convolutions."""
        names = []
        while self.table.algorithms[len(names)]:
            names.append(self.table.algorithms[len(names)].name.decode())
        return names

    def micro_kernels(self, int most=99):
        """Their addresses by their names, with float32 first."""
        cdef const MicroKernel* each
        found = {}
        while len(found) < most:
            each = supported_micro_kernel(self.table, len(found))
            if not each:
                break
            found[each.name.decode()] = <size_t>each
        return found

    def dots(self, DotsPlan plan, *operands):
        return call_on("dots", self.table.dots, &plan, sizeof(plan), operands)

    def gemm(self, GemmPlan plan, *operands):
        return call_on("gemm", self.table.gemm, &plan, sizeof(plan), operands)

    def pool(self, PoolingPlan plan, *operands):
        return call_on("pool", self.table.nchw_pool, &plan, sizeof(plan), operands)

    def normalize(self, NormalizationPlan plan, *operands):
        return call_on("batch_norm", self.table.nchw_normalize, &plan, sizeof(plan), operands)

    def im2col_gemm(self, Im2colPlan plan, *operands):
        cdef Kernel kernel = self.table.nchw_im2col_gemm
        return call_on("im2col_gemm", kernel, &plan, sizeof(plan), operands)

    def direct(self, int direction, DirectPlan plan, *operands):
        cdef Kernel kernel = self.table.nchw_direct
        if direction == BACKWARD_WEIGHTS:
            kernel = self.table.nchw_direct_gradient
        return call_on("direct", kernel, &plan, sizeof(plan), operands)

    def depthwise(self, problem, int64_t planes_per_task, float low, *operands):
        cdef WindowPlan plan
        cdef Kernel kernel = self.table.nchw_depthwise
        if problem.direction == BACKWARD_WEIGHTS:
            kernel = self.table.nchw_depthwise_gradient
        describe_problem(self, &plan, problem)
        plan.row_block = planes_per_task
        plan.low = low
        return window_call("depthwise", kernel, &plan, operands)

    def nhwc_work(self, problem, str name, machine):
        """Of the algorithm of this name. None if it does not apply."""
        cdef WindowPlan plan
        cdef Hardware hardware = hardware_of(machine)
        cdef const Algorithm* algorithm = adopted(self, &plan, problem, name, &hardware)
        if not algorithm:
            return None
        return algorithm.work(&plan, &hardware)

    def reordered_work(self, problem, str name, machine):
        """The same, for NCHW images."""
        cdef WindowPlan plan
        cdef Hardware hardware = hardware_of(machine)
        cdef const Algorithm* algorithm = adopted(self, &plan, problem, name, &hardware)
        if not algorithm:
            return None
        return self.table.reordered_work(&plan, algorithm, problem.direction, &hardware)

    def reordered(self, problem, str name, machine, float low, *operands):
        cdef WindowPlan plan
        cdef Hardware hardware = hardware_of(machine)
        cdef Kernel kernel = self.table.nchw_reordered
        if problem.direction == BACKWARD_WEIGHTS:
            kernel = self.table.nchw_winograd_gradient
        adopted(self, &plan, problem, name, &hardware)
        hardware.threads = machine.planned_threads
        self.table.block_reordered(&plan, problem.direction, &hardware)
        plan.low = low
        return window_call(name, kernel, &plan, operands)


def supported_isas():
    """Fastest first."""
    found = []
    while supported_isa(len(found)):
        found.append(Isa(<size_t>supported_isa(len(found))))
    return found


cdef Call window_call(str algorithm, Kernel kernel, const WindowPlan* plan, tuple operands):
    operands += (None,) * (WINDOW_OPERANDS - len(operands))
    return call_on(algorithm, kernel, plan, sizeof(WindowPlan), operands)


cdef Hardware hardware_of(object machine) except *:
    caches = machine.caches
    return Hardware(l1=caches.l1, l2=caches.l2, l3=caches.l3, threads=machine.options.threads)


cdef int set_axes(int64_t* sizes, object given, int64_t missing) except -1:
    cdef int axis, first = 3 - len(given)
    for axis in range(3):
        sizes[axis] = missing if axis < first else given[axis - first]
    return 0


cdef int describe_problem(Isa isa, WindowPlan* plan, object problem) except -1:
    """For a Problem of conv/problem.py. Returns whether the NHWC kernels take it."""
    cdef Geometry geometry
    cdef int64_t[3] image, grid
    windows = problem.windows
    set_axes(image, windows.image, 1)
    set_axes(grid, windows.grid, 1)
    set_axes(geometry.kernel, windows.kernel, 1)
    set_axes(geometry.pad, windows.pad, 0)
    set_axes(geometry.stride, windows.stride, 1)
    set_axes(geometry.dilation, windows.dilation, 1)
    geometry.groups = problem.groups
    geometry.is_transposed = problem.direction == BACKWARD_DATA
    geometry.channels, geometry.filters = problem.read_and_written
    if geometry.is_transposed:
        return set_geometry(plan, isa.table, &geometry, problem.images, grid, image, False)
    return set_geometry(plan, isa.table, &geometry, problem.images, image, grid, False)


cdef const Algorithm* adopted(
    Isa isa, WindowPlan* plan, object problem, str name, const Hardware* hardware
) except? NULL:
    cdef const Algorithm* const* algorithms = isa.table.algorithms
    cdef bytes wanted = name.encode()
    while <bytes>algorithms[0].name != wanted:
        algorithms += 1
    if describe_problem(isa, plan, problem) and algorithms[0].adopt(plan, hardware):
        return algorithms[0]
    return NULL


cdef int64_t idle_taps(const Geometry* geometry, int axis, int64_t image, int64_t grid) noexcept:
    """As in conv/trimming.py."""
    cdef int64_t pad = geometry.pad[axis], dilation = geometry.dilation[axis]
    cdef int64_t kernel = geometry.kernel[axis]
    cdef int64_t unreached = pad - (grid - 1) * geometry.stride[axis]
    if unreached <= 0:
        return 0
    cdef int64_t trailing = kernel - 1 - (image - 1 + pad) // dilation
    return max(min(ceil_div(unreached, dilation), trailing, pad // dilation, (kernel - 1) // 2), 0)


cdef bint set_geometry(
    WindowPlan* plan, const IsaTable* isa, const Geometry* geometry, int64_t images,
    const int64_t* input, const int64_t* output, bint trims,
) noexcept:
    """Starts a direct plan for dense images. Returns whether the NHWC convolutions take it."""
    cdef int axis
    cdef int64_t kernel, pad, stride, dilation
    cdef bint is_taken = True
    cdef double taps = 1, phases = 1  # their products may be too large for integers
    memset(plan, 0, sizeof(WindowPlan))
    plan.kind = KIND_DIRECT
    plan.images = plan.image_block = images
    plan.groups = geometry.groups
    plan.channels = geometry.channels
    plan.filters = geometry.filters
    plan.input_stride = plan.groups * plan.channels
    plan.output_stride = plan.groups * plan.filters
    plan.transposed = geometry.is_transposed
    plan.slice_taps = plan.row_block = plan.panel_block = plan.depth_block = plan.parts = 1
    plan.is_pointwise = True
    plan.micro_kernel = isa.float32
    plan.low = -INFINITY
    plan.high = INFINITY
    for axis in range(3):
        if trims and plan.transposed:
            plan.trimmed[axis] = idle_taps(geometry, axis, output[axis], input[axis])
        elif trims:
            plan.trimmed[axis] = idle_taps(geometry, axis, input[axis], output[axis])
        stride = geometry.stride[axis]
        dilation = geometry.dilation[axis]
        kernel = geometry.kernel[axis] - 2 * plan.trimmed[axis]
        pad = geometry.pad[axis] - plan.trimmed[axis] * dilation
        taps *= geometry.kernel[axis]
        plan.input[axis] = input[axis]
        plan.output[axis] = plan.grid[axis] = output[axis]
        plan.stored_kernel[axis] = geometry.kernel[axis]
        plan.dilation[axis] = dilation
        plan.phases[axis] = plan.points[axis] = 1
        if plan.transposed:  # all phases read the same windows, so nothing is scattered
            is_taken &= stride == 1 or dilation == 1 or kernel == 1
            phases *= stride
            plan.phases[axis] = stride
            plan.crop[axis] = pad % stride
            plan.grid[axis] = ceil_div(output[axis] + plan.crop[axis], stride)
            kernel = ceil_div(kernel, stride)
            pad = (kernel - 1) * dilation - pad // stride
            stride = 1
        plan.kernel[axis] = plan.slices[axis] = kernel
        plan.pad[axis] = pad
        plan.stride[axis] = stride
        plan.is_pointwise &= kernel == stride == 1 and not pad and plan.grid[axis] == input[axis]
    return is_taken and taps <= MAX_TAPS and phases <= MAX_PHASES
