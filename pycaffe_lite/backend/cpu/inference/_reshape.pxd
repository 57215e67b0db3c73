from libc.stdint cimport int64_t

from pycaffe_lite.backend.cpu._plan cimport Call
from pycaffe_lite.backend.cpu._views cimport Elementwise, Shape, View
from pycaffe_lite.backend.cpu.inference._costs cimport CostModel


cdef class Value:
    # These are set once.
    cdef int rank  # that the forms were made for
    cdef public int host  # the number of the node that may have room for it in its result, or -1
    cdef public int position  # among that reader's inputs
    # And these for each size.
    cdef Shape shape
    cdef bint wants_nhwc
    cdef View given  # the caller's array, for an output
    cdef View dense, nhwc, strided  # where it has been written
    cdef View dense_room, nhwc_room  # set aside, and perhaps not yet written

    cdef View anywhere(self)
    cdef int found_in(self, View view) except -1
    cdef bint may_be_nhwc(self) noexcept


cdef class Node:
    cdef str name
    cdef readonly list inputs, outputs
    cdef object described
    cdef Value source, result  # the first of each
    cdef bint is_irregular  # at this size, so that Python describes it whatever its form

    cdef bint infer(self) except -1
    cdef int look_ahead(self, Planner planner) except -1
    cdef View room_for(self, Planner planner, Value value, bint is_nhwc)
    cdef int emit(self, Planner planner) except -1
    cdef int want_nhwc(self) except -1
    cdef bint reads_nhwc(self) except -1
    cdef bint describe(self, Planner planner, list inputs, list outputs, str how) except -1


cdef class Planner:
    cdef list nodes, values, inputs, outputs
    cdef object dtype
    cdef int64_t item_size
    cdef Elementwise copying
    # While a size is being planned.
    cdef CostModel costs
    cdef list calls
    cdef dict buffers
    cdef str layer

    cdef int add(self, Call call, bint is_nhwc) except -1
    cdef int copy(self, View source, View target) except -1
    cdef View temporary(self, const Shape* shape, bint is_nhwc)
    cdef View destination(self, Value value, bint is_nhwc)
    cdef View room(self, Value value, bint is_nhwc)
    cdef View written(self, Value value, bint is_nhwc)
    cdef View read(self, Value value, bint is_nhwc)
    cdef object tensor(self, View view)
    cdef int infer(self, Node node) except -1
    cdef int emit_all(self) except -1
    cdef int forget(self) except -1
