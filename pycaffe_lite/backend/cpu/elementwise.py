"""Element-wise maps and reductions. pyx/runtime/views.pyx lays out their loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu._views import Elementwise
from pycaffe_lite.backend.cpu.bytecode import compile_formula
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula, identity, trace
from pycaffe_lite.ir.tensor import Tensor

FOLDS = {None: 0, "sum": 1, "max": 2}
COPY = trace(identity, 1)


def compiled(
    formula: Formula,
    scalars: Sequence[float | None],
    fold: str | None = None,
    accumulates: bool = False,
) -> Elementwise:
    """`scalars` has the value of each input, or None for one that is a tensor."""
    is_tensor = tuple([scalar is None for scalar in scalars])
    bytecode = compile_formula(formula, is_tensor)
    constants = [scalar for scalar in scalars if scalar is not None] + bytecode.literals
    return Elementwise(
        bytecode, np.array(constants, float), sum(is_tensor), FOLDS[fold], accumulates
    )


def bind(op: ops.Map | ops.Reduce, machine: Machine) -> Call:
    tensors = [operand for operand in op.inputs if isinstance(operand, Tensor)]
    scalars = [None if isinstance(operand, Tensor) else operand for operand in op.inputs]
    if isinstance(op, ops.Map):
        kernel = compiled(op.formula, scalars)
        tensors += op.outputs
    else:
        kernel = compiled(op.formula, scalars, op.fold, op.accumulate)
        tensors.append(op.output)
    return kernel.bind(machine.isa, machine.caches.l1, tensors)


def copy(target: Tensor, source: Tensor | float, machine: Machine) -> Call:
    return bind(ops.Map((target,), COPY, (source,)), machine)
