"""Sends each operation to a kernel, to cuBLAS or to cuDNN."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Backend, Call
from pycaffe_lite.backend.cuda import (
    compiler,
    convolution,
    indexing,
    kernels,
    libraries,
    sweep,
    windows,
)
from pycaffe_lite.backend.cuda.cublas import Cublas, Matrices
from pycaffe_lite.backend.cuda.cudnn import Cudnn
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import declared
from pycaffe_lite.backend.cuda.replay import Eager, Rekey, Replay
from pycaffe_lite.backend.exactness import math
from pycaffe_lite.backend.formula import trace
from pycaffe_lite.backend.tensor import Tensor


class CudaBackend(Backend):
    device: Gpu

    def __init__(self, gpu: Gpu, tf32: bool, deterministic: bool, replays: bool) -> None:
        compiler.architecture(gpu.capability)  # say at once what is missing
        libraries.find_cublas()
        self.device, self.tf32, self.deterministic = gpu, tf32, deterministic
        self.replays = replays

    @functools.cached_property
    def blas(self) -> Cublas:
        return Cublas(self.device, self.tf32)

    @functools.cached_property
    def cudnn(self) -> Cudnn | None:
        library = libraries.find_cudnn()
        return library and Cudnn(self.device, library, self.tf32, self.deterministic)

    def link(self, calls: Sequence[Call], is_whole_pass: bool = False) -> Call:
        return (Replay if is_whole_pass and self.replays else Eager)(self.device, calls)

    def bind(self, op: ops.Op) -> list[Call]:
        gpu = self.device
        with gpu:
            match op:
                case ops.Map():
                    return [sweep.bind_map(gpu, op)]
                case ops.Reduce():
                    return sweep.bind_reduce(gpu, op)
                case ops.MatMul():
                    return [self._matmul(op), *self._add_bias(op.output, op.bias)]
                case ops.Convolve():
                    bias = op.bias and op.bias[:, None]
                    return self._convolve(op) + self._add_bias(op.result.grouped(1, 2), bias)
                case ops.Columns():
                    return [windows.bind_columns(gpu, op)]
                case ops.Pool():
                    return [windows.bind_pool(gpu, op)]
                case ops.Rows():
                    return indexing.bind_rows(gpu, op)
                case ops.Rank():
                    return [call for each in op.passes for call in self.bind(each)]
                case ops.BoxPool():
                    return [indexing.bind_box_pool(gpu, op)]
                case ops.Convert():
                    arrays = gpu.address_of(op.integers), gpu.address_of(op.output)
                    kernel = declared("convert", op.output.dtype)
                    return [kernels.over(gpu, kernel, op.output.size, *arrays)]
                case ops.Noise():
                    kernel = declared("noise", op.output.dtype)
                    key, output = Rekey(gpu), gpu.address_of(op.output)
                    return [key, kernels.over(gpu, kernel, op.output.size, output, key.address)]
                case ops.Check():
                    number = gpu.complaint_number(op.complaint, op.layer)
                    arguments = gpu.address_of(op.offender), gpu.mailbox_address, number
                    return [
                        kernels.Launch(gpu, declared("report", op.offender.dtype), arguments, 1, 1)
                    ]
        raise NotImplementedError(op)

    def _add_bias(self, output: Tensor, bias: Tensor | None) -> list[Call]:
        if bias is None:
            return []
        return self.bind(ops.Map((output,), trace(lambda y, b: y + b, 2), (output, bias)))

    def _matmul(self, op: ops.MatMul) -> Call:
        def matrices(tensor: Tensor) -> Matrices:
            transposed, pitch = tensor.as_matrix()
            return Matrices(self.device.address_of(tensor), pitch, 0, transposed)

        (m, k), n = op.a.shape, op.b.shape[1]
        a, b, c = map(matrices, (op.a, op.b, op.output))
        return self.blas.gemm(op.output.dtype, (m, n, k), a, b, c, op.accumulate)

    def _convolve(self, op: ops.Convolve) -> list[Call]:
        def own_kernels() -> list[Call]:
            return convolution.bind(self.device, self.blas, op)

        is_exact = op.is_exact or math.is_exact  # cuDNN may choose Winograd or FFT
        if not is_exact and 1 <= len(op.windows.image) <= 3 and self.cudnn:
            return self.cudnn.bind(op, own_kernels)
        return own_kernels()
