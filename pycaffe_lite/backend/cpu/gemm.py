"""Plans the packing float32 matrix product of pyx/simd/gemm.h."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import GemmCall
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import (
    Machine,
    address_of,
    beyond_l2,
    ceil_div,
    even_block,
    get_num_threads,
)
from pycaffe_lite.backend.cpu.problem import Problem
from pycaffe_lite.backend.cpu.rectified import lowest_result
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.ops import Direction
from pycaffe_lite.ir.tensor import Tensor

ROW_TILES = 8  # register tiles down a block of a
DEPTH = 256  # products between two visits to c
SHALLOW = 16  # up to this depth the time goes to c, which is then best walked along its rows
PACKED_SHARE = 0.4  # of the second cache, for the packed block of b
PARTIAL_SHARE = 0.3  # of it, at most, for each thread's own copy of c
MULTIPLICATIONS_PER_TASK = 200_000


@dataclass
class GemmPlan:
    """The structure of this name in pyx/simd/kernels.h."""

    batch: int
    m: int
    n: int
    k: int
    a_transposed: bool
    a_pitch: int
    a_stride: int
    b_transposed: bool
    b_pitch: int
    b_stride: int
    sums_batch: bool
    accumulate: bool
    low: float
    m_block: int = 1
    row_block: int = 1
    k_block: int = 1
    column_pieces: int = 1
    parts: int = 1


def pointwise_work(problem: Problem, machine: Machine) -> Work | None:
    if not problem.windows.is_pointwise or problem.groups > 1:
        return None
    pixels = prod(problem.windows.image)
    streamed = beyond_l2(problem.image_floats + problem.output_floats, machine)
    if problem.direction is Direction.BACKWARD_WEIGHTS:
        m, n, k, batch = problem.filters, problem.channels, problem.positions, 1
    elif problem.direction is Direction.FORWARD:
        m, n, k, batch = problem.filters, pixels, problem.channels, problem.images
    else:
        m, n, k, batch = problem.channels, pixels, problem.filters, problem.images
    columns = batch * ceil_div(n, machine.lanes)
    panels = batch * ceil_div(n, machine.panel)
    return Work(
        products=max(m, 3) * k * max(columns, 1.25 * panels),
        vectors=columns * m * ceil_div(k, DEPTH) + panels * machine.tile_vectors * k,
        scalars=problem.image_floats,
        loops=ceil_div(m, machine.tile_rows) * panels * ceil_div(k, DEPTH),
        weights=problem.weight_floats,
        streamed=streamed,
    )


def bind_pointwise(op: ops.Convolve, machine: Machine) -> list[Call]:
    image, output = op.image.grouped(1, 2), op.output.grouped(1, 2)
    weights = op.weights.grouped(1)
    if op.direction is Direction.FORWARD:
        return [bind(machine, output, weights[None], image, op.bias, low=lowest_result(op))]
    if op.direction is Direction.BACKWARD_DATA:
        return [bind(machine, image, weights.T[None], output, op.bias, low=lowest_result(op))]
    return [bind(machine, weights[None], output, image.transpose(0, 2, 1), accumulate=True)]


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
    return GemmCall(machine.variant, vars(plan), *map(address_of, (a, b, row_bias, c)))


def _cut_into_tasks(plan: GemmPlan, machine: Machine, deepest: int) -> None:
    threads = get_num_threads()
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
