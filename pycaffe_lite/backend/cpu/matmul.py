"""Matrix products: our own kernels for float32, and BLAS on our threads for the rest."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.cpu import elementwise, gemm
from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, even_block, round_up
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.tensor import Tensor

MULTIPLICATIONS_PER_TASK = 50_000
SHORTEST_DOT = 16  # adding up the lanes would take longer than a shorter one's products
MIN_PACKED_ROWS = 24
FULL_LANES = 0.65
LONG_RUN = 1024  # floats of a row of weights that are read together, which suits the prefetcher


def bind(op: ops.MatMul, machine: Machine) -> list[Call]:
    tuned = op.output.dtype == np.float32 and machine.is_tuned
    if tuned and op.a.is_dense and op.b.T.is_dense and op.a.shape[1] >= SHORTEST_DOT:
        if op.a.shape[0] < MIN_PACKED_ROWS or op.accumulate or not _fills_lanes(op, machine):
            return [_dots(op, machine)]
        return _transposed(op, machine)
    if tuned and op.output.is_dense:
        batches = op.output[None], op.a[None], op.b[None]
        calls = [gemm.bind(machine, *batches, accumulate=op.accumulate)]
    else:
        calls = [_blas(op, machine)]
    if op.bias is not None:
        add_bias = ops.Map((op.output,), trace(lambda y, b: y + b, 2), (op.output, op.bias))
        calls.append(elementwise.bind(add_bias, machine))
    return calls


def _fills_lanes(op: ops.MatMul, machine: Machine) -> bool:
    rows, columns = op.output.shape
    return rows >= FULL_LANES * round_up(rows, machine.lanes) and columns >= machine.tile_rows


def _transposed(op: ops.MatMul, machine: Machine) -> list[Call]:
    """As b.T @ a.T, so that a batch is packed, and the weights are read once, where they lie."""
    result = Tensor.empty(op.output.shape[::-1], op.output.dtype)
    product = gemm.bind(machine, result[None], op.b.T[None], op.a.T[None], op.bias, depth=LONG_RUN)
    return [product, elementwise.copy(op.output, result.T, machine)]


def _dots(op: ops.MatMul, machine: Machine) -> Call:
    (m, k), n = op.a.shape, op.b.shape[1]
    m_block = even_block(m, 48, machine.tile_rows)
    few_rows = m <= 3  # then b is read once, and long runs suit the prefetcher
    n_block = max(
        MULTIPLICATIONS_PER_TASK // (m_block * k),
        min(128, ceil_div(n, 4 * machine.options.threads)),
    )
    plan = {
        "m": m,
        "n": n,
        "k": k,
        "a_stride": k,
        "b_stride": k,
        "c_stride": op.output.strides[0],
        "m_block": m_block,
        "n_block": round_up(n_block, 4),
        "k_block": k if few_rows else even_block(k, LONG_RUN, 16),
        "accumulate": op.accumulate,
    }
    return machine.isa.dots(plan, op.a, op.b, op.bias, op.output)


def _blas(op: ops.MatMul, machine: Machine) -> Call:
    from pycaffe_lite.backend.cpu import _reference  # importing BLAS is slow

    (m, k), n = op.a.shape, op.b.shape[1]
    (trans_a, a_stride), (trans_b, b_stride) = op.a.as_matrix(), op.b.as_matrix()
    tasks = max(min(2 * machine.options.threads, m * n * k // MULTIPLICATIONS_PER_TASK), 1)
    shape = {
        "m": m,
        "n": n,
        "k": k,
        "a_stride": a_stride,
        "b_stride": b_stride,
        "c_stride": op.output.strides[0],
        "m_block": ceil_div(m, tasks) if m > n else m,
        "n_block": n if m > n else round_up(ceil_div(n, tasks), 8),
        "trans_a": trans_a,
        "trans_b": trans_b,
        "accumulate": op.accumulate,
    }
    return _reference.product(shape, op.a, op.b, op.output)
