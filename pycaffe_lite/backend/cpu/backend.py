"""Sends each operation to its planner."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.base import Backend, Call
from pycaffe_lite.backend.cpu import (
    blas_threads,
    convolution,
    matmul,
    normalization,
    pooling,
    sweep,
    unfolded,
)
from pycaffe_lite.backend.cpu._columns import ColumnsCall
from pycaffe_lite.backend.cpu._indexing import BoxPoolCall, RowsCall
from pycaffe_lite.backend.cpu._noise import NoiseCall
from pycaffe_lite.backend.cpu._ranking import RankCall
from pycaffe_lite.backend.cpu._threads import Chain
from pycaffe_lite.backend.cpu.channels_last import kernels
from pycaffe_lite.backend.cpu.channels_last.ops import Bands, Scatter, Turn, WindowOp
from pycaffe_lite.backend.cpu.elastic import elastic_lowering
from pycaffe_lite.backend.cpu.lowering import CpuLowering
from pycaffe_lite.backend.cpu.machine import Machine, address_of, machine_for, with_schemes
from pycaffe_lite.backend.cpu.ports import port_for
from pycaffe_lite.backend.cpu.rectified import with_rectified
from pycaffe_lite.backend.lowering import Lowering
from pycaffe_lite.backend.ports import Port
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.steps import Segment
from pycaffe_lite.ir.tensor import Shape, Tensor


class CpuBackend(Backend):
    device = None

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @functools.cached_property
    def faster(self) -> Backend:
        return CpuBackend(with_schemes(self.machine))

    def whole_pass(self) -> AbstractContextManager[object]:
        return blas_threads.whole_pass

    def rewritten(self, operations: list[ops.Op]) -> list[ops.Op]:
        return with_rectified(operations)

    def link(self, calls: Sequence[Call], is_whole_pass: bool = False) -> Call:
        return Chain(calls)

    def offers(self, op: ops.Normalize) -> bool:
        return self.machine.is_tuned and normalization.has_kernel(op)

    def lowering(self, segment: Segment, shapes: Sequence[Shape], dtype: DType) -> Lowering:
        if dtype == np.float32 and self.machine.is_tuned:
            return CpuLowering(segment, shapes, dtype, self.machine)
        return super().lowering(segment, shapes, dtype)

    def elastic_lowering(
        self, segment: Segment, shapes: Sequence[Shape], dtype: DType
    ) -> Lowering | None:
        if dtype == np.float32 and self.machine.is_tuned:
            return elastic_lowering(segment, shapes, dtype, self.machine)
        return None

    def port(self, tensor: Tensor, calls: Sequence[Call]) -> Port:
        return port_for(tensor, calls)

    def bind(self, op: ops.Op) -> list[Call]:
        match op:
            case ops.Map() | ops.Reduce():
                return [sweep.bind(op, self.machine)]
            case ops.Convolve():
                return convolution.bind(op, self.machine)
            case WindowOp():
                return [kernels.bind(op, self.machine)]
            case Turn():
                return [kernels.bind_turn(op, self.machine)]
            case Bands():
                return [kernels.bind_bands(op, self.machine)]
            case Scatter():
                pitch = kernels.pitch_of(op.convolve.output)
                return unfolded.bind(op.convolve, self.machine, pitch)
            case ops.MatMul():
                return matmul.bind(op, self.machine)
            case ops.Normalize():
                return [normalization.bind(op, self.machine.variant)]
            case ops.Pool():
                return [pooling.bind(op, self.machine)]
            case ops.Columns():
                pair, planes = (address_of(op.image), address_of(op.columns)), op.image.shape[0]
                return [ColumnsCall(op.windows, op.force_nd, planes, *pair, op.to_image)]
            case ops.Convert():
                return [lambda: np.copyto(op.output.host_view(), op.integers.host_view())]
            case ops.Gather():
                arrays = address_of(op.table), address_of(op.indices), address_of(op.rows)
                sizes = *op.table.shape, op.rows.shape[1], len(op.indices.shape) == 1
                return [RowsCall(op.action, sizes, *arrays)] if op.rows.size else []
            case ops.TopK():
                pitches = op.values.strides[0], op.indices.strides[0]
                ranked = address_of(op.scores), address_of(op.values), address_of(op.indices)
                return [RankCall(op.scores.shape, op.values.shape[1], pitches, *ranked)]
            case ops.BoxPool():
                tensors = op.image, op.samples, op.rows, op.columns, op.pooled, op.winners
                return [
                    BoxPoolCall(
                        op.image.shape, op.pooled.shape, op.to_image, *map(address_of, tensors)
                    )
                ]
            case ops.Noise():
                noise = NoiseCall(address_of(op.output), op.output.size)
                return [lambda: noise.rekey(rng.next_key()), noise]
            case ops.Check():
                return [_bind_check(op)]
        raise NotImplementedError(op)


def _bind_check(op: ops.Check) -> Call:
    offender = op.offender.host_view()

    def call() -> None:
        if offender.item() != -np.inf:
            with located(layer=op.layer):
                raise InvalidInputError(op.complaint % offender.item())

    return call


CPU = CpuBackend(machine_for())
