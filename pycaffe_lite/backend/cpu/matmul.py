"""Matrix products: our own kernels for float32, and BLAS on our threads for the rest."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend import ops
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
from pycaffe_lite.backend.formula import trace

MULTIPLICATIONS_PER_TASK = 50_000


def bind(op: ops.MatMul, machine: Machine) -> list[Call]:
    tuned = op.output.dtype == np.float32 and machine.is_tuned
    if tuned and op.a.is_dense and op.b.T.is_dense:
        return [_dots(op, machine.variant)]
    if tuned and op.output.is_dense:
        batches = op.output[None], op.a[None], op.b[None]
        calls = [gemm.bind(machine, *batches, accumulate=op.accumulate)]
    else:
        calls = [_blas(op)]
    if op.bias is not None:
        add_bias = ops.Map((op.output,), trace(lambda y, b: y + b, 2), (op.output, op.bias))
        calls.append(sweep.bind(add_bias, machine))
    return calls


def _dots(op: ops.MatMul, variant: Variant) -> Call:
    (m, k), n = op.a.shape, op.b.shape[1]
    m_block = even_block(m, 48, 3)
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
        "k_block": k if few_rows else even_block(k, 1024, 16),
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
