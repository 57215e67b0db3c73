"""Plans the packing float32 matrix product of pyx/simd/gemm.h."""

from __future__ import annotations

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Step
from pycaffe_lite.backend.cpu._tuned import GemmStep, Variant
from pycaffe_lite.backend.cpu.machine import address_of, ceil_div, even_block, get_num_threads
from pycaffe_lite.backend.ops import Direction
from pycaffe_lite.backend.tensor import Tensor

TILE_ROWS = 6
ROW_BLOCK = 48
DEPTH = 256
PACKED_FLOATS = 50_000  # of b, in L2
MULTIPLICATIONS_PER_TASK = 200_000
MOST_PARTIAL_FLOATS = 40_000


def bind_pointwise(op: ops.Convolve, variant: Variant) -> Step:
    image, weights, output = op.image.grouped(1, 2), op.weights.grouped(1), op.output.grouped(1, 2)
    if op.direction is Direction.TO_OUTPUT:
        return bind(variant, output, weights[None], image, op.bias)
    if op.direction is Direction.TO_IMAGE:
        return bind(variant, image, weights.T[None], output, op.bias)
    return bind(variant, weights[None], output, image.transpose(0, 2, 1), accumulate=True)


def bind(
    variant: Variant,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    row_bias: Tensor | None = None,
    accumulate: bool = False,
) -> Step:
    """Batches of matrices: c[i] = a[0] @ b[i], or c[0] = the sum of a[i] @ b[i]. c is dense."""
    (_, m, k), (batch, _, n), threads = a.shape, b.shape, get_num_threads()
    (a_transposed, a_pitch), (b_transposed, b_pitch) = a[0].as_matrix(), b[0].as_matrix()
    sums_batch, width = a.shape[0] > 1, variant.lanes * variant.tile_vectors
    depth, panels = k * a.shape[0], ceil_div(n, width) * c.shape[0]
    k_block = even_block(depth, DEPTH, 4)
    wanted = min(4 * threads, ceil_div(batch * m * n * k, MULTIPLICATIONS_PER_TASK))
    wanted = wanted if threads > 1 else 1
    pieces = ceil_div(panels, max(PACKED_FLOATS // (max(k_block, 128) * width), 1))
    parts = 1
    if c.shape[0] == 1 and m * n <= MOST_PARTIAL_FLOATS:
        parts = min(ceil_div(wanted, pieces), ceil_div(depth, k_block))
    # A cut across the rows packs b once more, and one across the columns reads a once more.
    bands = 1
    while (tasks := parts * pieces * bands) < wanted and (tasks % threads or tasks < wanted // 2):
        if pieces < panels and panels * width // pieces > m // bands:
            pieces += 1
        elif bands * TILE_ROWS < m:
            bands += 1
        else:
            break
    plan = {
        "batch": batch,
        "m": m,
        "n": n,
        "k": k,
        "a_pitch": a_pitch,
        "b_pitch": b_pitch,
        "a_stride": a.strides[0],
        "b_stride": b.strides[0],
        "a_transposed": a_transposed,
        "b_transposed": b_transposed,
        "sums_batch": sums_batch,
        "accumulate": accumulate,
        "m_block": even_block(m, ceil_div(m, bands), TILE_ROWS),
        "row_block": ROW_BLOCK,
        "k_block": k_block,
        "column_pieces": pieces,
        "parts": parts,
    }
    return GemmStep(variant, plan, *map(address_of, (a, b, row_bias, c)))
