"""Turns a segment of a flow into operations, for inputs of given shapes.

This is the default: dense planar tensors, and the operations that every backend runs. A backend
with faster ways subclasses it, and the tests hold that subclass to this one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycaffe_lite.errors import CaffeError, located
from pycaffe_lite.ir import elementwise, forms
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.steps import Describer, Segment, Step, Value
from pycaffe_lite.ir.tensor import Shape, Tensor, require_within_limits


class Resizer(NamedTuple):
    """Tells a bound call the shapes of the value that it reads and of the one that it writes."""

    resize: Callable[[Shape, Shape], None]
    source: Value
    result: Value


def shapes_by_forms(segment: Segment, given: Sequence[Shape]) -> dict[Value, Shape]:
    """For a segment in which every step's form can tell its result."""
    shapes = dict(zip(segment.inputs, given, strict=True))
    for step in segment.steps:
        assert step.form
        try:
            results = step.form.result_shapes([shapes[value] for value in step.inputs])
        except CaffeError as error:
            located(layer=step.name).mark(error)
            raise
        assert results
        shapes.update(zip(step.outputs, results, strict=True))
    return shapes


class Lowering:
    """After `run`, `program` computes the dense tensors `outputs` from the dense `inputs`."""

    def __init__(self, segment: Segment, shapes: Sequence[Shape], dtype: DType) -> None:
        self.segment = segment
        self.dtype = dtype
        self.program = Program()
        self.names: list[str] = []
        """The layer behind each operation."""
        self.inputs = [Tensor.empty(shape, dtype) for shape in shapes]
        self.outputs: list[Tensor] = []
        self.shapes = dict(zip(segment.inputs, shapes, strict=True))
        self.planar = dict(zip(segment.inputs, self.inputs, strict=True))
        self._resolved: dict[Step, Describer] = {}

    def run(self) -> None:
        steps = self.segment.steps
        step = steps[0]
        try:
            for step in steps:
                self._resolve(step)
            self.look_ahead()
            for step in steps:
                self.lower(step)
                self._name_new_operations(step)
        except CaffeError as error:
            located(layer=step.name).mark(error)
            raise
        self.outputs = list(map(self.as_planar, self.segment.outputs))
        self._name_new_operations(step)

    def _name_new_operations(self, step: Step) -> None:
        self.names += [step.name] * (len(self.program.ops) - len(self.names))

    def _resolve(self, step: Step) -> None:
        given = [self.shapes[value] for value in step.inputs]
        results: Sequence[Shape] | None = step.form.result_shapes(given) if step.form else None
        if results is None:
            assert step.describer
            self._resolved[step], results = step.describer.resolved_for(given)
        for value, result in zip(step.outputs, results, strict=False):
            require_within_limits(result)
            self.shapes[value] = result

    def look_ahead(self) -> None:
        """Called once every shape is known, before any step is lowered."""

    def resizers(self, calls: Sequence[Callable[[], object]]) -> list[Resizer]:
        """Only of a lowering from Backend.elastic_lowering."""
        raise NotImplementedError

    def describer(self, step: Step) -> Describer:
        """The step's layer, resolved for these shapes."""
        if step in self._resolved:
            return self._resolved[step]
        assert step.describer
        return step.describer.resolved_for([self.shapes[value] for value in step.inputs])[0]

    def as_planar(self, value: Value) -> Tensor:
        return self.planar[value]

    def new_planar(self, value: Value) -> Tensor:
        tensor = self.planar[value] = Tensor.empty(self.shapes[value], self.dtype)
        return tensor

    def lower(self, step: Step) -> None:
        form = step.form
        if isinstance(form, forms.View):
            (result,) = step.outputs
            self.planar[result] = self.as_planar(step.inputs[0]).reshape(*self.shapes[result])
            return
        inputs = list(map(self.as_planar, step.inputs))
        outputs = list(map(self.new_planar, step.outputs))
        if step.describer:
            self.describer(step).describe_forward(self.program, inputs, outputs)
        elif isinstance(form, forms.Linear):
            self.describe_linear(step, form, inputs, outputs[0])
        elif isinstance(form, forms.Part):
            self.program.copy(outputs[0], form.of(inputs[0]))
        else:
            assert isinstance(form, forms.Elementwise)
            self.program.apply(tuple(outputs), form.formula, *inputs, *form.constants)

    def describe_linear(
        self, step: Step, form: forms.Linear, inputs: list[Tensor], y: Tensor
    ) -> None:
        """If a pass over the result is needed anyway, that pass adds the bias too."""
        x, *residuals = inputs
        needs_a_pass = bool(residuals or form.activation)
        self.describe_sums(form, x, y, None if needs_a_pass else form.bias)
        self.describe_finish(step, form, y, residuals, adds_bias=needs_a_pass)

    def describe_sums(self, form: forms.Linear, x: Tensor, y: Tensor, bias: Tensor | None) -> None:
        if isinstance(form, forms.Convolution):
            self.program.add(form.op(form.forwards, x, form.weights, y, bias))
        else:
            weights = form.weights if form.is_transposed else form.weights.T
            self.program.matmul(y, x.grouped(1), weights, bias)

    def describe_finish(
        self, step: Step, form: forms.Linear, y: Tensor, residuals: list[Tensor], adds_bias: bool
    ) -> None:
        """What follows the sums, as one pass over `y`."""
        key = "finish", adds_bias
        if key not in step.derived:
            bias = forms.ChannelAffine(shift=form.bias) if adds_bias and form.bias else None
            finish = elementwise.IDENTITY
            for stage in bias, forms.Sum() if residuals else None, form.activation:
                if formula := elementwise.as_formula(stage, len(y.shape)):
                    finish = elementwise.nested(finish, formula)
            step.derived[key] = finish
        finish = step.derived[key]
        if finish is not elementwise.IDENTITY:
            self.program.apply((y,), finish.formula, y, *residuals, *finish.constants)
