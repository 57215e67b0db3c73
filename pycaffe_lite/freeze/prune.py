"""Drops the steps that change nothing, and those that no output needs."""

from __future__ import annotations

from pycaffe_lite.freeze.steps import Flow, Opaque, Step, Value, layer_of
from pycaffe_lite.layer.stock.dropout import Dropout
from pycaffe_lite.layer.stock.routing import Concat, Slice, Split


def _changes_nothing(step: Step) -> bool:
    layer = layer_of(step)
    if isinstance(layer, Dropout):
        return not layer.drops and layer.gain == 1
    return isinstance(layer, (Split, Concat, Slice)) and layer.shares_data


def prune(flow: Flow) -> None:
    sources: dict[Value, Value] = {}
    for step in flow.steps:
        step.inputs = [sources.get(value, value) for value in step.inputs]
        if _changes_nothing(step):
            sources |= dict.fromkeys(step.outputs, step.inputs[0])
    flow.outputs = {name: sources.get(value, value) for name, value in flow.outputs.items()}

    needed, kept = set(flow.outputs.values()), []
    for step in reversed(flow.steps):
        runs_for_its_effect = isinstance(step, Opaque) and not step.outputs
        if runs_for_its_effect or not needed.isdisjoint(step.outputs):
            needed.update(step.inputs)
            kept.append(step)
    flow.steps = kept[::-1]
