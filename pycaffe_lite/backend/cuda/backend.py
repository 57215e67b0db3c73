"""Sends each operation to a kernel, to cuBLAS or to cuDNN."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pycaffe_lite.backend.base import Backend, Call
from pycaffe_lite.backend.cuda import (
    compiler,
    convolution,
    fusing,
    indexing,
    kernels,
    libraries,
    normalization,
    own_ops,
    sweep,
    windows,
)
from pycaffe_lite.backend.cuda.cublas import Cublas, Matrices
from pycaffe_lite.backend.cuda.cudnn import Cudnn, give_up
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import declared
from pycaffe_lite.backend.cuda.replay import Eager, Rekey, Replay
from pycaffe_lite.backend.lowering import Lowering
from pycaffe_lite.errors import DeviceError, OutOfMemoryError
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.exactness import math
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.steps import Segment, Step
from pycaffe_lite.ir.tensor import Shape, Tensor


class _FusedLowering(Lowering):
    def __init__(
        self, segment: Segment, shapes: Sequence[Shape], dtype: DType, backend: CudaBackend
    ) -> None:
        super().__init__(segment, shapes, dtype)
        self.backend = backend

    def describe_linear(
        self, step: Step, form: forms.Linear, inputs: list[Tensor], y: Tensor
    ) -> None:
        """The first size shows whether the finish goes with the convolution, for all later ones."""
        first = len(self.program.ops)
        super().describe_linear(step, form, inputs, y)
        own, key = self.program.ops[first:], (self.backend, math.is_exact)
        if len(own) == 2 and isinstance(own[0], ops.Convolve) and isinstance(own[1], ops.Map):
            if key not in step.derived:
                step.derived[key] = len(self.backend.rewritten(own)) == 1
            if step.derived[key] and own[0].result == y:
                self.program.ops[first:] = [own_ops.Finished(own[0], own[1])]

    def run(self) -> None:
        super().run()
        self.program.ops = self.backend.rewritten(self.program.ops)
        self.names = [""] * len(self.program.ops)  # layers are timed only on the CPU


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
    def faster(self) -> Backend:
        return CudaBackend(self.device, True, self.deterministic, self.replays)

    def offers(self, op: ops.Normalize) -> bool:
        return op.x.size > 0

    def lowering(self, segment: Segment, shapes: Sequence[Shape], dtype: DType) -> Lowering:
        return _FusedLowering(segment, shapes, dtype, self)

    def rewritten(self, operations: list[ops.Op]) -> list[ops.Op]:
        return fusing.fused(operations, self._is_one_call)

    def link(self, calls: Sequence[Call], is_whole_pass: bool = False) -> Call:
        is_worth_it = is_whole_pass and self.replays
        return (Replay if is_worth_it else Eager)(self.device, calls)

    def bind(self, op: ops.Op) -> list[Call]:
        gpu = self.device
        with gpu:
            match op:
                case ops.Map():
                    return [sweep.bind_map(gpu, op)]
                case own_ops.Many():
                    return [sweep.bind_many(gpu, op)]
                case ops.Reduce():
                    return sweep.bind_reduce(gpu, op)
                case own_ops.Moments() | own_ops.GradientSums():
                    return [normalization.bind_sums(gpu, op)]
                case ops.MatMul(bias=None):
                    return [self._matmul(op)]
                case ops.Convolve(bias=None):
                    return self._convolve(op)
                case own_ops.Finished():
                    return self._finished(op)
                case ops.Columns():
                    return [windows.bind_columns(gpu, op)]
                case ops.Pool():
                    return [windows.bind_pool(gpu, op)]
                case ops.Gather():
                    return indexing.bind_rows(gpu, op)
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
                    kernel = declared("report", op.offender.dtype)
                    return [kernels.Launch(gpu, kernel, arguments, 1, 1)]
        raise NotImplementedError(op)

    def _matmul(self, op: ops.MatMul) -> Call:
        def matrices(tensor: Tensor) -> Matrices:
            transposed, pitch = tensor.as_matrix()
            return Matrices(self.device.address_of(tensor), pitch, 0, transposed)

        (m, k), n = op.a.shape, op.b.shape[1]
        a, b, c = map(matrices, (op.a, op.b, op.output))
        return self.blas.gemm(op.output.dtype, (m, n, k), a, b, c, op.accumulate)

    def _cudnn_for(self, op: ops.Convolve) -> Cudnn | None:
        is_exact = op.is_exact or math.is_exact
        if is_exact or self.device.cudnn_fault or not 1 <= len(op.windows.image) <= 3:
            return None
        return self.cudnn

    def _convolve(self, op: ops.Convolve) -> list[Call]:
        def own_kernels() -> list[Call]:
            return convolution.bind(self.device, self.blas, op)

        cudnn = self._cudnn_for(op)
        return cudnn.bind(op, own_kernels) if cudnn else own_kernels()

    def _is_one_call(self, op: own_ops.Finished) -> bool:
        if convolution.is_depthwise(op.convolve):
            return True
        return bool(self._cudnn_for(op.convolve) and fusing.as_bias_residual_relu(op.finish))

    def _finished(self, op: own_ops.Finished) -> list[Call]:
        def apart() -> list[Call]:
            return self._convolve(op.convolve) + self.bind(op.finish)

        if convolution.is_depthwise(op.convolve):
            return [convolution.bind_finished_depthwise(self.device, op)]
        cudnn, finish = self._cudnn_for(op.convolve), fusing.as_bias_residual_relu(op.finish)
        return cudnn.bind(op.convolve, apart, finish) if cudnn else apart()
