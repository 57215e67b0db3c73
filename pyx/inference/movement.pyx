"""The nodes that move values or compute them one by one, in whichever layout they lie.

Most give another view of their input. Where a Concat or the caller is to get the result, they tell
the node before them where to write, and nothing is copied.
"""

from libc.stdint cimport int64_t, uint32_t

from pycaffe_lite.backend.cpu._plan cimport Address, Call, JobList, add_job, fixed_buffer, new_call
from pycaffe_lite.backend.cpu._views cimport (
    MAX_RANK, Elementwise, Shape, View, count_of, is_same_shape, view_of,
)
from pycaffe_lite.backend.cpu.inference._reshape cimport Node, Planner, Value

# As Size in ir/forms.py, with a bit for each axis.
cdef struct Size:
    uint32_t axes
    int64_t times, over

cdef struct Rule:
    int rank
    Size sizes[MAX_RANK]


cdef int set_rule(Rule* rule, object sizes) except -1:
    cdef int axis
    assert len(sizes) <= MAX_RANK
    rule.rank = len(sizes)
    for axis, size in enumerate(sizes):
        rule.sizes[axis] = Size(sum([1 << each for each in size.axes]), size.times, size.over)
    return 0


cdef bint apply_rule(const Rule* rule, const Shape* given, Shape* shape) noexcept:
    cdef int axis, source
    cdef int64_t size
    cdef double count = 1
    shape.rank = rule.rank
    for axis in range(rule.rank):
        size = rule.sizes[axis].times
        for source in range(given.rank):
            if rule.sizes[axis].axes >> source & 1:
                size *= given.sizes[source]
        if size % rule.sizes[axis].over:
            return False
        shape.sizes[axis] = size // rule.sizes[axis].over
        count *= shape.sizes[axis]
    return count == count_of(given)


cdef class PermuteNode(Node):
    """The input, seen in one shape, with those axes in another order, seen in a second shape.

    A View has only the last.
    """

    cdef Rule seen_rule, result_rule
    cdef bint has_rule, permutes, copies_shape, moves_channels_last
    cdef int[MAX_RANK] order, inverse
    cdef Shape seen, moved

    def __init__(self, described, inputs, outputs, sizes, seen=None, order=(), copies_shape=False):
        super().__init__(described, inputs, outputs)
        self.has_rule = sizes is not None
        self.permutes = seen is not None
        self.copies_shape = copies_shape
        self.moves_channels_last = tuple(order) == (0, *range(2, len(order)), 1)
        set_rule(&self.result_rule, sizes or ())
        set_rule(&self.seen_rule, seen or ())
        for position, axis in enumerate(order):
            self.order[<int>position] = axis
            self.inverse[<int>axis] = position

    cdef bint infer(self) except -1:
        cdef const Shape* given = &self.source.shape
        cdef int axis
        self.seen = self.moved = given[0]
        if self.copies_shape:
            self.result.shape = (<Value>self.inputs[1]).shape
            return True
        if self.permutes:
            if not apply_rule(&self.seen_rule, given, &self.seen):
                return False
            self.moved.rank = self.seen.rank
            for axis in range(self.seen.rank):
                self.moved.sizes[axis] = self.seen.sizes[self.order[axis]]
        return self.has_rule and apply_rule(&self.result_rule, given, &self.result.shape)

    cdef int look_ahead(self, Planner planner) except -1:
        if self.moves_channels_last or (self.permutes and self.result.wants_nhwc):
            self.source.wants_nhwc = True
        return 0

    cdef View room_for(self, Planner planner, Value value, bint is_nhwc):
        cdef View view = planner.destination(self.result, False)
        if view is not None and self.permutes:
            view = view.reshaped(&self.moved)
            view = None if view is None else view.permuted(self.inverse)
        return None if view is None else view.reshaped(&value.shape)

    cdef int emit(self, Planner planner) except -1:
        cdef Value source = self.source, result = self.result
        cdef View view = source.anywhere(), target
        if source.dense is not None and not self.moves_channels_last:
            view = source.dense
        if self.permutes:
            view = view.reshaped(&self.seen)
            if view is None:
                view = planner.read(source, False).reshaped(&self.seen)
            view = view.permuted(self.order)
        target = view.reshaped(&result.shape)
        if target is not None:
            return result.found_in(target)
        if result.wants_nhwc and result.may_be_nhwc():
            target = planner.room(result, True)
        else:
            target = planner.destination(result, False)
        if target is None or target.reshaped(&self.moved) is None:
            target = planner.temporary(&result.shape, False)
        planner.copy(view, target.reshaped(&self.moved))
        return result.found_in(target)


cdef class SliceNode(Node):
    cdef int axis
    cdef tuple points

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.axis = form.axis
        self.points = form.points

    cdef bint infer(self) except -1:
        cdef int64_t length = self.source.shape.sizes[self.axis], start = 0, stop
        cdef int64_t parts = len(self.outputs), index
        cdef Value part
        if not self.points and length % parts:
            return False
        for index in range(parts):
            stop = self.points[index] if index < len(self.points) else length
            if not self.points:
                stop = start + length // parts
            if stop < start:
                return False
            part = self.outputs[index]
            part.shape = self.source.shape
            part.shape.sizes[self.axis] = stop - start
            start = stop
        return True

    cdef int emit(self, Planner planner) except -1:
        cdef int64_t start = 0, size
        cdef Value part
        for part in self.outputs:
            size = part.shape.sizes[self.axis]
            part.found_in(self.source.anywhere().cut(self.axis, start, size))
            start += size
        return 0


cdef class CropNode(Node):
    cdef int axis
    cdef tuple offsets

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.axis = form.axis
        self.offsets = form.offsets

    cdef bint infer(self) except -1:
        cdef const Shape* model = &(<Value>self.inputs[len(self.inputs) - 1]).shape
        cdef int64_t offset, size
        cdef int axis
        self.result.shape = self.source.shape
        for axis in range(self.axis, model.rank):
            offset = self.offsets[axis]
            size = model.sizes[axis] - (2 * offset if len(self.inputs) == 1 else 0)
            if size <= 0 or offset + size > self.source.shape.sizes[axis]:
                return False
            self.result.shape.sizes[axis] = size
        return True

    cdef int look_ahead(self, Planner planner) except -1:
        self.source.wants_nhwc |= self.result.wants_nhwc
        return 0

    cdef int emit(self, Planner planner) except -1:
        cdef View view = self.source.anywhere()
        cdef int axis
        for axis in range(self.axis, view.shape.rank):
            view = view.cut(axis, self.offsets[axis], self.result.shape.sizes[axis])
        return self.result.found_in(view)


cdef class ConcatNode(Node):
    cdef int axis
    cdef list starts

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.axis = form.axis

    cdef bint infer(self) except -1:
        cdef Shape* shape = &self.result.shape
        cdef int64_t length = 0
        cdef Value part
        shape[0] = self.source.shape
        for part in self.inputs:
            shape.sizes[self.axis] = part.shape.sizes[self.axis]
            if not is_same_shape(shape, &part.shape):
                return False
            length += part.shape.sizes[self.axis]
        shape.sizes[self.axis] = length
        return True

    cdef int look_ahead(self, Planner planner) except -1:
        cdef int64_t start = 0
        cdef Value part
        self.starts = []
        for part in self.inputs:
            self.starts.append(start)
            start += part.shape.sizes[self.axis]
        return Node.look_ahead(self, planner)

    cdef View part_of(self, View whole, int position):
        cdef Value part = self.inputs[position]
        return whole.cut(self.axis, self.starts[position], part.shape.sizes[self.axis])

    cdef View room_for(self, Planner planner, Value value, bint is_nhwc):
        return self.part_of(planner.room(self.result, is_nhwc), value.position)

    cdef int emit(self, Planner planner) except -1:
        cdef bint is_nhwc = False
        cdef Value part
        cdef int position
        for part in self.inputs:
            is_nhwc |= part.dense is None and part.nhwc is not None
        # The parts that came through a Permute have chosen.
        if self.result.dense_room is not None and self.result.nhwc_room is None:
            is_nhwc &= self.result.wants_nhwc
        is_nhwc |= self.result.nhwc_room is not None and self.result.dense_room is None
        cdef View whole = planner.written(self.result, is_nhwc), source, target
        for position in range(len(self.inputs)):
            part = self.inputs[position]
            target = self.part_of(whole, position)
            source = part.anywhere() if is_nhwc or part.dense is None else part.dense
            planner.copy(source, target)
        return 0


cdef class ElementwiseNode(Node):
    cdef Elementwise formula
    cdef list operands, constants, per_channel, whole
    cdef bint broadcasts

    def __init__(self, described, inputs, outputs, formula, operands, constants, form):
        """The formula's tensors are the `operands`, which are among the inputs, and `constants`."""
        cdef View view
        super().__init__(described, inputs, outputs)
        self.formula = formula
        self.operands = operands
        self.broadcasts = form.broadcasts
        self.per_channel = [inputs[position] for position in form.per_channel]
        self.whole = [each for i, each in enumerate(inputs) if i not in form.per_channel]
        self.constants = [view_of(tensor) for tensor in constants]
        for view in self.constants:
            view.buffer = fixed_buffer(view.buffer.host)

    cdef bint infer(self) except -1:
        cdef Shape* shape = &self.result.shape
        cdef Value value
        cdef View view
        shape[0] = (<Value>self.whole[0]).shape
        for value in self.per_channel:
            if not is_per_channel(&value.shape, shape):
                return False
        for value in self.whole:
            if not (is_same_shape(shape, &value.shape) or self.broadcasts):
                return False
            if not spreads_over(&value.shape, shape):
                return False
        for view in self.constants:
            if not spreads_over(&view.shape, shape):
                return False
        for value in self.outputs[1:]:
            value.shape = shape[0]
        return True

    cdef int emit(self, Planner planner) except -1:
        cdef const Shape* shape = &self.result.shape
        cdef bint is_nhwc = False
        cdef Value value
        for value in self.operands:
            if is_same_shape(&value.shape, shape):
                is_nhwc |= value.nhwc is not None
                is_nhwc |= value.dense is None and value.may_be_nhwc() and has_adjacent(value)
        views = [
            planner.read(value, is_nhwc)
            if is_same_shape(&value.shape, shape) and not suits(value, is_nhwc)
            else self.spread(value)
            for value in self.operands
        ]
        views += self.constants + [planner.written(value, is_nhwc) for value in self.outputs]
        call = self.formula.call(planner.costs.isa, planner.costs.hardware.l1, views)
        return planner.add(call, is_nhwc)

    cdef View spread(self, Value value):
        """As it lies, and lined up with the result."""
        if value not in self.per_channel:
            return value.anywhere()
        cdef Shape shape = self.result.shape
        cdef int axis
        for axis in range(2, shape.rank):
            shape.sizes[axis] = 1
        return value.anywhere().reshaped(&shape)


cdef bint is_per_channel(const Shape* part, const Shape* whole) noexcept:
    if part.sizes[0] != whole.sizes[0] or part.sizes[1] != whole.sizes[1]:
        return False
    return count_of(part) == whole.sizes[0] * whole.sizes[1]


cdef bint has_adjacent(Value value) noexcept:
    """Whether its channels are, as in a crop of NHWC images."""
    return value.shape.sizes[1] > 1 and value.strided.strides[1] == 1


cdef bint suits(Value value, bint is_nhwc) noexcept:
    """Whether it is only a cut of an array in this layout, which can be read where it lies."""
    if value.dense is not None or value.nhwc is not None:
        return False
    return value.strided.strides[1 if is_nhwc else value.shape.rank - 1] == 1


cdef bint spreads_over(const Shape* part, const Shape* whole) noexcept:
    cdef int axis, extra = whole.rank - part.rank
    if extra < 0:
        return False
    for axis in range(part.rank):
        if part.sizes[axis] not in (1, whole.sizes[extra + axis]):
            return False
    return True


# Each pair is (x, y). A box has the offsets of its four corners, and then their reaches.
cdef struct Priors:
    int64_t cells[2]
    double image[2]
    double step[2]
    int64_t boxes, plane_stride
    bint clips
    float variances[4]
    const double* table
    float* output


cdef inline float corner(const Priors* job, int64_t cell, int64_t box, int index) noexcept nogil:
    cdef const double* own = job.table + 8 * box + index
    cdef double value = ((cell + own[0]) * job.step[index % 2] + own[4]) / job.image[index % 2]
    return <float>(min(max(value, 0), 1) if job.clips else value)


cdef void priors_task(const void* untyped, int64_t task, void* scratch) noexcept nogil:
    """Each line of cells takes its x from the first, and its y from its own first cell."""
    cdef const Priors* job = <const Priors*>untyped
    cdef int64_t cell = 4 * job.boxes, line = job.cells[0] * cell, y, i
    cdef float* first = job.output
    cdef float* out
    for y in range(job.cells[1]):
        out = first + y * line
        for i in range(0, line, 2):
            out[i] = first[i] if y else corner(job, i // cell, i % cell // 4, i % 4)
            out[i + 1] = out[i + 1 - cell] if i >= cell else corner(job, y, i // 4, i % 4 + 1)
    out = first + job.plane_stride
    for i in range(job.cells[1] * line):
        out[i] = job.variances[i & 3]


cdef void priors_kernel(const void* plan, Address* operands, JobList* jobs) noexcept nogil:
    cdef Priors job = (<const Priors*>plan)[0]
    job.output = <float*>operands[0]
    job.table = <const double*>operands[1]
    add_job(jobs, priors_task, &job, sizeof(job), 1, 0)


cdef class PriorsNode(Node):
    cdef Priors fixed  # with 0 where the inputs decide
    cdef object table

    def __init__(self, described, inputs, outputs, form):
        super().__init__(described, inputs, outputs)
        self.table = fixed_buffer(form.boxes)
        self.fixed.boxes = len(form.boxes)
        self.fixed.clips = form.clips
        self.fixed.variances = form.variances
        self.fixed.image = list(form.image or (0, 0))
        self.fixed.step = list(form.step or (0, 0))

    cdef bint infer(self) except -1:
        cdef Shape* shape = &self.result.shape
        shape.rank = 3
        shape.sizes[0] = 1
        shape.sizes[1] = 2
        shape.sizes[2] = 4 * self.fixed.boxes
        shape.sizes[2] *= self.source.shape.sizes[2] * self.source.shape.sizes[3]
        return True

    cdef int look_ahead(self, Planner planner) except -1:
        return 0

    cdef int emit(self, Planner planner) except -1:
        cdef const Shape* image = &(<Value>self.inputs[1]).shape
        cdef Priors plan = self.fixed
        cdef View view = planner.destination(self.result, False)
        cdef int axis
        if view is None or view.strides[2] != 1:
            view = planner.room(self.result, False)
        for axis in range(2):
            plan.cells[axis] = self.source.shape.sizes[3 - axis]
            plan.image[axis] = plan.image[axis] or image.sizes[3 - axis]
            plan.step[axis] = plan.step[axis] or plan.image[axis] / plan.cells[axis]
        plan.plane_stride = view.strides[1]
        cdef Call call = new_call("priors", priors_kernel, &plan, sizeof(plan), 2)
        view.add_to(call, True)
        call.add(self.table, 0)
        self.result.found_in(view)
        return planner.add(call, False)
