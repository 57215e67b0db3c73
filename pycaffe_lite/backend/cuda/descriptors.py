"""cuDNN's descriptors. They are remembered, since a net at a new size needs few new ones."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycaffe_lite.backend.cuda.cudnn_api import CONSTANTS, Api
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.tensor import Shape, dense_strides

_remembered = functools.lru_cache(maxsize=4096)


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


def _real(dtype: DType) -> int:
    return CONSTANTS["CUDNN_DATA_FLOAT" if dtype == np.float32 else "CUDNN_DATA_DOUBLE"]


def _create(api: Api, kind: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    api(f"cudnnCreate{kind}Descriptor", ctypes.byref(handle))
    weakref.finalize(handle, api, f"cudnnDestroy{kind}Descriptor", handle.value).atexit = False
    return handle


@_remembered
def tensor(api: Api, dtype: DType, shape: Shape) -> ctypes.c_void_p:
    handle, strides = _create(api, "Tensor"), _ints(dense_strides(shape))
    api("cudnnSetTensorNdDescriptor", handle, _real(dtype), len(shape), _ints(shape), strides)
    return handle


@_remembered
def _filter(api: Api, dtype: DType, shape: Shape) -> ctypes.c_void_p:
    handle, layout = _create(api, "Filter"), CONSTANTS["CUDNN_TENSOR_NCHW"]
    api("cudnnSetFilterNdDescriptor", handle, _real(dtype), layout, len(shape), _ints(shape))
    return handle


@_remembered
def _convolution(api: Api, dtype: DType, groups: int, tf32: bool, *steps: Shape) -> ctypes.c_void_p:
    """`steps` are the pad, the stride and the dilation."""
    handle, mode = _create(api, "Convolution"), CONSTANTS["CUDNN_CROSS_CORRELATION"]
    settings = len(steps[0]), *map(_ints, steps), mode, _real(dtype)
    api("cudnnSetConvolutionNdDescriptor", handle, *settings)
    api("cudnnSetConvolutionGroupCount", handle, groups)
    # The default allows TF32, whose mantissa has ten bits.
    math = CONSTANTS["CUDNN_DEFAULT_MATH" if tf32 else "CUDNN_FMA_MATH"]
    api("cudnnSetConvolutionMathType", handle, math)
    return handle


@_remembered
def activation(api: Api, rectifies: bool) -> ctypes.c_void_p:
    handle = _create(api, "Activation")
    mode = CONSTANTS["CUDNN_ACTIVATION_RELU" if rectifies else "CUDNN_ACTIVATION_IDENTITY"]
    api("cudnnSetActivationDescriptor", handle, mode, CONSTANTS["CUDNN_PROPAGATE_NAN"], 0.0)
    return handle


class Descriptors:
    """Of one convolution. cuDNN runs two or three spatial axes, so one is padded to two."""

    def __init__(self, api: Api, op: ops.Convolve, tf32: bool) -> None:
        dtype, windows = op.image.dtype, op.windows
        ones = (1,) * max(2 - len(windows.image), 0)
        image, weights, output = (
            x.shape[:2] + ones + x.shape[2:] for x in (op.image, op.weights, op.output)
        )
        self.image, self.output = tensor(api, dtype, image), tensor(api, dtype, output)
        self.weights = _filter(api, dtype, weights)
        steps = (0,) * len(ones) + windows.pad, ones + windows.stride, ones + windows.dilation
        self.convolution = _convolution(api, dtype, op.groups, tf32, *steps)
        self.bias_shape = 1, output[1], *[1] * len(output[2:])
