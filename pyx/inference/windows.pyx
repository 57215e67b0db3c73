"""The nodes that run on the NHWC kernels of simd/nhwc/."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._kernels cimport (
    INPUT, KIND_AVERAGE, KIND_DIRECT, KIND_LOCAL_RESPONSE, KIND_MAXIMUM, KIND_SOFTMAX, OUTPUT,
    WINDOW_OPERANDS, Algorithm, Geometry, WindowPlan, set_axes, set_geometry, volume,
)
from pycaffe_lite.backend.cpu._plan cimport Buffer, Call, fixed_buffer, new_call
from pycaffe_lite.backend.cpu._views cimport Shape, View, as_tuple, count_of, is_same_shape
from pycaffe_lite.backend.cpu.inference._costs cimport Choice, CostModel
from pycaffe_lite.backend.cpu.inference._reshape cimport Node, Planner, Value

from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.ir.memory import host_zeros

# The costs are good to about this factor, and an NCHW node also keeps its neighbours out of bands.
cdef double LEAVING_MARGIN = 1.2
cdef double ENTERING_MARGIN = 1.5  # between NCHW neighbours, to be sure of being no slower than Net
cdef double MIN_NCHW_GAIN = 10_000  # nanoseconds: Python plans those kernels, for every new size

cdef enum:
    MAX_PACKED_DENSE = 1 << 19  # floats of weights; larger ones are read where they lie

cdef int64_t[3] ONES = [1, 1, 1]


cdef void spatial_sizes(int64_t* sizes, const Shape* shape) noexcept:
    cdef int axis
    for axis in range(3):
        sizes[axis] = shape.sizes[shape.rank - 3 + axis] if shape.rank - 3 + axis >= 2 else 1


cdef int64_t line_bytes(View view, const int64_t* size) noexcept:
    """0 unless the kernel sees these as 2-D images whose lines are those of the whole buffer."""
    cdef int64_t stride = view.pixel_stride()
    if view.shape.rank != 4 or view.shape.sizes[2] != size[1] or view.shape.sizes[3] != size[2]:
        return 0
    if view.offset + view.shape.sizes[1] > stride or size[1] == 1:
        return 0
    return size[2] * stride * view.item_size


cdef class WindowNode(Node):
    cdef Geometry geometry
    cdef WindowPlan plan
    cdef int axes

    def __cinit__(self):
        cdef int axis
        self.geometry.groups = 1
        for axis in range(3):
            self.geometry.kernel[axis] = self.geometry.stride[axis] = 1
            self.geometry.dilation[axis] = 1

    cdef bint start_plan(self, CostModel costs, bint trims) noexcept:
        """Returns whether the NHWC convolutions take it."""
        cdef int64_t[3] input, output
        spatial_sizes(input, &self.source.shape)
        spatial_sizes(output, &self.result.shape)
        return set_geometry(
            &self.plan, costs.isa, &self.geometry, self.source.shape.sizes[0], input, output, trims
        )

    cdef void start_rows(self, CostModel costs, int64_t rows) noexcept:
        """For a dense matrix, whose rows are images of one pixel."""
        set_geometry(&self.plan, costs.isa, &self.geometry, rows, ONES, ONES, False)

    cdef Call start_call(self, Planner planner, str algorithm, View x, View y):
        planner.costs.isa.block(&self.plan, &planner.costs.planned)
        cdef Call call = new_call(
            algorithm, planner.costs.isa.nhwc_windows, &self.plan, sizeof(WindowPlan),
            WINDOW_OPERANDS,
        )
        x.add_to(call, False)
        y.add_to(call, True)
        call.operands[INPUT].line_bytes = line_bytes(x, &self.plan.input[0])
        call.operands[OUTPUT].line_bytes = line_bytes(y, &self.plan.output[0])
        return call

    cdef int add_unweighted(self, Planner planner, str algorithm, View x, View y) except -1:
        cdef Call call = self.start_call(planner, algorithm, x, y)
        while len(call.buffers) < WINDOW_OPERANDS:
            call.add(None, 0)
        call.keeps_denormals = self.plan.kind == KIND_SOFTMAX  # a logarithm may read them
        return planner.add(call, True)

    cdef int emit_each_channel(self, Planner planner, str algorithm, int kind) except -1:
        """After start_plan, from an input that is NHWC."""
        cdef View y = planner.written(self.result, True)
        self.plan.kind = kind
        self.plan.channels = self.plan.filters = self.source.shape.sizes[1]
        self.plan.input_stride = self.source.nhwc.pixel_stride()
        self.plan.output_stride = y.pixel_stride()
        return self.add_unweighted(planner, algorithm, self.source.nhwc, y)

    cdef bint infer(self) except -1:
        self.result.shape = self.source.shape
        return True


cdef class PoolNode(WindowNode):
    cdef bint is_max, is_global, rounds_up, is_padded

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.axes = len(form.stride)
        self.is_max = form.method == "max"
        self.is_global = form.kernel is None
        self.rounds_up = form.rounds_up
        self.is_padded = any(form.pad)
        set_axes(self.geometry.kernel, form.kernel or (), 1)
        set_axes(self.geometry.pad, form.pad, 0)
        set_axes(self.geometry.stride, form.stride, 1)

    cdef bint infer(self) except -1:
        cdef const Geometry* g = &self.geometry
        cdef int64_t* sizes = self.result.shape.sizes + self.axes - 1
        cdef int64_t room, count
        cdef int axis
        if self.source.shape.rank != self.axes + 2:
            return False
        self.result.shape = self.source.shape
        if self.is_global:
            spatial_sizes(self.geometry.kernel, &self.source.shape)
        for axis in range(3 - self.axes, 3):
            room = sizes[axis] + 2 * g.pad[axis] - g.kernel[axis]
            if room < 0:
                return False
            count = (room + (g.stride[axis] - 1 if self.rounds_up else 0)) // g.stride[axis] + 1
            if self.is_padded and (count - 1) * g.stride[axis] >= sizes[axis] + g.pad[axis]:
                count -= 1
            sizes[axis] = count
        return True

    cdef int emit(self, Planner planner) except -1:
        if self.source.nhwc is None:
            return Node.emit(self, planner)
        self.start_plan(planner.costs, False)
        if self.is_max:
            return self.emit_each_channel(planner, "max_pool", KIND_MAXIMUM)
        return self.emit_each_channel(planner, "average_pool", KIND_AVERAGE)


cdef class LocalResponseNode(WindowNode):
    cdef float[3] settings

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.geometry.kernel[2] = form.size  # a number of channels
        self.settings = [form.k, form.alpha, form.beta]

    cdef int emit(self, Planner planner) except -1:
        if self.source.nhwc is None or self.geometry.kernel[2] > 2 * self.source.shape.sizes[1]:
            return Node.emit(self, planner)
        self.start_plan(planner.costs, False)
        self.plan.lrn = self.settings
        return self.emit_each_channel(planner, "lrn", KIND_LOCAL_RESPONSE)


cdef class SoftmaxNode(WindowNode):
    cdef int axis

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.axis = form.axis

    cdef int emit(self, Planner planner) except -1:
        cdef const Shape* shape = &self.source.shape
        cdef int axis
        if self.axis == 1 and self.source.nhwc is not None:
            self.start_plan(planner.costs, False)
            return self.emit_each_channel(planner, "softmax", KIND_SOFTMAX)
        for axis in range(self.axis + 1, shape.rank):
            if shape.sizes[axis] > 1:
                return Node.emit(self, planner)
        self.geometry.channels = self.geometry.filters = shape.sizes[self.axis]
        self.start_rows(planner.costs, count_of(shape) // shape.sizes[self.axis])
        self.plan.kind = KIND_SOFTMAX
        cdef View x = planner.read(self.source, False)
        return self.add_unweighted(planner, "softmax", x, planner.written(self.result, False))


cdef Buffer buffer_of(object array):
    return None if array is None else fixed_buffer(array)


cdef class LinearNode(WindowNode):
    cdef Buffer stored, scale, bias, slopes
    cdef object weights
    cdef dict packed
    cdef float low, high
    cdef Value residual
    cdef Choice choice

    def __init__(self, described, inputs, outputs, form, weights, bias, slopes):
        """`weights` is a Weights of weights.py. The next two have a value for each filter."""
        super().__init__(described, inputs, outputs)
        self.geometry.groups = form.groups
        self.geometry.channels = form.channels // form.groups
        self.geometry.filters = form.filters // form.groups
        self.geometry.is_transposed = form.is_transposed
        self.weights = weights
        self.packed = weights.packed
        self.stored = buffer_of(weights.stored)
        self.scale = buffer_of(weights.scale)
        self.bias = buffer_of(bias)
        self.slopes = buffer_of(slopes)
        self.low = form.epilogue.low
        self.high = form.epilogue.high
        self.residual = inputs[1] if form.has_residual else None

    cdef bint fits_residual(self) noexcept:
        return self.residual is None or is_same_shape(&self.residual.shape, &self.result.shape)

    cdef Buffer packed_weights(self, Planner planner):
        """As the plan reads them. They are packed when a size first asks for them so."""
        cdef const WindowPlan* plan = &self.plan
        cdef const Algorithm* algorithm = planner.costs.algorithms[self.choice.algorithm].algorithm
        cdef bint has_scaled_blocks = self.choice.micro_kernel and plan.kind == KIND_DIRECT
        key = (
            <size_t>algorithm.pack, <size_t>plan.micro_kernel, plan.points[1], plan.points[2],
            plan.slice_taps, plan.trimmed[0], plan.trimmed[1], plan.trimmed[2],
            plan.depth_block if has_scaled_blocks else 0,
        )
        cdef Buffer packed = self.packed.get(key)
        if packed is not None:
            return packed
        packed = fixed_buffer(host_zeros(algorithm.packed_floats(plan), planner.dtype))
        cdef Call call = new_call("pack", algorithm.pack, plan, sizeof(WindowPlan), WINDOW_OPERANDS)
        for buffer in None, None, packed, None, None, None, self.stored, self.scale:
            call.add(buffer, 0)
        Plan([call], planner.costs.hardware.threads)()
        self.packed[key] = packed
        return packed

    cdef int add_product(self, Planner planner, bint is_nhwc) except -1:
        """Of images, or else of the rows of dense matrices."""
        cdef View x = planner.read(self.source, is_nhwc)
        cdef View residual = None if self.residual is None else planner.read(self.residual, is_nhwc)
        cdef View y = planner.written(self.result, is_nhwc)
        self.plan.residual_stride = self.plan.output_stride
        if is_nhwc:
            self.plan.input_stride = x.pixel_stride()
            self.plan.output_stride = y.pixel_stride()
            self.plan.residual_stride = 0 if residual is None else residual.pixel_stride()
        self.plan.low = self.low
        self.plan.high = self.high
        name = planner.costs.names[self.choice.algorithm][self.choice.micro_kernel]
        cdef Call call = self.start_call(planner, name, x, y)
        call.add(self.packed_weights(planner), 0)
        call.add(self.bias, 0)
        call.add(self.slopes, 0)
        if residual is None:
            call.add(None, 0)
        else:
            residual.add_to(call, False)
        call.add(self.stored, 0)
        call.add(self.scale, 0)
        return planner.add(call, True)


cdef class DenseNode(LinearNode):
    cdef int axis

    def __init__(self, described, inputs, outputs, form, *arrays):
        super().__init__(described, inputs, outputs, form, *arrays)
        self.axis = form.axis

    cdef bint infer(self) except -1:
        cdef Shape* shape = &self.result.shape
        shape[0] = self.source.shape
        if self.axis >= shape.rank:
            return False
        shape.rank = self.axis
        if count_of(shape) * self.geometry.channels != count_of(&self.source.shape):
            return False
        shape.sizes[self.axis] = self.geometry.filters
        shape.rank += 1
        return self.fits_residual()

    cdef int look_ahead(self, Planner planner) except -1:
        return 0

    cdef int emit(self, Planner planner) except -1:
        self.start_rows(planner.costs, count_of(&self.result.shape) // self.geometry.filters)
        self.choice = planner.costs.choose(&self.plan, False)
        cdef bint is_small = self.geometry.channels * self.geometry.filters <= MAX_PACKED_DENSE
        if is_small or self.choice.micro_kernel:
            return self.add_product(planner, False)
        return Node.emit(self, planner)


cdef class ConvolutionNode(LinearNode):
    cdef bint is_exact, has_further_pass
    # In nanoseconds. Until Python is asked, the last two are only the least that they could be.
    cdef double reorder_in, reorder_out, nchw, scattering
    cdef bint knows_nchw

    def __init__(self, described, inputs, outputs, form, *arrays):
        super().__init__(described, inputs, outputs, form, *arrays)
        self.axes = len(form.kernel)
        self.is_exact = form.is_exact
        self.has_further_pass = form.has_residual or not form.epilogue.is_only_bias
        set_axes(self.geometry.kernel, form.kernel, 1)
        set_axes(self.geometry.pad, form.pad, 0)
        set_axes(self.geometry.stride, form.stride, 1)
        set_axes(self.geometry.dilation, form.dilation, 1)

    cdef bint infer(self) except -1:
        cdef const Geometry* g = &self.geometry
        cdef Shape* shape = &self.result.shape
        cdef int64_t* sizes = shape.sizes + self.axes - 1
        cdef int64_t reach
        cdef int axis
        shape[0] = self.source.shape
        if shape.rank != self.axes + 2 or shape.sizes[1] != g.groups * g.channels:
            return False
        shape.sizes[1] = g.groups * g.filters
        for axis in range(3 - self.axes, 3):
            reach = g.dilation[axis] * (g.kernel[axis] - 1) + 1 - 2 * g.pad[axis]
            if g.is_transposed:
                sizes[axis] = g.stride[axis] * (sizes[axis] - 1) + reach
            elif sizes[axis] >= reach:
                sizes[axis] = (sizes[axis] - reach) // g.stride[axis] + 1
            else:
                return False
            if sizes[axis] <= 0:
                return False
        return self.fits_residual()

    cdef int look_ahead(self, Planner planner) except -1:
        cdef CostModel costs = planner.costs
        cdef const WindowPlan* plan = &self.plan
        cdef int64_t results = count_of(&self.result.shape)
        cdef bint is_taken = self.start_plan(costs, True)
        cdef double products = <double>results * plan.channels * volume(plan.kernel)
        self.choice.nanoseconds = INFINITY
        if is_taken:
            self.choice = costs.choose(&self.plan, self.is_exact)
        self.reorder_in = reorder_cost(costs, &self.source.shape)
        self.reorder_out = reorder_cost(costs, &self.result.shape)
        self.nchw = costs.least_nchw_cost(products, results)
        self.scattering = self.nchw if plan.transposed else INFINITY
        self.knows_nchw = False
        if self.prefers_nhwc(costs, True, False) or self.scatters(0):
            self.want_nhwc()
        return 0

    cdef bint scatters(self, double reordering) noexcept:
        """Whether going from NHWC straight to NCHW beats an NCHW kernel that needs this first."""
        return self.scattering < INFINITY and self.scattering <= self.nchw + reordering

    cdef bint prefers_nhwc(self, CostModel costs, bint has_nhwc, bint has_nchw) except -1:
        cdef bint is_wanted = self.result.wants_nhwc
        cdef double nhwc = self.choice.nanoseconds, nchw = self.nchw
        if not has_nhwc:
            nhwc += self.reorder_in
        if not has_nchw:
            nchw += self.reorder_in
        if has_nhwc:
            nchw = min(nchw, self.scattering)
        if is_wanted:
            nchw += self.reorder_out
        else:
            nhwc += self.reorder_out
        if self.has_further_pass:  # which takes about as long as a reorder
            nchw += self.reorder_out
        nchw = nchw * LEAVING_MARGIN if is_wanted or has_nhwc else nchw / ENTERING_MARGIN
        if nhwc < nchw + MIN_NCHW_GAIN:
            return True
        if self.knows_nchw:
            return False
        shape = as_tuple(self.source.shape.sizes, self.source.shape.rank)
        self.nchw, self.scattering = self.described.nchw_costs(costs.machine, shape)
        self.scattering -= self.reorder_in  # which that cost includes
        self.knows_nchw = True
        return self.prefers_nhwc(costs, has_nhwc, has_nchw)

    cdef int emit(self, Planner planner) except -1:
        cdef Value source = self.source, value
        cdef bint has_nchw = source.dense is not None
        if self.prefers_nhwc(planner.costs, source.nhwc is not None, has_nchw):
            return self.add_product(planner, True)
        if source.nhwc is None or not self.scatters(0 if has_nchw else self.reorder_in):
            return Node.emit(self, planner)
        inputs = [source.nhwc] + [planner.read(value, False) for value in self.inputs[1:]]
        self.describe(planner, inputs, [planner.room(self.result, False)], "scatter")
        return 0


cdef double reorder_cost(CostModel costs, const Shape* shape) noexcept:
    cdef int64_t floats = count_of(shape)
    if shape.sizes[1] == 1 or floats == shape.sizes[0] * shape.sizes[1]:
        return 0
    return costs.reorder_cost(floats)
