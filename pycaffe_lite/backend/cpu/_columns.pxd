from cython cimport floating

cdef enum:
    MAX_AXES = 32

cdef struct Windows:
    Py_ssize_t axes
    bint force_nd
    Py_ssize_t image[MAX_AXES]
    Py_ssize_t kernel[MAX_AXES]
    Py_ssize_t pad[MAX_AXES]
    Py_ssize_t stride[MAX_AXES]
    Py_ssize_t dilation[MAX_AXES]
    Py_ssize_t grid[MAX_AXES]
    Py_ssize_t pixels, taps, positions

cdef void describe(
    Windows* windows, bint force_nd, Py_ssize_t axes, const Py_ssize_t* image,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation,
) noexcept nogil

cdef Windows describe_object(object windows, bint force_nd) except *

cdef void transfer(
    const Windows* windows, floating* image, floating* columns, Py_ssize_t channels,
    Py_ssize_t first, Py_ssize_t last, bint to_image,
) noexcept nogil

cdef void transfer_all(
    const Windows* windows, floating* image, floating* columns, Py_ssize_t channels, bint to_image,
) noexcept nogil
