"""Fuses element-wise steps into the step that makes their input.

A linear step takes one residual sum and then one activation. What is left becomes formulas, and a
formula takes the formulas that follow it.
"""

from __future__ import annotations

import dataclasses
from collections import Counter

from pycaffe_lite.ir import elementwise, forms
from pycaffe_lite.ir.fusion import with_activation
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Tensor

# Well within what one kernel takes on any backend.
MAX_TERMS = 40
MAX_TENSORS = 8


def fuse(flow: Flow) -> None:
    fusion = _Fusion(flow.uses())
    for step in flow.steps:
        fusion.add(step)
    flow.steps = list(fusion.steps)


class _Fusion:
    def __init__(self, uses: Counter[Value]) -> None:
        self.steps: dict[Step, None] = {}
        self._uses = uses
        self._open: dict[Value, Step] = {}  # the makers of values that are read only once

    def add(self, step: Step) -> None:
        step = self._into_linear(step) or self._as_formula(step) or step
        self.steps[step] = None
        is_fusible = step.describer is None and len(step.outputs) == 1
        if is_fusible and self._uses[step.outputs[0]] == 1:
            self._open[step.outputs[0]] = step

    def _replace(self, maker: Step, inputs: list[Value], step: Step, form: forms.Form) -> Step:
        """The maker moves to where `step` is, so that all its new inputs are ready."""
        del self.steps[maker]
        return Step(maker.name, inputs, step.outputs, form)

    def _into_linear(self, step: Step) -> Step | None:
        for position, value in reversed(list(enumerate(step.inputs))):
            maker = self._open.get(value)
            if maker is None or not isinstance(maker.form, forms.Linear):
                continue
            if epilogue := with_activation(maker.form.epilogue, step.form):
                form = dataclasses.replace(maker.form, epilogue=epilogue)
                return self._replace(maker, maker.inputs, step, form)
            is_closed = maker.form.has_residual or maker.form.epilogue.has_activation
            if isinstance(step.form, forms.Sum) and not is_closed:
                residual = step.inputs[1 - position]
                form = dataclasses.replace(maker.form, has_residual=True)
                return self._replace(maker, [*maker.inputs, residual], step, form)
        return None

    def _as_formula(self, step: Step) -> Step | None:
        form = elementwise.as_formula(step.form, len(step.outputs[0].shape) if step.outputs else 0)
        if form is None:
            return None
        step = Step(step.name, step.inputs, step.outputs, form)
        if form.broadcasts and len(step.inputs) > 1:
            return step  # an input that is spread would be computed many times
        for position, value in reversed(list(enumerate(step.inputs))):
            maker = self._open.get(value)
            if maker is None or not isinstance(maker.form, forms.Elementwise):
                continue
            if position in form.per_channel:
                continue
            inputs = [*step.inputs[:position], *maker.inputs, *step.inputs[position + 1 :]]
            if _may_nest(maker.form, form, len(inputs)):
                form = elementwise.nested(maker.form, form, position)
                step = self._replace(maker, inputs, step, form)
        return step


def _tensor_count(form: forms.Elementwise) -> int:
    return sum(isinstance(constant, Tensor) for constant in form.constants)


def _may_nest(inner: forms.Elementwise, outer: forms.Elementwise, inputs: int) -> bool:
    if inner.broadcasts != outer.broadcasts:
        strict = outer if inner.broadcasts else inner
        if elementwise.input_count(strict) > 1 or _tensor_count(strict):
            return False  # the whole would broadcast, and no longer refuse what this part must
    terms = len(inner.formula.terms) + len(outer.formula.terms)
    tensors = inputs + _tensor_count(inner) + _tensor_count(outer)
    return terms <= MAX_TERMS and tensors <= MAX_TENSORS
