"""Fuses a residual sum, and then an activation, into the step that makes their input."""

from __future__ import annotations

from math import inf

import numpy as np

from pycaffe_lite.freeze.steps import Activation, Affine, Flow, Step, Value, layer_of
from pycaffe_lite.layer.base import Layer
from pycaffe_lite.layer.forks.small import ReLU6
from pycaffe_lite.layer.stock.activations import Clip, ReLU
from pycaffe_lite.layer.stock.eltwise import Eltwise
from pycaffe_lite.layer.stock.prelu import PReLU
from pycaffe_lite.proto.caffe_pb2 import EltwiseParameter


def _activation(layer: Layer | None) -> Activation | None:
    match layer:
        case ReLU() | ReLU6():
            high, slopes = 6 if isinstance(layer, ReLU6) else inf, layer.rule.settings
            return (
                Activation(np.array(slopes), high=high)
                if slopes and slopes[0] > 0
                else None
                if slopes
                else Activation(None, 0, high)
            )
        case PReLU():
            return Activation(layer.blobs[0].const_data.ravel())
        case Clip():
            return Activation(None, *layer.rule.settings)
    return None


def _is_plain_sum(layer: Layer | None) -> bool:
    return (
        isinstance(layer, Eltwise)
        and layer.operation == EltwiseParameter.SUM
        and layer.coefficients == [1, 1]
    )


def fuse(flow: Flow) -> None:
    uses = flow.uses()
    steps: dict[Step, None] = {}
    open_makers: dict[Value, Affine] = {}  # of values with one use, before any activation
    for step in flow.steps:
        layer, wiring = layer_of(step), (step.name, step.inputs, step.outputs)
        if _is_plain_sum(layer):
            makers = [open_makers.get(value) for value in step.inputs]
            side = next(
                (i for i in (1, 0) if (maker := makers[i]) and len(maker.inputs) == 1), None
            )
            if side is not None and (maker := makers[side]):
                del steps[maker]  # it moves here, where the other term is ready
                maker.inputs, maker.outputs = [*maker.inputs, step.inputs[1 - side]], step.outputs
                step = maker
            else:
                step = Affine(*wiring)
        elif activation := _activation(layer):
            step = open_makers.get(step.inputs[0]) or Affine(*wiring)
            step.activation, step.outputs = activation, wiring[2]
        steps.setdefault(step)
        if isinstance(step, Affine) and not step.activation and uses[step.outputs[0]] == 1:
            open_makers[step.outputs[0]] = step
    flow.steps = list(steps)
