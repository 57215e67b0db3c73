"""Matrix products: our own kernels for float32, and BLAS on our threads for the rest."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import gemm, sweep
from pycaffe_lite.backend.cpu._tuned import DotsCall, Variant
from pycaffe_lite.backend.cpu.blas_threads import single_threaded
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    address_of,
    ceil_div,
    even_block,
    get_num_threads,
    round_up,
)
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.tensor import Tensor

MULTIPLICATIONS_PER_TASK = 50_000
SHORTEST_DOT = 16  # adding up the lanes would take longer than a shorter one's products
FEWEST_PACKED_ROWS = 24
FULL_LANES = 0.65
LONG_RUN = 1024  # floats of a row of weights that are read together, which suits the prefetcher


def bind(op: ops.MatMul, machine: Machine) -> list[Call]:
    tuned = op.output.dtype == np.float32 and machine.is_tuned
    if tuned and op.a.is_dense and op.b.T.is_dense and op.a.shape[1] >= SHORTEST_DOT:
        if op.a.shape[0] < FEWEST_PACKED_ROWS or op.accumulate or not _fills_lanes(op, machine):
            return [_dots(op, machine.variant)]
        return _transposed(op, machine)
    if tuned and op.output.is_dense:
        batches = op.output[None], op.a[None], op.b[None]
        calls = [gemm.bind(machine, *batches, accumulate=op.accumulate)]
    else:
        calls = [_blas(op)]
    if op.bias is not None:
        add_bias = ops.Map((op.output,), trace(lambda y, b: y + b, 2), (op.output, op.bias))
        calls.append(sweep.bind(add_bias, machine))
    return calls


def _fills_lanes(op: ops.MatMul, machine: Machine) -> bool:
    rows, columns = op.output.shape
    return rows >= FULL_LANES * round_up(rows, machine.lanes) and columns >= machine.tile_rows


def _transposed(op: ops.MatMul, machine: Machine) -> list[Call]:
    """As b.T @ a.T, so that a batch is packed, and the weights are read once, where they lie."""
    turned = Tensor.empty(op.output.shape[::-1], op.output.dtype)
    turned.memory.allocate(None)
    product = gemm.bind(machine, turned[None], op.b.T[None], op.a.T[None], op.bias, depth=LONG_RUN)
    return [product, sweep.bind(ops.Map((op.output,), sweep.COPY, (turned.T,)), machine)]


def _dots(op: ops.MatMul, variant: Variant) -> Call:
    (m, k), n = op.a.shape, op.b.shape[1]
    m_block = even_block(m, 48, variant.tile_rows)
    few_rows = m <= 3  # then b is read once, and long runs suit the prefetcher
    n_block = max(
        MULTIPLICATIONS_PER_TASK // (m_block * k), min(128, ceil_div(n, 4 * get_num_threads()))
    )
    plan = {
        "m": m,
        "n": n,
        "k": k,
        "a_pitch": k,
        "b_pitch": k,
        "c_pitch": op.output.strides[0],
        "m_block": m_block,
        "n_block": round_up(n_block, 4),
        "k_block": k if few_rows else even_block(k, LONG_RUN, 16),
        "accumulate": op.accumulate,
    }
    arrays = address_of(op.a), address_of(op.b), address_of(op.bias), address_of(op.output)
    return DotsCall(variant, plan, *arrays)


def _blas(op: ops.MatMul) -> Call:
    from pycaffe_lite.backend.cpu._general import ProductCall  # importing BLAS is slow

    (m, k), n = op.a.shape, op.b.shape[1]
    (trans_a, a_pitch), (trans_b, b_pitch) = op.a.as_matrix(), op.b.as_matrix()
    tasks = max(min(2 * get_num_threads(), m * n * k // MULTIPLICATIONS_PER_TASK), 1)
    shape = {
        "m": m,
        "n": n,
        "k": k,
        "a_pitch": a_pitch,
        "b_pitch": b_pitch,
        "c_pitch": op.output.strides[0],
        "m_block": ceil_div(m, tasks) if m > n else m,
        "n_block": n if m > n else round_up(ceil_div(n, tasks), 8),
        "trans_a": trans_a,
        "trans_b": trans_b,
        "accumulate": op.accumulate,
    }
    arrays = address_of(op.a), address_of(op.b), address_of(op.output)
    return single_threaded(ProductCall(shape, *arrays))
