"""Folds per-channel scales and shifts into each other, and into the epilogue before them."""

from __future__ import annotations

import dataclasses

import numpy as np

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.epilogue import Epilogue
from pycaffe_lite.ir.forms import values_of
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.records import Record


class _Line(Record):
    """x * scale + shift in doubles, with one value of each, or one for each channel."""

    scale: Array
    shift: Array

    def then(self, other: _Line) -> _Line:
        return _Line(self.scale * other.scale, self.shift * other.scale + other.shift)


def _line_of(form: forms.Form | None) -> _Line | None:
    if isinstance(form, forms.ChannelAffine):
        return _Line(values_of(form.scale), values_of(form.shift))
    if isinstance(form, forms.BatchNorm) and form.stored:
        mean, gain = form.stored_mean_and_gain()
        return _Line(gain, -mean * gain).then(_Line(values_of(form.scale), values_of(form.shift)))
    return None


def _takes_a_line(step: Step) -> bool:
    return isinstance(step.form, forms.Linear) and step.form.axis == 1 and len(step.inputs) == 1


def fold(flow: Flow, dtype: DType) -> None:
    """Afterwards each linear step that could take a line has only its form."""
    uses = flow.uses()
    steps: list[Step] = []
    lines: dict[Step, _Line] = {}  # what follows a step's own work
    makers: dict[Value, Step] = {}
    with np.errstate(all="ignore"):
        for step in flow.steps:
            line = _line_of(step.form)
            maker = makers.get(step.inputs[0]) if line else None
            if line and maker and uses[step.inputs[0]] == 1:
                lines[maker] = lines[maker].then(line)
                maker.outputs = step.outputs
            elif line or _takes_a_line(step):
                maker = Step(step.name, step.inputs, step.outputs, None if line else step.form)
                lines[maker] = line or _Line(np.ones(1), np.zeros(1))
                steps.append(maker)
            else:
                steps.append(step)
                continue
            makers[maker.outputs[0]] = maker
        for step, line in lines.items():
            if isinstance(step.form, forms.Linear):
                step.form = _linear_with(step.form, line)
            else:
                step.form = forms.ChannelAffine(
                    _constant(line.scale, dtype), _constant(line.shift, dtype)
                )
    flow.steps = steps


def _constant(values: Array, dtype: DType) -> forms.Constant:
    return float(values[0]) if len(values) == 1 else Tensor.holding(values, dtype)


def _linear_with(form: forms.Linear, line: _Line) -> forms.Linear:
    """The weights stay as they are. A backend scales them as it packs them."""
    is_scaled = (line.scale != 1).any()
    if not (is_scaled or line.shift.any()):
        return form
    bias = values_of(form.epilogue.bias or 0.0) * line.scale + line.shift
    scale = _for_each_filter(line.scale, form) if is_scaled else None
    return dataclasses.replace(form, epilogue=Epilogue(scale, _for_each_filter(bias, form)))


def _for_each_filter(values: Array, form: forms.Linear) -> Tensor:
    return Tensor.holding(np.broadcast_to(values, form.filters), form.weights.dtype)
