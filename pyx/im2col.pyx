"""im2col and col2im for one image, with any number of spatial axes, on all threads."""

from cython cimport floating

from pycaffe_lite.backend.cpu._columns cimport Windows, describe, transfer_all

import numpy as np

from pycaffe_lite.backend.cpu import _columns
from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.backend.cpu.arguments import check_arrays, check_windows
from pycaffe_lite.backend.cpu.machine import get_num_threads
from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.ir.ops import Columns

__all__ = ["col2im", "col2im_nd", "im2col", "im2col_nd"]


cdef inline void transfer_2d(
    floating* image, floating* columns, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t kernel_h, Py_ssize_t kernel_w, Py_ssize_t pad_h, Py_ssize_t pad_w,
    Py_ssize_t stride_h, Py_ssize_t stride_w, Py_ssize_t dilation_h, Py_ssize_t dilation_w,
    bint to_image,
) noexcept nogil:
    cdef Windows windows
    describe(&windows, False, 2, [height, width], [kernel_h, kernel_w], [pad_h, pad_w],
             [stride_h, stride_w], [dilation_h, dilation_w])
    transfer_all(&windows, image, columns, channels, to_image)


cdef void im2col(
    const floating* image, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t kernel_h, Py_ssize_t kernel_w, Py_ssize_t pad_h, Py_ssize_t pad_w,
    Py_ssize_t stride_h, Py_ssize_t stride_w, Py_ssize_t dilation_h, Py_ssize_t dilation_w,
    floating* columns,
) noexcept nogil:
    transfer_2d(<floating*>image, columns, channels, height, width, kernel_h, kernel_w,
                pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w, False)


cdef void col2im(
    const floating* columns, Py_ssize_t channels, Py_ssize_t height, Py_ssize_t width,
    Py_ssize_t kernel_h, Py_ssize_t kernel_w, Py_ssize_t pad_h, Py_ssize_t pad_w,
    Py_ssize_t stride_h, Py_ssize_t stride_w, Py_ssize_t dilation_h, Py_ssize_t dilation_w,
    floating* image,
) noexcept nogil:
    transfer_2d(image, <floating*>columns, channels, height, width, kernel_h, kernel_w,
                pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w, True)


cdef void im2col_nd(
    const floating* image, Py_ssize_t channels, Py_ssize_t num_axes, const Py_ssize_t* shape,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation, floating* columns,
) noexcept nogil:
    cdef Windows windows
    describe(&windows, True, num_axes, shape, kernel, pad, stride, dilation)
    transfer_all(&windows, <floating*>image, columns, channels, False)


cdef void col2im_nd(
    const floating* columns, Py_ssize_t channels, Py_ssize_t num_axes, const Py_ssize_t* shape,
    const Py_ssize_t* kernel, const Py_ssize_t* pad, const Py_ssize_t* stride,
    const Py_ssize_t* dilation, floating* image,
) noexcept nogil:
    cdef Windows windows
    describe(&windows, True, num_axes, shape, kernel, pad, stride, dilation)
    transfer_all(&windows, image, <floating*>columns, channels, True)


def _run(op):
    Plan([_columns.bind(op)], get_num_threads())()


def _checked_im2col(name, nd):
    def function(image, kernel, pad=0, stride=1, dilation=1, *, out=None):
        """Return the columns, (channels * taps, *grid), of an image of (channels, *shape)."""
        image = np.asarray(image, order="C")
        windows = check_windows(name, nd, image.shape, kernel, pad, stride, dilation)
        out = check_arrays(name, [image], out, (len(image) * windows.taps, *windows.grid))
        _run(Columns(image, out, windows, force_nd=nd))
        return out

    return function


def _checked_col2im(name, nd):
    def function(columns, shape, kernel, pad=0, stride=1, dilation=1, *, out=None):
        """Return the image of `shape`, channels first, that sums the columns."""
        columns, shape = np.asarray(columns, order="C"), tuple(shape)
        windows = check_windows(name, nd, shape, kernel, pad, stride, dilation)
        expected = (shape[0] * windows.taps, *windows.grid)
        if columns.shape != expected:
            raise InvalidInputError(f"{name} needs columns of {expected}, not {columns.shape}")
        out = check_arrays(name, [columns], out, shape)
        _run(Columns(out, columns, windows, to_image=True, force_nd=nd))
        return out

    return function


# A module cannot `def` a name that it also exports to C.
for _name in __all__:
    _checked = _checked_im2col if _name.startswith("im2col") else _checked_col2im
    globals()[_name] = _function = _checked(_name, _name.endswith("_nd"))
    _function.__name__ = _function.__qualname__ = _name
