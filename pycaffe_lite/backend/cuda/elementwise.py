"""Launches element-wise maps and reductions."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.expression import c_function
from pycaffe_lite.backend.cuda.kernels import (
    DIVISOR,
    MAX_THREADS,
    TEAMS,
    Kernel,
    Launch,
    power_of_two_above,
)
from pycaffe_lite.backend.cuda.own_ops import Many
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula
from pycaffe_lite.ir.loops import Geometry, Loop, broadcast_loops
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.tensor import Tensor

VECTOR_BYTES = 16
MIN_IN_VECTORS = 2048  # elements; for fewer, one kernel serves every layout
ELEMENTS_PER_PIECE = 2**13
USUAL_RANK = 4
# name: (the headers that it needs, its signature)
TEMPLATES = {
    "map": (["lanes.cuh"], "q {operands} {loops}"),
    "map_flat": (["lanes.cuh"], "q {operands}"),
    "map_many": (["lanes.cuh"], "q P"),
    "gradient_sums": (["teams.cuh", "channels.cuh"], f"{TEAMS} {DIVISOR} {{operands}} P P P P"),
    "reduce": (["teams.cuh"], f"{TEAMS} q {{operands}} {{loops}} {{loops}}"),
}


class Kind(NamedTuple):
    """All that a formula's kernel is compiled for."""

    formula: Formula
    is_tensor: tuple[bool, ...]
    dtype: DType
    rank: int = 1
    width: int = 1
    varying: int = 0
    """A bit for each tensor that changes within a vector."""
    is_max: bool = False


@functools.cache
def formula_kernel(name: str, kind: Kind) -> Kernel:
    inputs, scalars = kind.is_tensor.count(True), kind.is_tensor.count(False)
    outputs = len(kind.formula.results)
    constants = kernels.enum(
        INPUTS=inputs,
        OUTPUTS=outputs,
        SCALARS=scalars,
        RANK=kind.rank,
        WIDTH=kind.width,
        VARYING=kind.varying,
        IS_MAX=kind.is_max,
    )
    generated = f"{constants}\n{c_function(kind.formula, kind.is_tensor)}"
    headers, signature = TEMPLATES[name]
    operands = f"{inputs + outputs}P {scalars + 1}d"
    loops = f"{1 + kind.rank * (3 + inputs + outputs)}q"
    source = kernels.assemble(kind.dtype, ["formula.cuh", *headers, f"{name}.cu"], generated)
    return Kernel(name, source, signature.format(operands=operands, loops=loops))


_loops_of = functools.lru_cache(maxsize=4096)(broadcast_loops)


class LoopNest:
    """What the launches of a Map and of a Reduce have in common."""

    def __init__(self, op: ops.Map | ops.Reduce) -> None:
        outputs = op.outputs if isinstance(op, ops.Map) else (op.output,)
        self.tensors = [*(x for x in op.inputs if isinstance(x, Tensor)), *outputs]
        self.scalars = [*(x for x in op.inputs if not isinstance(x, Tensor)), 0.0]
        self.loops = _loops_of(tuple([Geometry(x.shape, x.strides) for x in self.tensors]))
        self.count = prod(loop.size for loop in self.loops)
        rank = USUAL_RANK * power_of_two_above(-(-len(self.loops) // USUAL_RANK))
        is_tensor = tuple([isinstance(x, Tensor) for x in op.inputs])
        self.kind = Kind(op.formula, is_tensor, outputs[0].dtype, rank)
        self.width = VECTOR_BYTES // outputs[0].dtype.itemsize
        self.steps = self.loops[-1].strides if self.loops else (1,) * len(self.tensors)

    def in_vectors(self) -> Kind | None:
        """None unless each tensor is dense or constant along the innermost loop."""
        if not {0, 1}.issuperset(self.steps) or len(self.steps) > 30:
            return None
        varying = sum(step << index for index, step in enumerate(self.steps))
        return self.kind._replace(rank=max(len(self.loops), 1), width=self.width, varying=varying)

    def is_aligned(self, pointers: Sequence[int]) -> bool:
        outer = self.loops[:-1]
        return not (outer and self.loops[-1].size % self.width) and all(
            pointer % VECTOR_BYTES == 0 and all(x.strides[i] % self.width == 0 for x in outer)
            for i, pointer in enumerate(pointers)
            if self.steps[i]
        )

    def packed(self, loops: list[Loop], rank: int) -> list[int]:
        """The fields of Loops in formula.cuh."""
        padded = loops[::-1] + [Loop(1, (0,) * len(self.tensors))] * (rank - len(loops))
        sizes = [field for loop in padded for field in kernels.divisor(loop.size)]
        return [len(loops), *sizes, *(stride for loop in padded for stride in loop.strides)]


def flat_kind(op: ops.Map) -> Kind | None:
    """If each tensor is dense or a single value."""
    nest = LoopNest(op)
    return nest.in_vectors() if len(nest.loops) <= 1 else None


def bind_map(gpu: Gpu, op: ops.Map) -> Call:
    nest = LoopNest(op)
    pointers, loops = list(map(gpu.address_of, nest.tensors)), nest.loops
    kind = nest.in_vectors() if nest.count >= MIN_IN_VECTORS else None
    if not (kind and nest.is_aligned(pointers)):
        kind = nest.kind
    elif kind.rank == 1:
        blocks = -(-nest.count // (kind.width * MAX_THREADS))
        arguments: list[kernels.Argument] = [nest.count, pointers, nest.scalars]
        return Launch(gpu, formula_kernel("map_flat", kind), arguments, blocks, MAX_THREADS)
    else:
        steps = tuple(step * kind.width for step in nest.steps)
        loops = [*loops[:-1], Loop(loops[-1].size // kind.width, steps)]
    kernel, count = formula_kernel("map", kind), nest.count // kind.width
    return kernels.over(gpu, kernel, count, pointers, nest.scalars, nest.packed(loops, kind.rank))


def bind_many(gpu: Gpu, op: Many) -> Call:
    kind = flat_kind(op.maps[0])
    assert kind
    pieces = []
    for nest in map(LoopNest, op.maps):
        pointers = list(map(gpu.address_of, nest.tensors))
        form = struct.Struct(f"{len(pointers)}P{len(nest.scalars)}d2q")  # Piece in map_many.cu
        is_aligned = nest.is_aligned(pointers)
        for first in range(0, nest.count, ELEMENTS_PER_PIECE):
            count = min(nest.count - first, ELEMENTS_PER_PIECE)
            skipped = first * kind.dtype.itemsize
            starts = (at + step * skipped for at, step in zip(pointers, nest.steps, strict=True))
            in_vectors = (count - count % kind.width) * is_aligned
            pieces.append(form.pack(*starts, *nest.scalars, in_vectors, count))
    content = np.frombuffer(b"".join(pieces), np.uint8)
    table = gpu.allocate(content.size)
    table.upload(content)
    kernel, count = formula_kernel("map_many", kind), len(pieces)
    return Launch(gpu, kernel, [count, table.address], count, MAX_THREADS, holding=table)


def bind_reduce(gpu: Gpu, op: ops.Reduce) -> Call:
    nest = LoopNest(op)
    kept = [loop for loop in nest.loops if loop.strides[-1]]
    folded = [loop for loop in nest.loops if not loop.strides[-1]]
    kind = nest.kind._replace(is_max=op.fold == "max")
    pointers = list(map(gpu.address_of, nest.tensors))
    loops = [nest.packed(each, kind.rank) for each in (kept, folded)]
    return teams.launch(
        gpu,
        formula_kernel("reduce", kind),
        [op.accumulate, pointers, nest.scalars, *loops],
        results=prod(loop.size for loop in kept),
        terms=prod(loop.size for loop in folded),
        value_bytes=kind.dtype.itemsize,
        terms_are_adjacent=bool(folded) and nest.loops[-1] is folded[-1],
    )
