"""Memory that a layer keeps for itself."""

from __future__ import annotations

from math import prod

from pycaffe_lite.ir.memory import DType, Memory
from pycaffe_lite.ir.tensor import Shape, Tensor, require_within_limits


class Scratch:
    """The same name gives the same memory, so that backward finds what forward has left."""

    def __init__(self) -> None:
        self._memories: dict[str, Memory] = {}

    def tensor(self, name: str, shape: Shape, dtype: DType) -> Tensor:
        require_within_limits(shape)
        count = prod(shape)
        memory = self._memories.get(name)
        if memory is None or not memory.suits(count) or memory.dtype != dtype:
            memory = self._memories[name] = Memory(count, dtype)
        return Tensor(memory, shape)
