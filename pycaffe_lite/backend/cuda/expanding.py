"""Turns operations into those that have a kernel here. Other element-wise work becomes maps."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from pycaffe_lite.backend.cuda import depthwise, normalization
from pycaffe_lite.backend.cuda.joining import are_apart
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.epilogue import NO_EPILOGUE
from pycaffe_lite.ir.formula import plus, trace
from pycaffe_lite.ir.fusion import as_maps
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.program import memories


def expanded(
    operations: Sequence[ops.Op], takes_epilogue: Callable[[ops.Convolve], bool]
) -> list[ops.Op]:
    """A convolution keeps its epilogue only if its kernel takes all of it."""
    pieces: list[ops.Op] = []
    written: dict[Memory, int] = {}  # the position of each one's latest writer
    for position, op in enumerate(_with_norms_as_epilogues(operations, takes_epilogue)):
        if isinstance(op, ops.Normalize):
            pieces += normalization.expanded(op, _is_as_forward_left_it(op, written))
        elif isinstance(op, ops.TopK):
            pieces += op.passes
        elif isinstance(op, ops.Resample):
            pieces += op.passes()
        elif isinstance(op, ops.MatMul) and op.bias:
            pieces.append(dataclasses.replace(op, bias=None))
            pieces.append(ops.Map((op.output,), trace(plus, 2), (op.output, op.bias)))
        elif isinstance(op, ops.Convolve):
            pieces += [op] if op.epilogue != NO_EPILOGUE and takes_epilogue(op) else apart(op)
        else:
            pieces.append(op)
        written |= dict.fromkeys(memories(op.writes()), position)
    return pieces


def _is_as_forward_left_it(op: ops.Normalize, written: dict[Memory, int]) -> bool:
    """Only its own forward pass writes `standardized` together with y."""
    forward = written.get(op.standardized.memory) if op.standardized else None
    if forward is None or written.get(op.y.memory) != forward:
        return False
    return all(written.get(memory, -1) < forward for memory in memories((op.scale, op.shift)))


def apart(op: ops.Convolve) -> list[ops.Op]:
    """The sums, and then the epilogue as a pass of its own."""
    sums = dataclasses.replace(op, epilogue=NO_EPILOGUE)
    first = depthwise.as_formula(sums) if depthwise.is_global(sums) else sums
    return [first, *as_maps(op.epilogue, op.result.grouped(1, 2))]


def _with_norms_as_epilogues(
    operations: Sequence[ops.Op], takes_epilogue: Callable[[ops.Convolve], bool]
) -> list[ops.Op]:
    """Between a convolution and its Normalize stands the map that reads the stored statistics."""
    kept: list[ops.Op] = []
    for op in operations:
        kept.append(op)
        match kept[-3:]:
            case [ops.Convolve() as convolve, ops.Map() as statistics, ops.Normalize() as norm]:
                folded = normalization.as_epilogue(convolve, norm)
                if folded and takes_epilogue(folded[1]) and are_apart(convolve, statistics):
                    kept[-3:] = statistics, *folded
    return kept
