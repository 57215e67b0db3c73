"""Plans element-wise maps and reductions as loops over blocks that fit in L1."""

from __future__ import annotations

import functools
from math import prod

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu._tuned import SweepCall, TranspositionCall
from pycaffe_lite.backend.cpu.bytecode import Bytecode, compile_formula
from pycaffe_lite.backend.cpu.costs import Work
from pycaffe_lite.backend.cpu.machine import FLOAT_BYTES, Machine, address_of, ceil_div, even_block
from pycaffe_lite.backend.loops import Geometry, Loop, broadcast_loops
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula, identity, trace
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Tensor

WORK_PER_TASK = 32768  # elements times instructions
FEW_RESULTS = 16
WIDEST_VECTOR = 16
FOLDS = {"sum": 1, "max": 2}
COPY = trace(identity, 1)


def _block_shape(rows: Loop, columns: Loop, limit: int) -> tuple[int, int]:
    if columns.size * 2 > limit:
        return 1, even_block(columns.size, limit, WIDEST_VECTOR)
    fitting = limit // columns.size
    if fitting > WIDEST_VECTOR:  # whole vectors can be stored straight into the output
        fitting -= fitting % WIDEST_VECTOR
    return min(rows.size, fitting), columns.size


def _blocks_of(loop: Loop, block: int) -> Loop:
    return Loop(ceil_div(loop.size, block), tuple([stride * block for stride in loop.strides]))


def _folds_within_blocks(loops: list[Loop], kept: list[Loop], folded: list[Loop]) -> bool:
    """Whether vectors should run along folded axes rather than across results."""
    if prod(loop.size for loop in kept) < FEW_RESULTS:
        return True
    if not folded:
        return False
    if loops[-1] is folded[-1]:
        return prod(loop.size for loop in folded) >= WIDEST_VECTOR
    return False


@functools.lru_cache(maxsize=1024)
def _transposition(operands: tuple[Geometry, ...]) -> dict[str, int] | None:
    loops = broadcast_loops(operands)
    if len(loops) not in (2, 3):
        return None
    batch, columns, rows = [Loop(1, (0, 0)), *loops][-3:]
    if (columns.strides[0], rows.strides[1]) != (1, 1) or rows.strides[0] < 2:
        return None
    return {
        "batch": batch.size,
        "rows": rows.size,
        "columns": columns.size,
        "input_pitch": rows.strides[0],
        "output_pitch": columns.strides[1],
        "input_stride": batch.strides[0],
        "output_stride": batch.strides[1],
    }


def transposition_work(floats: int, machine: Machine) -> Work:
    return Work(turned=floats, streamed=max(2 * floats - machine.caches.l2, 0))


def bind(op: ops.Map | ops.Reduce, machine: Machine) -> Call:
    inputs = [operand for operand in op.inputs if isinstance(operand, Tensor)]
    scalars = [operand for operand in op.inputs if not isinstance(operand, Tensor)]
    operands = [*inputs, *(op.outputs if isinstance(op, ops.Map) else [op.output])]
    fold, accumulate = (0, False) if isinstance(op, ops.Map) else (FOLDS[op.fold], op.accumulate)
    geometry = tuple([Geometry(operand.shape, operand.strides) for operand in operands])
    addresses, itemsize = list(map(address_of, operands)), operands[0].dtype.itemsize
    is_float_copy = not fold and len(inputs) == 1 and op.formula == COPY and itemsize == 4
    if is_float_copy and (transposition := _transposition(geometry)):
        return TranspositionCall(machine.variant, transposition, addresses[0], addresses[1])
    is_tensor = tuple([isinstance(operand, Tensor) for operand in op.inputs])
    room = machine.caches.l1 // 2 * FLOAT_BYTES // itemsize  # for all registers together
    plan, bytecode, *loops = _lay_out(op.formula, is_tensor, geometry, room, fold, accumulate)
    constants = np.array(scalars + bytecode.literals, np.float64)
    call = SweepCall(machine.variant, plan, bytecode.code, constants, loops[0], loops[1], addresses)
    call.keeps_denormals = bytecode.magnifies
    return call


@functools.lru_cache(maxsize=2048)
def _lay_out(
    formula: Formula,
    is_tensor: tuple[bool, ...],
    operands: tuple[Geometry, ...],
    room: int,
    fold: int,
    accumulate: bool,
) -> tuple[dict[str, int], Bytecode, Array, Array]:
    """The fields of `Sweep` in pyx/simd/kernels.h that no address or setting changes."""
    bytecode, loops = compile_formula(formula, is_tensor), broadcast_loops(operands)
    inputs, constants = sum(is_tensor), is_tensor.count(False) + len(bytecode.literals)
    kept = [loop for loop in loops if loop.strides[-1]]
    folded = [loop for loop in loops if not loop.strides[-1]]
    within = bool(fold) and _folds_within_blocks(loops, kept, folded)
    single = Loop(1, (0,) * len(operands))
    blocked = folded if within else kept
    columns = blocked.pop() if blocked else single
    rows = blocked.pop() if blocked else single
    buffers = max(bytecode.registers - constants, 1)
    limit = min(max(room // buffers, 256), 2048)
    block_rows, block_columns = _block_shape(rows, columns, limit)
    row_loop = len(kept) + (len(folded) if within else 0)
    blocked += [_blocks_of(rows, block_rows), _blocks_of(columns, block_columns)]

    nest = kept + folded
    results, per_result = prod(loop.size for loop in kept), prod(loop.size for loop in folded)
    work = per_result * (block_rows * block_columns + 64) * max(bytecode.instructions, 1)
    # Parts depend on the shape alone, so the bits do not depend on the number of threads.
    parts = min(per_result, work // WORK_PER_TASK, 64) if within and results < FEW_RESULTS else 1
    plan = {
        "inputs": inputs,
        "outputs": len(operands) - inputs,
        "constants": constants,
        "registers": bytecode.registers,
        "instructions": bytecode.instructions,
        "loops": len(nest),
        "row_loop": row_loop,
        "column_loop": row_loop + 1,
        "rows": rows.size,
        "columns": columns.size,
        "block_rows": block_rows,
        "block_columns": block_columns,
        "blocks": results * per_result,
        "blocks_per_task": per_result * ceil_div(WORK_PER_TASK, work),
        "fold": fold,
        "blocks_per_result": per_result,
        "fold_within_block": within,
        "parts": max(parts, 1),
        "accumulate": accumulate,
    }
    counts = np.array([loop.size for loop in nest], np.int64)
    strides = np.array([s for loop in (*nest, rows, columns) for s in loop.strides], np.int64)
    return plan, bytecode, counts, strides
