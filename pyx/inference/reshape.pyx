"""Plans a prepared segment for inputs of given shapes: layouts, algorithms, and then the calls.

A convolution writes NHWC if that is cheaper, counting the reorders that it would cause. Other nodes
keep to the layout that they are given, if they can. A value is reordered once, when a node needs
the other layout. Nothing is carried from one size to the next.
"""

from pycaffe_lite.backend.cpu._plan cimport ARENA, FIRST_GIVEN, Buffer, new_buffer
from pycaffe_lite.backend.cpu._views cimport as_tuple, count_of, new_view, set_shape
from pycaffe_lite.backend.cpu.inference._bands cimport with_bands

from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.errors import CaffeError, located
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.tensor import MAX_COUNT, Tensor, require_within_limits

cdef double max_count = MAX_COUNT


cdef class Value:
    """An array between nodes."""

    def __init__(self, int rank):
        self.rank = rank
        self.host = -1

    cdef View anywhere(self):
        if self.nhwc is not None:
            return self.nhwc
        return self.strided if self.dense is None else self.dense

    cdef int found_in(self, View view) except -1:
        cdef bint is_dense = view.is_dense()
        if is_dense:
            self.dense = view
        # One channel would leave the lanes of NHWC kernels empty.
        if view.pixel_stride() and not (is_dense and self.shape.sizes[1] == 1):
            self.nhwc = view
        self.strided = view
        return 0

    cdef bint may_be_nhwc(self) noexcept:
        return 3 <= self.shape.rank <= 5


cdef class Node:
    """A step that Python describes anew for each size. Subclasses plan their forms here."""

    def __init__(self, described, list inputs, list outputs):
        self.name = described.name
        self.described = described
        self.inputs = inputs
        self.outputs = outputs
        self.source = inputs[0] if inputs else None
        self.result = outputs[0] if outputs else None

    cdef bint infer(self) except -1:
        """Sets the outputs' shapes. False leaves it to Python, which also words the errors."""
        return False

    cdef int look_ahead(self, Planner planner) except -1:
        """Called for the last node first, once every shape is known."""
        cdef Value value
        for value in self.outputs:
            if value.wants_nhwc:
                return self.want_nhwc()
        return 0

    cdef View room_for(self, Planner planner, Value value, bint is_nhwc):
        """Where an input should be written, so that this node need not copy it; or None."""
        return None

    cdef int emit(self, Planner planner) except -1:
        cdef Value value
        if self.reads_nhwc():  # maps and reductions take any strides
            inputs = [value.anywhere() for value in self.inputs]
            outputs = [
                planner.room(value, value.wants_nhwc and value.may_be_nhwc())
                for value in self.outputs
            ]
            if self.describe(planner, inputs, outputs, "strided"):
                return 0
        inputs = [planner.read(value, False) for value in self.inputs]
        outputs = [planner.room(value, False) for value in self.outputs]
        self.describe(planner, inputs, outputs, "dense")
        return 0

    cdef int want_nhwc(self) except -1:
        cdef Value value
        for value in self.inputs:
            value.wants_nhwc = True
        return 0

    cdef bint reads_nhwc(self) except -1:
        cdef Value value
        for value in self.inputs:
            if value.nhwc is not None and value.nhwc is not value.dense:
                return True
        return False

    cdef bint describe(self, Planner planner, list inputs, list outputs, str how) except -1:
        """False if the step cannot take these views."""
        cdef Call call
        cdef Value value
        calls = self.described.calls(
            planner.costs.machine,
            [planner.tensor(view) for view in inputs],
            [planner.tensor(view) for view in outputs],
            how,
        )
        if calls is None:
            return False
        for call in calls:
            call.link(planner.buffers)
            planner.add(call, how != "dense")
        for value, view in zip(self.outputs, outputs):
            value.found_in(view)
        return True


cdef bint has_irregular(list values) except -1:
    """Whether one is empty, or has another number of axes than was prepared for."""
    cdef Value value
    for value in values:
        if value.shape.rank != value.rank or not count_of(&value.shape):
            return True
    return False


cdef class Planner:
    """For one thread at a time."""

    def __init__(self, list nodes, list values, list inputs, list outputs, dtype, copying):
        self.nodes = nodes
        self.values = values
        self.inputs = inputs
        self.outputs = outputs
        self.dtype = dtype
        self.item_size = dtype.itemsize
        self.copying = copying

    def reshape(self, shapes, CostModel costs):
        """A plan, which takes the inputs and then the outputs; and the outputs' shapes."""
        cdef Value value
        self.costs = costs
        self.calls = []
        self.buffers = {}
        self.layer = ""
        try:
            for value, shape in zip(self.inputs, shapes):
                set_shape(&value.shape, shape)
            self.emit_all()
            plan = Plan(with_bands(self.calls, costs), costs.hardware.threads)
        except CaffeError as error:
            located(layer=self.layer).mark(error)
            raise
        finally:
            self.forget()
        return plan, [as_tuple(value.shape.sizes, value.shape.rank) for value in self.outputs]

    cdef int emit_all(self) except -1:
        cdef Node node
        cdef Value value
        cdef int number = FIRST_GIVEN
        for node in self.nodes:
            self.layer = node.name
            self.infer(node)
        for value in self.inputs + self.outputs:
            buffer = new_buffer(number, count_of(&value.shape) * self.item_size)
            value.given = new_view(buffer, self.item_size, &value.shape, False)
            number += 1
        for value in self.inputs:
            value.found_in(value.given)
        for node in reversed(self.nodes):
            self.layer = node.name
            if not node.is_irregular:
                node.look_ahead(self)
        for node in self.nodes:
            self.layer = node.name
            if node.is_irregular:
                Node.emit(node, self)
            else:
                node.emit(self)
        for value in self.outputs:
            self.copy(value.anywhere() if value.dense is None else value.dense, value.given)
        return 0

    cdef int infer(self, Node node) except -1:
        cdef Value value
        cdef double count
        cdef int axis
        node.is_irregular = self.costs.is_reference or has_irregular(node.inputs)
        if node.is_irregular or not node.infer():
            given = [as_tuple(value.shape.sizes, value.shape.rank) for value in node.inputs]
            for value, shape in zip(node.outputs, node.described.result_shapes(given)):
                set_shape(&value.shape, shape)
        node.is_irregular |= has_irregular(node.outputs)
        for value in node.outputs:
            count = 1
            for axis in range(value.shape.rank):
                count *= value.shape.sizes[axis]
            if count > max_count:
                require_within_limits(as_tuple(value.shape.sizes, value.shape.rank))
        return 0

    cdef int forget(self) except -1:
        cdef Value value
        for value in self.values:
            value.wants_nhwc = False
            value.given = value.dense = value.nhwc = value.strided = None
            value.dense_room = value.nhwc_room = None
        self.calls = self.buffers = None
        return 0

    cdef int add(self, Call call, bint is_nhwc) except -1:
        cdef Buffer buffer
        for buffer in call.buffers:
            if buffer is not None and buffer.number == ARENA:
                buffer.uses += 1
        call.layer = self.layer
        if is_nhwc:
            call.layout = "NHWC"
        self.calls.append(call)
        return 0

    cdef int copy(self, View source, View target) except -1:
        if count_of(&source.shape) and not source.is_same(target):
            call = self.copying.call(self.costs.isa, self.costs.hardware.l1, [source, target])
            self.add(call, target.pixel_stride() and not target.is_dense())
        return 0

    cdef View temporary(self, const Shape* shape, bint is_nhwc):
        buffer = new_buffer(ARENA, count_of(shape) * self.item_size)
        return new_view(buffer, self.item_size, shape, is_nhwc)

    cdef View destination(self, Value value, bint is_nhwc):
        """Where the value would otherwise be copied to, with any strides; or None."""
        cdef Node host = None if value.host < 0 else self.nodes[value.host]
        if value.given is not None and (host is None or not is_nhwc):
            return value.given
        if host is None or host.is_irregular:
            return None
        return host.room_for(self, value, is_nhwc)

    cdef View room(self, Value value, bint is_nhwc):
        """Where the value is to be written in this layout."""
        cdef View view = value.nhwc_room if is_nhwc else value.dense_room
        if view is not None:
            return view
        view = self.destination(value, is_nhwc)
        if view is None or not (view.pixel_stride() if is_nhwc else view.is_dense()):
            view = self.temporary(&value.shape, is_nhwc)
        if is_nhwc:
            value.nhwc_room = view
        else:
            value.dense_room = view
        return view

    cdef View written(self, Value value, bint is_nhwc):
        """As `room`, for a caller that writes it there."""
        cdef View view = self.room(value, is_nhwc)
        value.found_in(view)
        return view

    cdef View read(self, Value value, bint is_nhwc):
        """The value in this layout, into which it is copied if need be."""
        cdef View view = value.nhwc if is_nhwc else value.dense
        if view is not None:
            return view
        cdef View source = value.anywhere()
        if is_nhwc and source.pixel_stride():
            return source
        view = self.written(value, is_nhwc)
        self.copy(source, view)
        return view

    cdef object tensor(self, View view):
        cdef Buffer buffer = view.buffer
        if buffer.memory is None:
            buffer.memory = Memory(buffer.size // self.item_size, self.dtype)
            self.buffers[buffer.memory] = buffer
        shape = as_tuple(view.shape.sizes, view.shape.rank)
        return Tensor(buffer.memory, shape, as_tuple(view.strides, view.shape.rank), view.offset)
