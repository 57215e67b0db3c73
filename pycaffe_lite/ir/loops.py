"""Turns broadcast operands into the fewest nested loops. Shared by the backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pycaffe_lite.ir.tensor import Shape, Tensor


class Geometry(NamedTuple):
    """A tensor without its memory, by which plans can be remembered."""

    shape: Shape
    strides: Shape


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each operand


def broadcast_loops(operands: Sequence[Tensor | Geometry]) -> list[Loop]:
    """Outermost first, in the memory order of the last operand that has every axis.

    Axes of length 1 vanish, and neighbours that all walk alike merge.
    """
    axes: list[Loop] = []
    for axis in range(-max(len(operand.shape) for operand in operands), 0):
        sizes = [t.shape[axis] if -axis <= len(t.shape) else 1 for t in operands]
        size = max(sizes) if all(sizes) else 0
        assert all(each in (1, size) for each in sizes), [t.shape for t in operands]
        if size != 1:
            strides = [
                t.strides[axis] if n != 1 else 0 for t, n in zip(operands, sizes, strict=True)
            ]
            axes.append(Loop(size, tuple(strides)))
    for guide in reversed(range(len(operands))):
        if all(axis.strides[guide] for axis in axes):
            axes.sort(key=lambda axis: -axis.strides[guide])
            break
    loops: list[Loop] = []
    for size, steps in axes:
        if loops and loops[-1].strides == tuple([stride * size for stride in steps]):
            size *= loops.pop().size
        loops.append(Loop(size, steps))
    return loops
