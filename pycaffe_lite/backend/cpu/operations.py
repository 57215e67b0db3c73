"""Sends each operation to its planner."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.cpu import (
    _columns,
    _indexing,
    _noise,
    _ranking,
    elementwise,
    matmul,
    normalization,
    pooling,
)
from pycaffe_lite.backend.cpu._plan import Call, HostCall
from pycaffe_lite.backend.cpu.conv import algorithms
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Tensor


def calls_for(op: ops.Op, machine: Machine) -> list[Call]:
    """A tensor whose memory is not allocated will lie in the plan's arena."""
    match op:
        case ops.Map() | ops.Reduce():
            return [elementwise.bind(op, machine)]
        case ops.Convolve():
            return algorithms.bind(op, machine)
        case ops.MatMul():
            return matmul.bind(op, machine)
        case ops.Normalize():
            return [normalization.bind(op, machine)]
        case ops.Pool():
            return [pooling.bind(op, machine)]
        case ops.Columns():
            return [_columns.bind(op)]
        case ops.Gather():
            return [_indexing.bind_gather(op)] if op.rows.size else []
        case ops.BoxPool():
            return [_indexing.bind_box_pool(op)]
        case ops.TopK():
            return [_ranking.bind(op)]
        case ops.Convert():
            return [HostCall("convert", np.copyto, op.output, op.integers)]
        case ops.Noise():
            key = Tensor.empty((1,), np.dtype(np.uint64))
            return [HostCall("key", _draw_key, key), _noise.bind(key, op.output)]
        case ops.Check():
            check = functools.partial(_check, op.complaint, op.layer)
            return [HostCall("check", check, op.offender)]
    raise NotImplementedError(op)


def _draw_key(key: Array) -> None:
    key[0] = rng.next_key()


def _check(complaint: str, layer: str, offender: Array) -> None:
    if offender.item() != -np.inf:
        with located(layer=layer):
            raise InvalidInputError(complaint % offender.item())
