"""Strided views of a Memory. Making one touches no data."""

from __future__ import annotations

import functools
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.errors import InvalidInputError
from pycaffe_lite.ir.memory import Array, DType, Memory

Shape = tuple[int, ...]
MAX_AXES = 32
MAX_COUNT = 2**31 - 1


def require_within_limits(shape: Shape) -> None:
    if len(shape) > MAX_AXES:
        raise InvalidInputError(f"a blob has {MAX_AXES} axes at most, not {len(shape)}")
    if (prod(shape) or prod(filter(None, shape))) > MAX_COUNT:
        raise InvalidInputError(f"the shape {shape} is over the limit of {MAX_COUNT:,} elements")


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


class NotAView(Exception):
    pass


class Tensor:
    """Strides and offset count elements."""

    __slots__ = ("memory", "offset", "shape", "strides")

    def __init__(
        self, memory: Memory, shape: Shape, strides: Shape | None = None, offset: int = 0
    ) -> None:
        self.memory, self.shape, self.offset = memory, shape, offset
        self.strides = dense_strides(shape) if strides is None else strides

    def __eq__(self, other: object) -> bool:
        """Whether both view the same elements in the same way."""
        return isinstance(other, Tensor) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[Memory, Shape, Shape, int]:
        return self.memory, self.shape, self.strides, self.offset

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> Tensor:
        return cls(Memory(prod(shape), dtype), shape)

    @classmethod
    def holding(cls, values: ArrayLike, dtype: DType) -> Tensor:
        array = np.asarray(values)
        tensor = cls.empty(array.shape, dtype)
        tensor.memory.overwrite(None)
        tensor.host_view()[...] = array
        return tensor

    @classmethod
    def counting(cls, count: int, dtype: DType) -> Tensor:
        """0, 1, 2, ..., made on first use."""

        def enumerate_into(values: Array) -> None:
            values[:] = np.arange(len(values))

        tensor = cls.empty((count,), dtype)
        tensor.memory.initial = enumerate_into
        return tensor

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dense(self) -> bool:
        if self.strides == dense_strides(self.shape):
            return True
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self.size == 0 or all(size == 1 or have == want for size, have, want in pairs)

    @property
    def T(self) -> Tensor:
        return Tensor(self.memory, self.shape[::-1], self.strides[::-1], self.offset)

    def transpose(self, *order: int) -> Tensor:
        shape, strides = (tuple(sizes[i] for i in order) for sizes in (self.shape, self.strides))
        return Tensor(self.memory, shape, strides, self.offset)

    def reshape(self, *shape: int) -> Tensor:
        """Raises NotAView if the strides do not allow it."""
        assert prod(shape) == self.size, (self.shape, shape)
        if shape == self.shape:
            return self
        if self.is_dense:
            return Tensor(self.memory, shape, None, self.offset)
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, left, step = [], 1, 1  # `left` elements, `step` apart, are not yet in a new axis
        for size in reversed(shape):
            while left % size:
                length, stride = old.pop()
                if left > 1 and stride != left * step:
                    raise NotAView(f"{self.shape} with strides {self.strides} as {shape}")
                left, step = left * length, stride if left == 1 else step
            strides.append(step)
            left, step = left // size, step * size
        return Tensor(self.memory, shape, tuple(reversed(strides)), self.offset)

    def grouped(self, *cuts: int) -> Tensor:
        """Merge the axes between cuts: grouped(1, 2) of (N, C, H, W) is (N, C, H * W)."""
        edges = zip((0, *cuts), (*cuts, len(self.shape)), strict=True)
        return self.reshape(*(prod(self.shape[start:stop]) for start, stop in edges))

    def __getitem__(self, index: int | slice | tuple[int | slice | None, ...] | None) -> Tensor:
        """Basic indexing, as in NumPy."""
        shape, strides, offset, axis = [], [], self.offset, 0
        for item in index if isinstance(index, tuple) else (index,):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            chosen = range(self.shape[axis])[item]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(self.strides[axis] * chosen.step)
                chosen = chosen.start
            offset += chosen * self.strides[axis]
            axis += 1
        return Tensor(
            self.memory, (*shape, *self.shape[axis:]), (*strides, *self.strides[axis:]), offset
        )

    def as_matrix(self) -> tuple[bool, int]:
        """For BLAS: whether the matrix is stored transposed, and the pitch of its stored rows."""
        (rows, columns), (row_stride, column_stride) = self.shape, self.strides
        if column_stride == 1 or columns == 1:
            return False, max(row_stride, columns)
        assert row_stride == 1 or rows == 1
        return True, max(column_stride, rows)

    def to_numpy(self) -> Array:
        """A view of the values on the host, to read."""
        self.memory.read(None)
        return self.host_view()

    def host_view(self) -> Array:
        """A NumPy view of the host copy, which the caller has brought up to date."""
        item = self.dtype.itemsize
        strides = [stride * item for stride in self.strides]
        offset = self.offset * item if self.size else 0
        return np.ndarray(self.shape, self.dtype, self.memory.host.data, offset, strides)
