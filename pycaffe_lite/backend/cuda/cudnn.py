"""Convolution on cuDNN's descriptor calls, which alone offer double precision and groups."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import libraries
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.ops import Direction
from pycaffe_lite.backend.tensor import dense_strides
from pycaffe_lite.errors import DeviceError, OutOfMemoryError

PASSES = {
    Direction.TO_OUTPUT: "Forward",
    Direction.TO_IMAGE: "BackwardData",
    Direction.TO_WEIGHTS: "BackwardFilter",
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
    **{
        f"cudnn{verb}{kind}Descriptor": "i:p"
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution")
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
    "CUDNN_STATUS_BAD_PARAM": 2000,
    "CUDNN_STATUS_NOT_SUPPORTED": 3000,
    "CUDNN_STATUS_INTERNAL_ERROR": 4000,
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED": 4004,
}
# The heuristics' own flag is not trusted alone: these add with atomics.
NOT_REPRODUCIBLE = {Direction.TO_OUTPUT: (), Direction.TO_IMAGE: (0,), Direction.TO_WEIGHTS: (0, 3)}
MOST_CANDIDATES = 16
MOST_WORKSPACE_BYTES = 2**30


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


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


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
        raise DeviceError(complaint)


class Descriptors:
    """Of one convolution. cuDNN runs two or three spatial axes, so one is padded to two."""

    def __init__(self, api: Api, op: ops.Convolve, tf32: bool) -> None:
        self._api, missing = api, max(2 - len(op.windows.image), 0)
        real = CONSTANTS[
            "CUDNN_DATA_FLOAT" if op.image.dtype == np.float32 else "CUDNN_DATA_DOUBLE"
        ]
        image, weights, output = (
            t.shape[:2] + (1,) * missing + t.shape[2:] for t in (op.image, op.weights, op.output)
        )
        self.image, self.output = self._create("Tensor"), self._create("Tensor")
        for descriptor, shape in (self.image, image), (self.output, output):
            sizes = len(shape), _ints(shape), _ints(dense_strides(shape))
            api("cudnnSetTensorNdDescriptor", descriptor, real, *sizes)
        self.weights, layout = self._create("Filter"), CONSTANTS["CUDNN_TENSOR_NCHW"]
        api("cudnnSetFilterNdDescriptor", self.weights, real, layout, len(weights), _ints(weights))

        self.convolution = convolution = self._create("Convolution")
        pad = _ints((0,) * missing + op.windows.pad)
        stride, dilation = (
            _ints((1,) * missing + v) for v in (op.windows.stride, op.windows.dilation)
        )
        mode = CONSTANTS["CUDNN_CROSS_CORRELATION"]
        api(
            "cudnnSetConvolutionNdDescriptor",
            convolution,
            len(pad),
            pad,
            stride,
            dilation,
            mode,
            real,
        )
        api("cudnnSetConvolutionGroupCount", convolution, op.groups)
        # The default allows TF32, whose mantissa has ten bits.
        math = CONSTANTS["CUDNN_DEFAULT_MATH" if tf32 else "CUDNN_FMA_MATH"]
        api("cudnnSetConvolutionMathType", convolution, math)

    def _create(self, kind: str) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._api(f"cudnnCreate{kind}Descriptor", ctypes.byref(handle))
        weakref.finalize(self, self._api, f"cudnnDestroy{kind}Descriptor", handle).atexit = False
        return handle


def _in_call_order(
    direction: Direction, image: Any, weights: Any, output: Any
) -> tuple[Any, Any, Any]:
    """The two operands, then the result."""
    orders = (image, weights, output), (weights, output, image), (image, output, weights)
    return orders[direction]


class Cudnn:
    def __init__(self, gpu: Gpu, library: Any, tf32: bool, deterministic: bool) -> None:
        self._gpu, self._tf32, self._deterministic = gpu, tf32, deterministic
        self._api, self._handle = Api(library), ctypes.c_void_p()
        with gpu:
            self._api("cudnnCreate", ctypes.byref(self._handle))
            self._api("cudnnSetStream", self._handle, int(gpu.stream))

    def version(self) -> int:
        return int(self._api.functions["cudnnGetVersion"]())

    def bind(self, op: ops.Convolve, fallback: Callable[[], list[Call]]) -> list[Call]:
        """The convolution without its bias. cuDNN can decline a case as late as its first run."""
        try:
            calls = [self._call(op)]
        except Declined:
            return fallback()

        def run() -> None:
            try:
                for call in calls:
                    call()
            except Declined:
                calls[:] = fallback()
                for call in calls:
                    call()

        return [run]

    def _call(self, op: ops.Convolve) -> Call:
        described, gpu = Descriptors(self._api, op, self._tf32), self._gpu
        a, b, c = _in_call_order(op.direction, described.image, described.weights, described.output)
        addresses = _in_call_order(
            op.direction, *map(gpu.address_of, (op.image, op.weights, op.output))
        )
        algorithm, nbytes, workspace = self._choose(op.direction, (a, b, described.convolution, c))
        alpha = libraries.scalar(1, op.image.dtype)
        beta = libraries.scalar(op.direction is Direction.TO_WEIGHTS, op.image.dtype)
        name = f"cudnnConvolution{PASSES[op.direction]}"
        operands = self._handle, alpha, a, addresses[0], b, addresses[1]
        return lambda: self._api(  # this keeps the descriptors and the workspace alive
            name,
            *operands,
            *(described.convolution, algorithm, workspace.address, nbytes, beta, c, addresses[2]),
        )

    def _choose(self, direction: Direction, problem: tuple[Any, ...]) -> tuple[int, int, Any]:
        """The first algorithm in cuDNN's ranking that is allowed and whose workspace fits."""
        prefix = f"cudnnGetConvolution{PASSES[direction]}"
        candidates, count, nbytes = (
            (Candidate * MOST_CANDIDATES)(),
            ctypes.c_int(),
            ctypes.c_size_t(),
        )
        found = MOST_CANDIDATES, ctypes.byref(count), candidates
        self._api(f"{prefix}Algorithm_v7", self._handle, *problem, *found)
        for candidate in candidates[: count.value]:
            repeats = candidate.determinism == CONSTANTS["CUDNN_DETERMINISTIC"]
            repeats = repeats and candidate.algo not in NOT_REPRODUCIBLE[direction]
            if candidate.status or (self._deterministic and not repeats):
                continue
            try:
                query = self._handle, *problem, candidate.algo, ctypes.byref(nbytes)
                self._api(f"{prefix}WorkspaceSize", *query)
                if nbytes.value <= MOST_WORKSPACE_BYTES:
                    return candidate.algo, nbytes.value, self._gpu.workspace(nbytes.value)
            except (Declined, OutOfMemoryError):
                continue
        raise Declined("no algorithm suits")
