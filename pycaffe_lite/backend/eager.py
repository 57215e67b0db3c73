"""Single operations, run at once on whichever device holds the data."""

from __future__ import annotations

from pycaffe_lite.backend.base import Backend
from pycaffe_lite.backend.mode import active, backend_on
from pycaffe_lite.ir.formula import Function, product
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor


def _backend_holding(*tensors: Tensor) -> Backend:
    for tensor in tensors:
        if tensor.memory.current:
            return backend_on(next(filter(None, tensor.memory.current), None))
    return active.backend


def value_of(tensor: Tensor) -> float:
    tensor.memory.read(None)
    return float(tensor.host_view().item())


def total(function: Function, tensor: Tensor) -> float:
    """The sum of function(x), which must be 0 at 0."""
    if tensor.memory.is_blank:
        return 0.0
    program, result = Program(), Tensor.empty((), tensor.dtype)
    program.sum(result, function, tensor)
    program.run(_backend_holding(tensor))
    return value_of(result)


def assign(output: Tensor, function: Function, *inputs: Tensor | float) -> None:
    program = Program()
    program.map(output, function, *inputs)
    program.run(_backend_holding(*(x for x in inputs if isinstance(x, Tensor)), output))


def scale(tensor: Tensor, factor: float) -> None:
    if not tensor.memory.is_blank:
        assign(tensor, product, tensor, factor)
