"""What the compiled planner asks of Python, for a step that it cannot plan by itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import inf

from pycaffe_lite.backend.cpu._plan import Call
from pycaffe_lite.backend.cpu.machine import Machine
from pycaffe_lite.backend.cpu.operations import calls_for
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.lowering import LoweredStep
from pycaffe_lite.ir.program import Program, memories
from pycaffe_lite.ir.steps import Step
from pycaffe_lite.ir.tensor import NotAView, Shape, Tensor

MIN_ADJACENT_TERMS = 128


class Described:
    def __init__(self, step: Step) -> None:
        self.name = step.name
        self._step = step
        self._given: list[Shape] | None = None

    def _lowered_for(self, given: list[Shape]) -> LoweredStep:
        if given != self._given:
            self._lowered = LoweredStep(self._step, given)
            self._given = given
        return self._lowered

    def result_shapes(self, given: list[Shape]) -> Sequence[Shape]:
        return self._lowered_for(given).result_shapes

    def calls(
        self, machine: Machine, inputs: list[Tensor], outputs: list[Tensor], how: str
    ) -> list[Call] | None:
        """The tensors are "dense"; or "strided", and then None means that they must be dense.

        To "scatter" is to deconvolve from NHWC straight into NCHW.
        """
        if how == "strided" and isinstance(self._step.form, forms.Linear):
            return None
        program = Program()
        try:
            self._lowered_for([each.shape for each in inputs]).describe(program, inputs, outputs)
        except NotAView:
            return None
        if how == "strided" and not all(map(_suits_any_strides, program.ops)):
            return None
        given = set(memories(inputs))
        for memory in program.needs():
            if memory not in given:
                memory.read(None)
        if how == "scatter":
            return _scattered(program.ops[0], machine)
        return [call for op in program.ops for call in calls_for(op, machine)]

    def nchw_costs(self, machine: Machine, shape: Shape) -> tuple[float, float]:
        """Of a convolution, in nanoseconds: by the best NCHW algorithm, and by scattering."""
        from pycaffe_lite.backend.cpu.conv import algorithms
        from pycaffe_lite.backend.cpu.conv.problem import Problem

        form = self._step.form
        assert isinstance(form, forms.Convolution)
        rows, columns = form.weights.shape[:2]
        windows = form.windows(shape[2:])
        sizes = shape[0], form.groups, columns, rows // form.groups
        problem = Problem(windows, *sizes, form.forwards)
        best = algorithms.choose(problem, machine, form.is_exact).nanoseconds
        if form.is_transposed and best < inf:
            return best, algorithms.cost_of("im2col_gemm", problem, machine)
        return best, inf


def _suits_any_strides(op: ops.Op) -> bool:
    """A short sum across adjacent channels is slower than a reorder and a sum of planes."""
    if not isinstance(op, ops.Reduce):
        return isinstance(op, (ops.Map, ops.Resample))
    terms = max(each.size for each in op.inputs if isinstance(each, Tensor))
    return terms >= MIN_ADJACENT_TERMS * op.output.size


def _scattered(op: ops.Op, machine: Machine) -> list[Call]:
    from pycaffe_lite.backend.cpu.conv import algorithms, im2col_gemm

    assert isinstance(op, ops.Convolve)
    images, channels, *size = zip(op.source.shape, op.source.strides, strict=True)
    strides = [stride for length, stride in (images, *size) if length > 1]
    bind = functools.partial(im2col_gemm.bind, output_stride=min(strides, default=channels[0]))
    return algorithms.bind_as("im2col_gemm", op, machine, bind)
