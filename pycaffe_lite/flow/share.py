"""Lets a flow use the weights of other flows of the same model, where they are equal."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.memory import Memory
from pycaffe_lite.ir.steps import Flow, Step
from pycaffe_lite.layer.overrides import is_stock


def share_weights(flow: Flow, others: Iterable[Flow]) -> None:
    """Before the flow is first lowered. A step's name must stand for one layer."""
    steps = {step.name: step for step in flow.steps if any(_weights(step))}
    for other in (step for each in others for step in each.steps):
        step = steps.get(other.name)
        if step and _take_weights(step, other):
            del steps[step.name]


def weights_of(flow: Flow) -> set[Memory]:
    return {memory for step in flow.steps for memory in _weights(step)}


def _weights(step: Step) -> Iterator[Memory]:
    if isinstance(step, LayerStep):
        yield from (blob._data for blob in step.node.layer.blobs)
    elif isinstance(step.form, forms.Linear):
        yield step.form.weights.memory


def _take_weights(step: Step, other: Step) -> bool:
    if isinstance(step, LayerStep) and isinstance(other, LayerStep):
        return _take_blobs(step, other)
    if isinstance(step, LayerStep) or not isinstance(other.form, forms.Linear):
        return False
    assert isinstance(step.form, forms.Linear)
    if not np.array_equal(step.form.weights.to_numpy(), other.form.weights.to_numpy()):
        return False  # something else was folded into them
    step.form = dataclasses.replace(step.form, weights=other.form.weights)
    step.of_weights = other.of_weights
    return True


def _take_blobs(step: LayerStep, other: LayerStep) -> bool:
    layer = step.node.layer
    pairs = list(zip(layer.blobs, other.node.layer.blobs, strict=False))
    is_same = all(np.array_equal(ours.const_data, theirs.const_data) for ours, theirs in pairs)
    if not (is_same and is_stock(layer)):
        return False
    for ours, theirs in pairs:
        ours.share_data(theirs)
    step.node.reshape()
    step.take(step.node)
    return True
