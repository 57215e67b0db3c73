"""Merges narrow convolutions that read the same windows, such as a detector's heads.

Alone, each would leave most of a vector empty, and read and transform the input again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

import numpy as np

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Tensor

MOST_FILTERS = 48  # together


def merge_siblings(flow: Flow) -> None:
    families: dict[Hashable, list[Step]] = {}
    for step in flow.steps:
        if key := _family_of(step):
            family = families.setdefault(key, [])
            if sum(each.outputs[0].shape[1] for each in (*family, step)) <= MOST_FILTERS:
                family.append(step)
    replacements: dict[Step, list[Step]] = {}
    for family in families.values():
        if len(family) > 1:
            replacements |= {step: [] for step in family}
            replacements[family[0]] = _merged(family)
    flow.steps = [new for step in flow.steps for new in replacements.get(step, [step])]


def _family_of(step: Step) -> Hashable | None:
    form = step.form
    if not isinstance(form, forms.Convolution) or step.describer:
        return None
    if form.is_transposed or form.groups > 1 or form.has_residual:
        return None
    activation = form.activation or forms.Activation()
    if activation.slopes is not None:
        return None
    windows = form.kernel, form.pad, form.stride, form.dilation
    return step.inputs[0], windows, activation.low, activation.high, form.is_exact


def _merged(family: list[Step]) -> list[Step]:
    """One convolution, and then a step that takes each member's part of its result."""
    members = [step.form for step in family if isinstance(step.form, forms.Convolution)]
    dtype = members[0].weights.dtype
    weights = np.concatenate([form.weights.to_numpy() for form in members])
    biases = [np.resize(forms.values_of(form.bias or 0.0), form.filters) for form in members]
    merged = dataclasses.replace(
        members[0],
        weights=Tensor.holding(weights, dtype),
        bias=Tensor.holding(np.concatenate(biases), dtype),
    )
    images, _, *size = family[0].outputs[0].shape
    whole = Value((images, len(weights), *size))
    steps = [Step(family[0].name, family[0].inputs, [whole], merged)]
    first = 0
    for step, form in zip(family, members, strict=True):
        steps.append(Step(step.name, [whole], step.outputs, forms.Part(first, form.filters)))
        first += form.filters
    return steps
