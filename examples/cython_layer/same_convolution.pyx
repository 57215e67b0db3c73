# cython: language_level=3, boundscheck=False, wraparound=False
"""A layer of your own: a 3 x 3 convolution that keeps the size, on the library's kernels."""

from cython cimport floating

from pycaffe_lite.blas cimport gemm
from pycaffe_lite.im2col cimport col2im, im2col

import numpy as np

import pycaffe_lite as caffe


def convolve(
    floating[:, :, :, ::1] x, floating[:, ::1] w, floating[:, :, :, ::1] y, floating[:, ::1] columns
):
    cdef Py_ssize_t n, outputs = w.shape[0], depth = w.shape[1], pixels = columns.shape[1]
    with nogil:
        for n in range(x.shape[0]):
            im2col(&x[n, 0, 0, 0], x.shape[1], x.shape[2], x.shape[3], 3, 3, 1, 1, 1, 1, 1, 1,
                   &columns[0, 0])
            gemm(False, False, outputs, pixels, depth, <floating>1, &w[0, 0], depth,
                 &columns[0, 0], pixels, <floating>0, &y[n, 0, 0, 0], pixels)


def add_weight_gradient(
    floating[:, :, :, ::1] x, floating[:, ::1] dw, floating[:, :, :, ::1] dy,
    floating[:, ::1] columns,
):
    cdef Py_ssize_t n, outputs = dw.shape[0], depth = dw.shape[1], pixels = columns.shape[1]
    with nogil:
        for n in range(x.shape[0]):
            im2col(&x[n, 0, 0, 0], x.shape[1], x.shape[2], x.shape[3], 3, 3, 1, 1, 1, 1, 1, 1,
                   &columns[0, 0])
            gemm(False, True, outputs, depth, pixels, <floating>1, &dy[n, 0, 0, 0], pixels,
                 &columns[0, 0], pixels, <floating>1, &dw[0, 0], depth)


def write_input_gradient(
    floating[:, :, :, ::1] dx, floating[:, ::1] w, floating[:, :, :, ::1] dy,
    floating[:, ::1] columns,
):
    cdef Py_ssize_t n, outputs = w.shape[0], depth = w.shape[1], pixels = columns.shape[1]
    with nogil:
        for n in range(dx.shape[0]):
            gemm(True, False, depth, pixels, outputs, <floating>1, &w[0, 0], depth,
                 &dy[n, 0, 0, 0], pixels, <floating>0, &columns[0, 0], pixels)
            col2im(&columns[0, 0], dx.shape[1], dx.shape[2], dx.shape[3], 3, 3, 1, 1, 1, 1, 1, 1,
                   &dx[n, 0, 0, 0])


@caffe.register_layer("SameConvolution")
class SameConvolution(caffe.Layer):
    """In a prototxt: ``type: "SameConvolution" same_param { num_output: 8 }``."""

    def setup(self, bottom, top):
        self.blobs.add_blob(self.extra_params["same_param"]["num_output"], 9 * bottom[0].channels)
        caffe.fill(self.blobs[0], "xavier")

    def reshape(self, bottom, top):
        (images, channels, height, width), (outputs, depth) = bottom[0].shape, self.blobs[0].shape
        if depth != 9 * channels:  # the C functions check nothing
            raise ValueError(f"the weights are for {depth // 9} channels, not {channels}")
        top[0].reshape(images, outputs, height, width)
        self.columns = np.empty((depth, height * width), bottom[0].dtype)

    def forward(self, bottom, top):
        convolve(bottom[0].data, self.blobs[0].data, top[0].data, self.columns)

    def backward(self, top, propagate_down, bottom):
        add_weight_gradient(bottom[0].data, self.blobs[0].diff, top[0].diff, self.columns)
        if propagate_down[0]:
            write_input_gradient(bottom[0].diff, self.blobs[0].data, top[0].diff, self.columns)
