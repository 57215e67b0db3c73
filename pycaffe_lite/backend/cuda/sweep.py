"""Launches element-wise maps and reductions."""

from __future__ import annotations

import functools
from math import prod

from pycaffe_lite.backend import ops
from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.expression import c_function
from pycaffe_lite.backend.cuda.kernels import MAX_THREADS, WARP, Kernel, Launch, power_of_two_above
from pycaffe_lite.backend.formula import Formula, identity, trace
from pycaffe_lite.backend.loops import Loop, broadcast_loops
from pycaffe_lite.backend.memory import DType
from pycaffe_lite.backend.tensor import Tensor

BATCH = 4  # as in map.cu
USUAL_RANK = 4
TERMS_PER_THREAD = 8
MAX_PARTS = 256


@functools.cache
def formula_kernel(
    name: str, formula: Formula, is_tensor: tuple[bool, ...], dtype: DType, rank: int
) -> Kernel:
    inputs, scalars, outputs = is_tensor.count(True), is_tensor.count(False), len(formula.results)
    sizes = (
        f"enum {{ INPUTS = {inputs}, OUTPUTS = {outputs}, SCALARS = {scalars}, RANK = {rank} }};"
    )
    generated = f"{sizes}\n{c_function(formula, is_tensor)}"
    loops = f"{1 + rank * (3 + inputs + outputs)}q"
    shared = f"{inputs + outputs}P {scalars + 1}d {loops}"
    signature = f"q {shared}" if name == "map" else f"6q P {shared} {loops}"
    return Kernel(
        name, kernels.assemble(dtype, ["formula.cuh", f"{name}.cu"], generated), signature
    )


def _packed(loops: list[Loop], rank: int, operands: int) -> list[int]:
    """The fields of Loops in formula.cuh."""
    padded = loops[::-1] + [Loop(1, (0,) * operands)] * (rank - len(loops))
    sizes = [field for loop in padded for field in kernels.divisor(loop.size)]
    return [len(loops), *sizes, *(stride for loop in padded for stride in loop.strides)]


class _Sweep:
    """What the launches of a Map and of a Reduce have in common."""

    def __init__(self, gpu: Gpu, op: ops.Map | ops.Reduce) -> None:
        name, outputs = ("map", op.outputs) if isinstance(op, ops.Map) else ("reduce", (op.output,))
        operands = [*(x for x in op.inputs if isinstance(x, Tensor)), *outputs]
        self.loops = broadcast_loops(operands)
        self.rank = USUAL_RANK * power_of_two_above(-(-len(self.loops) // USUAL_RANK))
        is_tensor = tuple([isinstance(x, Tensor) for x in op.inputs])
        self.kernel = formula_kernel(name, op.formula, is_tensor, outputs[0].dtype, self.rank)
        self.pointers = list(map(gpu.address_of, operands))
        self.scalars = [*(x for x in op.inputs if not isinstance(x, Tensor)), 0.0]

    def arguments(self, *nests: list[Loop]) -> list[list[int] | list[float]]:
        packed = [_packed(nest, self.rank, len(self.pointers)) for nest in nests]
        return [self.pointers, self.scalars, *packed]


def bind_map(gpu: Gpu, op: ops.Map) -> Call:
    sweep = _Sweep(gpu, op)
    count = prod(loop.size for loop in sweep.loops)
    threads = min(max(power_of_two_above(count // BATCH), WARP), MAX_THREADS)
    blocks = -(-count // (threads * BATCH))
    return Launch(gpu, sweep.kernel, [count, *sweep.arguments(sweep.loops)], blocks, threads)


def bind_reduce(gpu: Gpu, op: ops.Reduce, may_split: bool = True) -> list[Call]:
    sweep = _Sweep(gpu, op)
    kept = [loop for loop in sweep.loops if loop.strides[-1]]
    folded = [loop for loop in sweep.loops if not loop.strides[-1]]
    results, terms = prod(loop.size for loop in kept), prod(loop.size for loop in folded)
    adjacent = bool(folded) and sweep.loops[-1] is folded[-1]
    most_lanes = MAX_THREADS // (1 if adjacent else min(power_of_two_above(results), WARP))
    lanes = min(power_of_two_above(terms // TERMS_PER_THREAD), most_lanes)
    threads = min(max(lanes * power_of_two_above(results), WARP), MAX_THREADS)
    blocks = -(-results * lanes // threads)
    # Few results of many terms would leave most of the card idle, so the terms are cut into parts.
    parts = min(
        terms // (4 * lanes * TERMS_PER_THREAD), 4 * gpu.multiprocessors // blocks, MAX_PARTS
    )
    is_max, rest = op.fold == "max", sweep.arguments(kept, folded)
    if parts < 2 or not may_split:
        plan = results, terms, is_max, op.accumulate, lanes, adjacent
        return [Launch(gpu, sweep.kernel, [plan, 0, *rest], blocks, threads)]
    sizes, strides = (
        tuple(each) for each in ([x.size for x in kept], [x.strides[-1] for x in kept])
    )
    output = Tensor(op.output.memory, sizes, strides, op.output.offset)  # in the kernel's order
    partials = Tensor.empty((parts, *sizes), output.dtype)
    partials.memory.allocate(gpu)
    plan = results, terms, is_max, False, lanes, adjacent
    arguments = [plan, gpu.address_of(partials), *rest]
    combine = ops.Reduce(output, op.fold, trace(identity, 1), (partials,), op.accumulate)
    first = Launch(gpu, sweep.kernel, arguments, blocks, threads, parts, holding=partials)
    return [first, *bind_reduce(gpu, combine, may_split=False)]
