"""A step of a flow as operations, which every backend runs."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.ir import forms, fusion
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.steps import Describer, Step
from pycaffe_lite.ir.tensor import Shape, Tensor, require_within_limits


class LoweredStep:
    """For inputs of given shapes, which are checked."""

    def __init__(self, step: Step, given: Sequence[Shape]) -> None:
        self._form = step.form
        self._layer: Describer | None = None
        if step.describer:
            self._layer, results = step.describer.resolved_for(given)
        else:
            assert step.form
            results = step.form.result_shapes(given) or ()
        self.result_shapes = results[: len(step.outputs)]
        for shape in self.result_shapes:
            require_within_limits(shape)

    def describe(self, program: Program, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Raises NotAView if it needs dense tensors, and these are not."""
        form = self._form
        if isinstance(form, forms.View):
            program.copy(outputs[0], inputs[0].reshape(*outputs[0].shape))
        elif self._layer:
            self._layer.describe_forward(program, inputs, outputs)
        elif isinstance(form, forms.Linear):
            describe_linear(program, form, inputs, outputs[0])
        elif isinstance(form, forms.Slice):
            start = 0
            for part in outputs:
                stop = start + part.shape[form.axis]
                program.copy(part, inputs[0][(*[slice(None)] * form.axis, slice(start, stop))])
                start = stop
        else:
            assert isinstance(form, forms.Elementwise)
            ones = [1] * (len(outputs[0].shape) - 2)
            operands = [
                x.reshape(*x.shape[:2], *ones) if position in form.per_channel else x
                for position, x in enumerate(inputs)
            ]
            program.apply(tuple(outputs), form.formula, *operands, *form.constants)


def describe_linear(program: Program, form: forms.Linear, inputs: list[Tensor], y: Tensor) -> None:
    x = inputs[0]
    epilogue = form.epilogue._replace(residual=inputs[1] if form.has_residual else None)
    if isinstance(form, forms.Convolution):
        program.add(form.op(form.forwards, x, form.weights, y, epilogue))
        return
    own, rest = epilogue.split()
    program.matmul(
        y, x.grouped(1), form.weights if form.is_transposed else form.weights.T, own.bias
    )
    for op in fusion.as_maps(rest, y):
        program.add(op)
