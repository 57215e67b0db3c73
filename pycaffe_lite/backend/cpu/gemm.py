"""Plans the packing float32 matrix product of pyx/simd/gemm.h."""

from __future__ import annotations

from math import inf

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.machine import Machine, ceil_div, even_block
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.records import Record

ROW_TILES = 8  # register tiles down a block of a
DEPTH = 256  # products between two visits to c
SHALLOW = 16  # up to this depth the time goes to c, which is then best walked along its rows
PACKED_SHARE = 0.4  # of L2, for the packed block of b
PARTIAL_SHARE = 0.3  # of it, at most, for each thread's own copy of c
MULTIPLICATIONS_PER_TASK = 200_000


class GemmPlan(Record):
    """The structure of this name in pyx/simd/kernels.h."""

    batch: int
    m: int
    n: int
    k: int
    a_transposed: bool
    a_stride: int
    a_batch_stride: int
    b_transposed: bool
    b_stride: int
    b_batch_stride: int
    sums_batch: bool
    accumulate: bool
    low: float
    m_block: int = 1
    row_block: int = 1
    k_block: int = 1
    column_pieces: int = 1
    parts: int = 1


def bind(
    machine: Machine,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    row_bias: Tensor | None = None,
    accumulate: bool = False,
    depth: int = DEPTH,
    low: float = -inf,
) -> Call:
    """Batches of matrices: c[i] = a[0] @ b[i], or c[0] = the sum of a[i] @ b[i]. c is dense."""
    _, m, k = a.shape
    batch, _, n = b.shape
    layouts = *a[0].as_matrix(), a.strides[0], *b[0].as_matrix(), b.strides[0]
    sums_batch = a.shape[0] > 1
    plan = GemmPlan(batch, m, n, k, *layouts, sums_batch, accumulate, low)
    _cut_into_tasks(plan, machine, depth)
    return machine.isa.gemm(vars(plan), a, b, row_bias, c)


def _cut_into_tasks(plan: GemmPlan, machine: Machine, deepest: int) -> None:
    threads = machine.options.threads
    results = 1 if plan.sums_batch else plan.batch
    depth = plan.k * plan.batch // results
    panels = ceil_div(plan.n, machine.panel) * results
    plan.row_block = (ROW_TILES if depth > SHALLOW else 1) * machine.tile_rows
    plan.k_block = even_block(depth, deepest, 4)
    worthwhile = ceil_div(plan.batch * plan.m * plan.n * plan.k, MULTIPLICATIONS_PER_TASK)
    wanted = min(4 * threads, worthwhile) if threads > 1 else 1
    panel_floats = max(plan.k_block, DEPTH // 2) * machine.panel
    pieces = ceil_div(panels, max(int(PACKED_SHARE * machine.caches.l2) // panel_floats, 1))
    if results == 1 and plan.m * plan.n <= PARTIAL_SHARE * machine.caches.l2:
        plan.parts = min(ceil_div(wanted, pieces), ceil_div(depth, plan.k_block))
    # A cut across the rows packs b once more, and one across the columns reads a once more.
    bands = 1
    while (tasks := plan.parts * pieces * bands) < wanted:
        if tasks % threads == 0 and tasks >= wanted // 2:
            break
        if pieces < panels and panels * machine.panel // pieces > plan.m // bands:
            pieces += 1
        elif bands * machine.tile_rows < plan.m:
            bands += 1
        else:
            break
    plan.column_pieces = pieces
    plan.m_block = even_block(plan.m, ceil_div(plan.m, bands), machine.tile_rows)
