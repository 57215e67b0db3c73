"""What we declare of cuDNN's C interface. A test holds it to NVIDIA's headers."""

from __future__ import annotations

import ctypes
from typing import Any

from pycaffe_lite.backend.cuda import libraries
from pycaffe_lite.errors import DeviceError, OutOfMemoryError
from pycaffe_lite.ir.ops import Direction

PASSES = {
    Direction.FORWARD: "Forward",
    Direction.BACKWARD_DATA: "BackwardData",
    Direction.BACKWARD_WEIGHTS: "BackwardFilter",
}
SIGNATURES = {
    "cudnnGetVersion": "z:",
    "cudnnGetErrorString": "s:i",
    "cudnnCreate": "i:p",
    "cudnnSetStream": "i:pp",
    "cudnnSetTensorNdDescriptor": "i:piipp",
    "cudnnSetFilterNdDescriptor": "i:piiip",
    "cudnnSetConvolutionNdDescriptor": "i:pipppii",
    "cudnnSetConvolutionGroupCount": "i:pi",
    "cudnnSetConvolutionMathType": "i:pi",
    "cudnnSetActivationDescriptor": "i:piif",
    "cudnnConvolutionBiasActivationForward": "i:pppppppipzpppppppp",
    **{
        f"cudnn{verb}{kind}Descriptor": "i:p"
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution", "Activation")
    },
    **{f"cudnnGetConvolution{name}Algorithm_v7": "i:pppppipp" for name in PASSES.values()},
    **{f"cudnnGetConvolution{name}WorkspaceSize": "i:pppppip" for name in PASSES.values()},
    **{f"cudnnConvolution{name}": "i:pppppppipzppp" for name in PASSES.values()},
}
CONSTANTS = {
    "CUDNN_DATA_FLOAT": 0,
    "CUDNN_DATA_DOUBLE": 1,
    "CUDNN_TENSOR_NCHW": 0,
    "CUDNN_CROSS_CORRELATION": 1,
    "CUDNN_DEFAULT_MATH": 0,
    "CUDNN_FMA_MATH": 3,
    "CUDNN_DETERMINISTIC": 1,
    "CUDNN_ACTIVATION_RELU": 1,
    "CUDNN_ACTIVATION_IDENTITY": 5,
    "CUDNN_PROPAGATE_NAN": 1,
    "CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM": 1,
    "CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM": 0,
    "CUDNN_CONVOLUTION_FWD_ALGO_GEMM": 2,
    "CUDNN_CONVOLUTION_FWD_ALGO_DIRECT": 3,
    "CUDNN_CONVOLUTION_BWD_DATA_ALGO_0": 0,
    "CUDNN_CONVOLUTION_BWD_DATA_ALGO_1": 1,
    "CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0": 0,
    "CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1": 1,
    "CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3": 3,
    "CUDNN_STATUS_BAD_PARAM": 2000,
    "CUDNN_STATUS_NOT_SUPPORTED": 3000,
    "CUDNN_STATUS_INTERNAL_ERROR": 4000,
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED": 4004,
    "CUDNN_STATUS_EXECUTION_FAILED": 5000,
}


class Candidate(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t; the two backward structures have the same layout."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


class Declined(DeviceError):
    """cuDNN will not run this case, and has touched nothing."""


class Unusable(DeviceError):
    """cuDNN cannot load a part of itself, or launch its kernels on this card."""


class Api:
    def __init__(self, library: Any) -> None:
        self.functions = libraries.declare(library, SIGNATURES)

    def __call__(self, name: str, *arguments: object) -> None:
        if not (status := self.functions[name](*arguments)):
            return
        complaint = f"{name} failed: {self.functions['cudnnGetErrorString'](status).decode()}"
        if CONSTANTS["CUDNN_STATUS_BAD_PARAM"] <= status < CONSTANTS["CUDNN_STATUS_INTERNAL_ERROR"]:
            raise Declined(complaint)
        if status == CONSTANTS["CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"]:
            raise OutOfMemoryError(complaint)
        is_internal = (
            CONSTANTS["CUDNN_STATUS_INTERNAL_ERROR"]
            <= status
            < CONSTANTS["CUDNN_STATUS_EXECUTION_FAILED"]
        )
        raise (DeviceError if is_internal else Unusable)(complaint)
