"""Merges narrow convolutions that read the same windows, such as a detector's heads.

Alone, each would leave most of a vector empty, and read and transform the input again.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable

import numpy as np

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Tensor

MAX_FILTERS = 48  # together


def merge_heads(flow: Flow) -> None:
    families: dict[Hashable, list[Step]] = {}
    for step in flow.steps:
        if key := _family_of(step):
            family = families.setdefault(key, [])
            if sum(each.outputs[0].shape[1] for each in (*family, step)) <= MAX_FILTERS:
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
    if form.epilogue.slopes is not None:
        return None
    windows = form.kernel, form.pad, form.stride, form.dilation
    return step.inputs[0], windows, form.epilogue.low, form.epilogue.high, form.is_exact


def _merged(family: list[Step]) -> list[Step]:
    """One convolution, and a Slice of its result."""
    members = [step.form for step in family if isinstance(step.form, forms.Convolution)]
    dtype = members[0].weights.dtype

    def joined(parts: list[Tensor | None], missing: float) -> Tensor | None:
        arrays = [
            part.to_numpy() if part else np.full(form.filters, missing)
            for part, form in zip(parts, members, strict=True)
        ]
        return Tensor.holding(np.concatenate(arrays), dtype) if any(parts) else None

    weights = Tensor.holding(np.concatenate([form.weights.to_numpy() for form in members]), dtype)
    epilogue = members[0].epilogue._replace(
        scale=joined([form.epilogue.scale for form in members], 1),
        bias=joined([form.epilogue.bias for form in members], 0),
    )
    merged = dataclasses.replace(members[0], weights=weights, epilogue=epilogue)
    images, _, *size = family[0].outputs[0].shape
    whole = Value((images, merged.filters, *size))
    points = tuple(itertools.accumulate(form.filters for form in members[:-1]))
    parts = [step.outputs[0] for step in family]
    name = family[0].name
    return [
        Step(name, family[0].inputs, [whole], merged),
        Step(name, [whole], parts, forms.Slice(1, points)),
    ]
