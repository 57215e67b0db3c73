"""Sends each operation to its planner."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from pycaffe_lite.backend import ops, rng
from pycaffe_lite.backend.base import Backend, Step
from pycaffe_lite.backend.cpu import (
    blas_threads,
    convolution,
    matmul,
    normalization,
    packed,
    pooling,
    sweep,
)
from pycaffe_lite.backend.cpu._columns import ColumnsStep
from pycaffe_lite.backend.cpu._indexing import BoxPoolStep, RowsStep
from pycaffe_lite.backend.cpu._noise import NoiseStep
from pycaffe_lite.backend.cpu._threads import Chain
from pycaffe_lite.backend.cpu.machine import Choices, address_of
from pycaffe_lite.backend.memory import DType
from pycaffe_lite.errors import InvalidInputError, located


class CpuBackend(Backend):
    device = None

    def __init__(self, choices: Choices) -> None:
        self.choices = choices

    def whole_pass(self) -> AbstractContextManager[object]:
        return blas_threads.whole_pass

    def link(self, steps: Sequence[Step], is_whole_pass: bool = False) -> Step:
        return Chain(steps)

    def takes_channels_last(self, dtype: DType) -> bool:
        return dtype == np.float32 and self.choices.algorithm != "general"

    normalizes_in_one_pass = takes_channels_last  # both are tuned float32 kernels

    def bind(self, op: ops.Op) -> list[Step]:
        match op:
            case ops.Map() | ops.Reduce():
                return [sweep.bind(op, self.choices.variant)]
            case ops.Convolve():
                return convolution.bind(op, self.choices)
            case ops.ChannelsLast():
                return [packed.bind(op, self.choices)]
            case ops.MatMul():
                return matmul.bind(op, self.choices)
            case ops.Normalize():
                return [normalization.bind(op, self.choices.variant)]
            case ops.Pool():
                return [pooling.bind(op, self.choices)]
            case ops.Columns():
                pair, planes = (address_of(op.image), address_of(op.columns)), op.image.shape[0]
                return [ColumnsStep(op.windows, op.force_nd, planes, *pair, op.to_image)]
            case ops.Convert():
                return [lambda: np.copyto(op.output.host_view(), op.integers.host_view())]
            case ops.Rows():
                arrays = address_of(op.table), address_of(op.indices), address_of(op.rows)
                sizes = *op.table.shape, op.rows.shape[1], len(op.indices.shape) == 1
                return [RowsStep(op.action, sizes, *arrays)] if op.rows.size else []
            case ops.BoxPool():
                tensors = op.image, op.samples, op.rows, op.columns, op.pooled, op.winners
                return [
                    BoxPoolStep(
                        op.image.shape, op.pooled.shape, op.to_image, *map(address_of, tensors)
                    )
                ]
            case ops.Noise():
                noise = NoiseStep(address_of(op.output), op.output.size)
                return [lambda: noise.rekey(rng.next_key()), noise]
            case ops.Check():
                return [_bind_check(op)]
        raise NotImplementedError(op)


def _bind_check(op: ops.Check) -> Step:
    offender = op.offender.host_view()

    def step() -> None:
        if offender.item() != -np.inf:
            with located(layer=op.layer):
                raise InvalidInputError(op.complaint % offender.item())

    return step


CPU = CpuBackend(Choices())
