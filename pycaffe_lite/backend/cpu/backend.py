"""Sends each operation to its planner."""

from __future__ import annotations

from contextlib import AbstractContextManager

import numpy as np

from pycaffe_lite.backend import ops, rng
from pycaffe_lite.backend.base import Backend, Step
from pycaffe_lite.backend.cpu import blas_threads, convolution, matmul, pooling, sweep
from pycaffe_lite.backend.cpu._columns import ColumnsStep
from pycaffe_lite.backend.cpu._noise import NoiseStep
from pycaffe_lite.backend.cpu.machine import Choices, address_of
from pycaffe_lite.errors import InvalidInputError, located


class CpuBackend(Backend):
    device = None

    def __init__(self, choices: Choices) -> None:
        self.choices = choices

    def whole_pass(self) -> AbstractContextManager[object]:
        return blas_threads.whole_pass

    def bind(self, op: ops.Op) -> list[Step]:
        match op:
            case ops.Map() | ops.Reduce():
                return [sweep.bind(op, self.choices.variant)]
            case ops.Convolve():
                return convolution.bind(op, self.choices)
            case ops.MatMul():
                return matmul.bind(op, self.choices)
            case ops.Pool():
                return [pooling.bind(op, self.choices)]
            case ops.Columns():
                arrays = address_of(op.image), address_of(op.columns)
                planes = op.image.shape[0]
                return [ColumnsStep(op.windows, op.force_nd, planes, *arrays, op.to_image)]
            case ops.Convert():
                return [lambda: np.copyto(op.output.host_view(), op.integers.host_view())]
            case ops.Rows():
                return [_bind_rows(op)]
            case ops.Noise():
                noise = NoiseStep(address_of(op.output), op.output.size)
                return [lambda: noise.rekey(rng.next_key()), noise]
            case ops.Check():
                return [_bind_check(op)]
        raise NotImplementedError(op)


def _bind_rows(op: ops.Rows) -> Step:
    table, indices, rows = op.table.host_view(), op.indices.host_view(), op.rows.host_view()

    def step() -> None:
        chosen = np.fmin(np.fmax(indices, 0), len(table) - 1).astype(np.intp)
        if op.to_table:
            np.add.at(table, chosen, rows)
        else:
            np.take(table, chosen, axis=0, out=rows, mode="clip")

    return step


def _bind_check(op: ops.Check) -> Step:
    offender = op.offender.host_view()

    def step() -> None:
        if offender.item() != -np.inf:
            with located(layer=op.layer):
                raise InvalidInputError(op.complaint % offender.item())

    return step


CPU = CpuBackend(Choices())
