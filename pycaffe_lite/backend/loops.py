"""Turns broadcast operands into the fewest nested loops. Shared by the backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pycaffe_lite.backend.tensor import Tensor


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each operand


def broadcast_loops(operands: Sequence[Tensor]) -> list[Loop]:
    """Outermost first. Axes of length 1 vanish, and neighbours that all walk alike merge."""
    loops: list[Loop] = []
    for axis in range(-max(len(operand.shape) for operand in operands), 0):
        sizes = [t.shape[axis] if -axis <= len(t.shape) else 1 for t in operands]
        size = max(sizes) if all(sizes) else 0
        assert all(each in (1, size) for each in sizes), [t.shape for t in operands]
        if size == 1:
            continue
        strides = tuple(
            [t.strides[axis] if n != 1 else 0 for t, n in zip(operands, sizes, strict=True)]
        )
        if loops and loops[-1].strides == tuple([stride * size for stride in strides]):
            size *= loops.pop().size
        loops.append(Loop(size, strides))
    return loops
