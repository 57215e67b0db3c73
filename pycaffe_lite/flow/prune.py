"""Drops the steps that change nothing, and those that no output needs."""

from __future__ import annotations

from pycaffe_lite.ir import forms
from pycaffe_lite.ir.steps import Flow, Value


def prune(flow: Flow, keeps_effects: bool) -> None:
    sources: dict[Value, Value] = {}
    for step in flow.steps:
        step.inputs = [sources.get(value, value) for value in step.inputs]
        if isinstance(step.form, forms.Identity):
            sources |= dict.fromkeys(step.outputs, step.inputs[0])
    flow.outputs = {name: sources.get(value, value) for name, value in flow.outputs.items()}

    needed = set(flow.outputs.values())
    kept = []
    for step in reversed(flow.steps):
        runs_for_its_effect = keeps_effects and step.is_opaque and not step.outputs
        if runs_for_its_effect or not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    flow.steps = kept[::-1]
