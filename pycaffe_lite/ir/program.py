"""A list of operations: written once by a layer, bound once to a device, and run many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Formula, Function, identity, trace
from pycaffe_lite.ir.memory import Device, Memory
from pycaffe_lite.ir.options import Options, process
from pycaffe_lite.ir.tensor import Tensor

Call = Callable[[], object]


class Binder(Protocol):
    """What a program needs of a backend."""

    device: Device | None

    def rewritten(self, operations: list[ops.Op], options: Options) -> list[ops.Op]: ...

    def bind(self, operations: list[ops.Op], options: Options, is_whole_pass: bool) -> Call: ...


class Bound(NamedTuple):
    backend: Binder
    options: Options
    run: Call
    read: list[Memory]
    written: list[Memory]


def memories(operands: Iterable[ops.Operand]) -> list[Memory]:
    return [operand.memory for operand in operands if isinstance(operand, Tensor)]


class Program:
    """Memory that a program writes before it reads must be written whole: it is not uploaded."""

    def __init__(self, is_whole_pass: bool = False) -> None:
        self.is_whole_pass = is_whole_pass
        self.ops: list[ops.Op] = []
        self._bound: Bound | None = None

    def add(self, op: ops.Op) -> None:
        results = [result for result in op.writes() if isinstance(result, Tensor)]
        if not results or results[0].size:
            self.ops.append(op)

    def map(
        self, output: Tensor | tuple[Tensor, ...], function: Function, *inputs: Tensor | float
    ) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        self.apply(outputs, trace(function, len(inputs)), *inputs)

    def apply(self, outputs: tuple[Tensor, ...], formula: Formula, *inputs: Tensor | float) -> None:
        if formula.unused_inputs:
            inputs = tuple([0.0 if i in formula.unused_inputs else x for i, x in enumerate(inputs)])
        self.add(ops.Map(outputs, formula, inputs))

    def copy(self, output: Tensor, source: Tensor | float) -> None:
        if source != output:
            self.map(output, identity, source)

    def sum(
        self, output: Tensor, function: Function, *inputs: Tensor | float, accumulate: bool = False
    ) -> None:
        self.sum_formula(output, trace(function, len(inputs)), *inputs, accumulate=accumulate)

    def sum_formula(
        self, output: Tensor, formula: Formula, *inputs: Tensor | float, accumulate: bool = False
    ) -> None:
        if not _any_empty(inputs):
            self.add(ops.Reduce(output, "sum", formula, inputs, accumulate))
        elif not accumulate:
            self.copy(output, 0.0)

    def max(self, output: Tensor, function: Function, *inputs: Tensor | float) -> None:
        if _any_empty(inputs):
            self.copy(output, -float("inf"))
        else:
            self.add(ops.Reduce(output, "max", trace(function, len(inputs)), inputs))

    def matmul(
        self,
        output: Tensor,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None = None,
        accumulate: bool = False,
    ) -> None:
        if a.size:
            self.add(ops.MatMul(output, a, b, bias, accumulate))
        elif not accumulate:
            self.copy(output, bias or 0.0)

    def needs(self) -> list[Memory]:
        """The memory whose contents from before the run are read."""
        return _needs(self.ops)

    def run(self, backend: Binder) -> None:
        if not self.ops:
            return
        bound = self._bound
        options = process.options
        if bound is None or bound.backend is not backend or bound.options != options:
            bound = self._bound = self._bind(backend, options)
        place = backend.device
        for memory in bound.read:
            if place not in memory.current:
                memory.read(place)
        only_here = (place,)
        for memory in bound.written:
            if memory.current != only_here:
                memory.overwrite(place)
        bound.run()

    def _bind(self, backend: Binder, options: Options) -> Bound:
        operations = backend.rewritten(self.ops, options)
        read = _needs(operations)
        written = list(dict.fromkeys(m for op in operations for m in memories(op.writes())))
        for memory in read + written:
            memory.allocate(backend.device)
        run = backend.bind(operations, options, self.is_whole_pass)
        return Bound(backend, options, run, read, written)


def _needs(operations: Iterable[ops.Op]) -> list[Memory]:
    needed: dict[Memory, bool] = {}
    for op in operations:
        for memory in memories(op.reads()):
            needed.setdefault(memory, True)
        for memory in memories(op.writes()):
            needed.setdefault(memory, False)
    return [memory for memory, is_needed in needed.items() if is_needed]


def _any_empty(operands: Iterable[Tensor | float]) -> bool:
    return any(isinstance(operand, Tensor) and not operand.size for operand in operands)
