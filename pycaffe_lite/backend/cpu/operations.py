"""Sends each operation to its planner. A frozen net needs few of them, so each is imported late."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.backend import rng
from pycaffe_lite.backend.cpu import elementwise, normalization
from pycaffe_lite.backend.cpu._plan import Call, HostCall
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.errors import InvalidInputError, located
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.program import memories
from pycaffe_lite.ir.tensor import Tensor


def calls_for(op: ops.Op, machine: Machine) -> list[Call]:
    """A tensor whose memory is not allocated will lie in the plan's arena."""
    calls = _bind(op, machine)
    if not isinstance(op, (ops.Map, ops.Reduce)):  # those know their own regions
        read = set(memories(op.reads())).difference(memories(op.writes()))
        for call in calls:
            call.only_reads(read)
    return calls


def _bind(op: ops.Op, machine: Machine) -> list[Call]:
    match op:
        case ops.Map() | ops.Reduce():
            return [elementwise.bind(op, machine)]
        case ops.Convolve():
            from pycaffe_lite.backend.cpu.conv import algorithms

            return algorithms.bind(op, machine)
        case ops.MatMul():
            from pycaffe_lite.backend.cpu import matmul

            return matmul.bind(op, machine)
        case ops.Normalize():
            return [normalization.bind(op, machine)]
        case ops.Pool():
            from pycaffe_lite.backend.cpu import pooling

            return [pooling.bind(op, machine)]
        case ops.Columns():
            from pycaffe_lite.backend.cpu import _columns

            return [_columns.bind(op)]
        case ops.Gather():
            from pycaffe_lite.backend.cpu import _indexing

            return [_indexing.bind_gather(op)] if op.rows.size else []
        case ops.BoxPool():
            from pycaffe_lite.backend.cpu import _indexing

            return [_indexing.bind_box_pool(op)]
        case ops.TopK():
            from pycaffe_lite.backend.cpu import _ranking

            return [_ranking.bind(op)]
        case ops.Resample():
            from pycaffe_lite.backend.cpu import _resampling

            return [_resampling.bind(op)]
        case ops.Convert():
            return [HostCall("convert", np.copyto, op.output, op.integers)]
        case ops.Noise():
            from pycaffe_lite.backend.cpu import _noise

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
