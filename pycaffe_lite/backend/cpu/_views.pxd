from libc.stdint cimport int32_t, int64_t

from pycaffe_lite.backend.cpu._kernels cimport IsaTable
from pycaffe_lite.backend.cpu._plan cimport Call

cdef enum:
    MAX_RANK = 32

cdef struct Shape:
    int rank
    int64_t sizes[MAX_RANK]


cdef class View:
    cdef object buffer
    cdef int64_t offset, item_size  # the offset and the strides count elements
    cdef Shape shape
    cdef int64_t strides[MAX_RANK]

    cdef View alias(self)
    cdef bint is_dense(self) noexcept
    cdef int64_t pixel_stride(self) noexcept
    cdef bint is_same(self, View other) noexcept
    cdef View reshaped(self, const Shape* shape)
    cdef View permuted(self, const int* order)
    cdef View cut(self, int axis, int64_t start, int64_t size)
    cdef int add_to(self, Call call, bint is_written) except -1


cdef class Elementwise:
    cdef object held  # the arrays behind the next two
    cdef const int32_t* code
    cdef const double* constants
    cdef int64_t constant_count, inputs, registers, instructions, fold
    cdef bint accumulates, is_copy, keeps_denormals

    cdef Call call(self, const IsaTable* isa, int64_t l1_floats, list operands)
    cdef Call general_call(
        self, const IsaTable* isa, int64_t l1_floats, const void* loops, int operands,
        int64_t item_size,
    )


cdef inline int64_t count_of(const Shape* shape) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(shape.rank):
        count *= shape.sizes[axis]
    return count


cdef bint is_same_shape(const Shape* a, const Shape* b) noexcept
cdef int set_shape(Shape* shape, object sizes) except -1
cdef tuple as_tuple(const int64_t* sizes, int rank)
cdef View new_view(object buffer, int64_t item_size, const Shape* shape, bint is_nhwc)
cdef View view_of(object tensor)
