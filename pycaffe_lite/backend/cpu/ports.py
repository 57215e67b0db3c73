"""Lets the first and last kernels of a frozen net work on the caller's own arrays."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cpu import _threads
from pycaffe_lite.backend.ports import Port
from pycaffe_lite.ir.memory import OVERREAD, Array, host_empty
from pycaffe_lite.ir.tensor import Tensor

FEWEST_BYTES = 32768  # a smaller array is copied sooner than the calls are pointed at it


def port_for(tensor: Tensor, calls: Sequence[Call]) -> Port:
    """`calls` are all that touch the tensor's memory."""
    is_large = tensor.size * tensor.dtype.itemsize >= FEWEST_BYTES
    is_whole = tensor.size == tensor.memory.capacity
    if is_large and is_whole and calls and all(map(_threads.can_be_pointed, calls)):
        return _PointingPort(tensor, calls)
    return Port(tensor)


class _PointingPort(Port):
    def __init__(self, tensor: Tensor, calls: Sequence[Call]) -> None:
        super().__init__(tensor)
        self._pointers = _threads.Pointers(calls, self._view)

    def put(self, values: Array) -> None:
        is_usable = (
            values.dtype == self.dtype and values.flags.c_contiguous and values.flags.aligned
        )
        if not (is_usable and _threads.may_read_past(values, OVERREAD)):
            self._view[...] = values
            values = self._view
        self._pointers.point_at(values)

    def open(self, target: Array | None) -> Array:
        if target is None:
            target = host_empty(prod(self.shape), self.dtype).reshape(self.shape)
        self._pointers.point_at(target)
        return target

    def fill(self, target: Array) -> None:
        pass
