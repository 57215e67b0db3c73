"""Sends each operation to a kernel, to cuBLAS or to cuDNN."""

from __future__ import annotations

import dataclasses
import functools

from pycaffe_lite.backend.base import Backend, Call, Prepared
from pycaffe_lite.backend.cuda import (
    boxes,
    compiler,
    convolution,
    depthwise,
    elementwise,
    expanding,
    fusing,
    kernels,
    libraries,
    normalization,
    own_ops,
    pooling,
    rows,
    windows,
)
from pycaffe_lite.backend.cuda.cublas import Cublas, Matrices
from pycaffe_lite.backend.cuda.cudnn import Cudnn, give_up
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.inference.prepared import CudaPrepared
from pycaffe_lite.backend.cuda.kernels import declared
from pycaffe_lite.backend.cuda.replay import Eager, Rekey, Replay
from pycaffe_lite.errors import DeviceError, OutOfMemoryError
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.options import Options
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Tensor

ALGORITHMS = {ops.MatMul: "cublas", ops.Map: "elementwise"}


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
        gpu = self.device
        with gpu:  # a card that cannot be opened is not cuDNN's fault
            try:
                library = None if gpu.cudnn_fault else libraries.find_cudnn()
                return library and Cudnn(gpu, library, self.tf32, self.deterministic)
            except (DeviceError, OutOfMemoryError, AttributeError) as error:
                give_up(gpu, error)
        return None

    @functools.cached_property
    def _with_tf32(self) -> CudaBackend:
        return CudaBackend(self.device, True, self.deterministic, self.replays)

    def _binder(self, options: Options) -> CudaBackend:
        return self._with_tf32 if options.precision == "fast" else self

    def offers(self, op: ops.Normalize) -> bool:
        return op.x.size > 0

    def prepare(self, segment: Segment, dtype: DType) -> Prepared:
        return CudaPrepared(segment, dtype, self, self._algorithm)

    def rewritten(self, operations: list[ops.Op], options: Options) -> list[ops.Op]:
        if options.is_exact:
            operations = [
                dataclasses.replace(op, is_exact=True) if isinstance(op, ops.Convolve) else op
                for op in operations
            ]
        return fusing.fused(operations, self._binder(options)._takes_epilogue)

    def bind(self, operations: list[ops.Op], options: Options, is_whole_pass: bool) -> Call:
        binder = self._binder(options)
        calls = [call for op in operations for call in binder.calls_for(op)]
        is_worth_it = is_whole_pass and self.replays
        return (Replay if is_worth_it else Eager)(self.device, calls)

    def calls_for(self, op: ops.Op) -> list[Call]:
        gpu = self.device
        with gpu:
            match op:
                case ops.Map():
                    return [elementwise.bind_map(gpu, op)]
                case own_ops.Many():
                    return [elementwise.bind_many(gpu, op)]
                case ops.Reduce():
                    return [elementwise.bind_reduce(gpu, op)]
                case own_ops.Moments():
                    return [normalization.bind_moments(gpu, op)]
                case own_ops.GradientSums():
                    return [normalization.bind_gradient_sums(gpu, op)]
                case ops.MatMul(bias=None):
                    return [self._matmul(op)]
                case ops.Convolve():
                    return self._convolve(op)
                case ops.Columns():
                    return [windows.bind_columns(gpu, op)]
                case ops.Pool():
                    return pooling.bind(gpu, op)
                case ops.Gather():
                    return rows.bind(gpu, op)
                case ops.BoxPool():
                    return boxes.bind(gpu, op)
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
                    kernel = declared("report", op.offender.dtype)
                    return [kernels.Launch(gpu, kernel, arguments, 1, 1)]
        raise NotImplementedError(op)

    def _matmul(self, op: ops.MatMul) -> Call:
        def matrices(tensor: Tensor) -> Matrices:
            transposed, row_stride = tensor.as_matrix()
            return Matrices(self.device.address_of(tensor), row_stride, 0, transposed)

        (m, k), n = op.a.shape, op.b.shape[1]
        a, b, c = map(matrices, (op.a, op.b, op.output))
        return self.blas.gemm(op.output.dtype, (m, n, k), a, b, c, op.accumulate)

    def _cudnn_for(self, op: ops.Convolve) -> Cudnn | None:
        """If cuDNN is to run it, with its epilogue."""
        if op.is_exact or self.device.cudnn_fault or not 1 <= len(op.windows.image) <= 3:
            return None
        return self.cudnn if self.cudnn and self.cudnn.takes(op) else None

    def _takes_epilogue(self, op: ops.Convolve) -> bool:
        if depthwise.is_depthwise(op):
            return depthwise.takes_epilogue(op)
        return bool(self._cudnn_for(op))

    def _convolve(self, op: ops.Convolve) -> list[Call]:
        def without_cudnn() -> list[Call]:
            if op.epilogue == NO_EPILOGUE:
                return [convolution.Im2colGemm(self.device, self.blas, op)]
            return [call for piece in expanding.apart(op) for call in self.calls_for(piece)]

        if depthwise.is_depthwise(op):
            return [depthwise.bind(self.device, op)]
        cudnn = self._cudnn_for(op)
        return cudnn.bind(op, without_cudnn) if cudnn else without_cudnn()

    def _algorithm(self, op: ops.Op, options: Options) -> str:
        """For `describe()`."""
        if not isinstance(op, ops.Convolve):
            return ALGORITHMS.get(type(op), type(op).__name__.lower())
        op = dataclasses.replace(op, is_exact=op.is_exact or options.is_exact)
        binder = self._binder(options)
        if op.epilogue == NO_EPILOGUE:
            if depthwise.is_depthwise(op):
                return "depthwise"
            return "cudnn" if binder._cudnn_for(op) else "im2col_gemm"
        sums = self._algorithm(dataclasses.replace(op, epilogue=NO_EPILOGUE), options)
        return f"{sums} with epilogue" if binder._takes_epilogue(op) else f"{sums}, elementwise"
