"""Row-major matrix products on cuBLAS."""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import libraries
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.errors import DeviceError, OutOfMemoryError
from pycaffe_lite.ir.memory import DType

# Without _v2 these names are the old functions, which take no handle.
SIGNATURES = {
    "cublasCreate_v2": "i:p",
    "cublasGetVersion_v2": "i:pp",
    "cublasGetStatusString": "s:i",
    "cublasSetStream_v2": "i:pp",
    "cublasSetWorkspace_v2": "i:ppz",
    "cublasSetMathMode": "i:pi",
    "cublasSgemm_v2": "i:piiiiippipippi",
    "cublasDgemm_v2": "i:piiiiippipippi",
    "cublasSgemmStridedBatched": "i:piiiiippiqpiqppiqi",
    "cublasDgemmStridedBatched": "i:piiiiippiqpiqppiqi",
}
WORKSPACE_BYTES = 2**25
CONSTANTS = {
    "CUBLAS_STATUS_ALLOC_FAILED": 3,
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_DEFAULT_MATH": 0,
    "CUBLAS_TF32_TENSOR_OP_MATH": 3,
}


class Matrices(NamedTuple):
    """A batch of row-major matrices. The strides count elements."""

    address: int
    row_stride: int
    batch_stride: int = 0
    transposed: bool = False


class Cublas:
    def __init__(self, gpu: Gpu, tf32: bool) -> None:
        self._functions = libraries.declare(libraries.find_cublas(), SIGNATURES)
        self._gpu, self._handle = gpu, ctypes.c_void_p()
        mode = CONSTANTS["CUBLAS_TF32_TENSOR_OP_MATH" if tf32 else "CUBLAS_DEFAULT_MATH"]
        with gpu:
            self._call("cublasCreate_v2", ctypes.byref(self._handle))
            self._call("cublasSetStream_v2", self._handle, int(gpu.stream))
            # Else cuBLAS would allocate while a graph is recorded. Setting a stream resets it.
            self._workspace = gpu.allocate(WORKSPACE_BYTES)
            self._call(
                "cublasSetWorkspace_v2", self._handle, self._workspace.address, WORKSPACE_BYTES
            )
            self._call("cublasSetMathMode", self._handle, mode)

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            kind = (
                OutOfMemoryError
                if status == CONSTANTS["CUBLAS_STATUS_ALLOC_FAILED"]
                else DeviceError
            )
            raise kind(
                f"{name} failed: {self._functions['cublasGetStatusString'](status).decode()}"
            )

    def version(self) -> int:
        version = ctypes.c_int()
        self._call("cublasGetVersion_v2", self._handle, ctypes.byref(version))
        return version.value

    def gemm(
        self,
        dtype: DType,
        sizes: tuple[int, int, int],
        a: Matrices,
        b: Matrices,
        c: Matrices,
        accumulate: bool = False,
        batch: int = 1,
    ) -> Call:
        """c (m x n) = a (m x k) @ b (k x n). cuBLAS is column-major, so it computes c' = b' a'."""
        m, n, k = sizes
        self._gpu.routes["cuBLAS"] += 1
        fields = 2 if batch == 1 else 3
        name = "Sgemm" if dtype == np.float32 else "Dgemm"
        return functools.partial(
            self._call,
            f"cublas{name}_v2" if batch == 1 else f"cublas{name}StridedBatched",
            self._handle,
            *(CONSTANTS["CUBLAS_OP_T" if x.transposed else "CUBLAS_OP_N"] for x in (b, a)),
            *(n, m, k, libraries.scalar(1, dtype), *b[:fields], *a[:fields]),
            *(libraries.scalar(accumulate, dtype), *c[:fields], *[batch] * (batch != 1)),
        )
