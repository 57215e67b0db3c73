# Each function takes one C-ordered image of (channels, *shape). Its columns are a C-ordered array
# of (channels * product of kernel, *grid), where on each axis
#     grid = (shape + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1.
# col2im sums the columns into the image, which it overwrites. Arguments are not checked.
from cython cimport floating


cdef void im2col(
    const floating* image, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t kernel_h, Py_ssize_t kernel_w, Py_ssize_t pad_h, Py_ssize_t pad_w,
    Py_ssize_t stride_h, Py_ssize_t stride_w, Py_ssize_t dilation_h, Py_ssize_t dilation_w,
    floating* columns,
) noexcept nogil

cdef void col2im(
    const floating* columns, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t kernel_h, Py_ssize_t kernel_w, Py_ssize_t pad_h, Py_ssize_t pad_w,
    Py_ssize_t stride_h, Py_ssize_t stride_w, Py_ssize_t dilation_h, Py_ssize_t dilation_w,
    floating* image,
) noexcept nogil

# shape, kernel, pad, stride and dilation each hold num_axes values; num_axes is at most 32.
cdef void im2col_nd(
    const floating* image, Py_ssize_t channels, Py_ssize_t num_axes, const Py_ssize_t* shape,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation, floating* columns,
) noexcept nogil

cdef void col2im_nd(
    const floating* columns, Py_ssize_t channels, Py_ssize_t num_axes, const Py_ssize_t* shape,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation, floating* image,
) noexcept nogil
