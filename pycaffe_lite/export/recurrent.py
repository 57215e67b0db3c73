"""Exporters of the recurrent layers.

ONNX's own LSTM cannot start a new sequence midway, as `cont` does, and few runtimes read its
loops. So the steps are written out, unless their number is free.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from pycaffe_lite.export.builder import Builder, Wire, Wires, exports
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.stock.recurrent import LSTM, LSTMUnit, Recurrent


def _lstm_step(onnx: Builder, gates: Wire, cell: Wire, cont: Wire, axis: int) -> tuple[Wire, Wire]:
    """The cell and the hidden state. The gates lie side by side along `axis`."""
    *gated, candidate = onnx.several("Split", 4, gates, axis=axis)
    admit, keep, show = (onnx("Sigmoid", gate) for gate in gated)
    cell = cont * keep * cell + admit * onnx("Tanh", candidate)
    return cell, show * onnx("Tanh", cell)


@exports(LSTMUnit)
def _lstm_unit(onnx: Builder, layer: LSTMUnit, x: Wires, shapes: Shapes) -> Wires:
    return _lstm_step(onnx, x[1], x[0], x[2].reshape(1, -1, 1), axis=2)


def _unrolled(
    onnx: Builder,
    step: Callable[[Wires, Wires], Wires],
    states: Wires,
    sequences: Wires,
    steps: int,
) -> list[Wire]:
    """As Builder.scan."""
    history = []
    for time in range(steps):
        states = step(
            states, [onnx("Flatten", each.cut(0, time, time + 1), axis=2) for each in sequences]
        )
        history.append(states[0])
    return [*states, onnx("Concat", *history, axis=0)]


@exports(Recurrent)
def recurrent(onnx: Builder, layer: Recurrent, x: Wires, shapes: Shapes) -> Wires:
    width = layer.width
    weights = [pair.data for pair in layer.weights]
    rows = x[0].reshape(-1, prod(shapes[0][2:]))
    projected = onnx("Gemm", rows, *onnx.parameters(weights[0], layer.bias.data), transB=1)
    recurrence = onnx.constant(layer.recurrence.data, "hidden_weight")
    if layer.has_static:
        flat = x[2].reshape(-1, prod(shapes[2][1:]))
        static = onnx("Gemm", flat, onnx.constant(weights[2], "static_weight"), transB=1)

    def step(states: Wires, given: Wires) -> Wires:
        inputs, cont = given
        total = inputs + onnx("Gemm", states[0] * cont, recurrence, transB=1)
        if layer.has_static:
            total = total + static
        if isinstance(layer, LSTM):
            return _lstm_step(onnx, total, states[1], cont, axis=1)[::-1]
        return [onnx("Tanh", total)]

    exposed = [state.reshape(-1, width) for state in x[2 + layer.has_static :]]
    first = exposed or [x[1].cut(0, 0, 1).reshape(-1, 1) * np.zeros((1, width))] * len(layer.states)
    steps = x[1].sizes(0, 1)
    sequences = projected.reshape(steps, -1, layer.inputs_per_unit * width), x[1].reshape(0, 0, 1)
    if steps.name in onnx.constants:
        *last, history = _unrolled(onnx, step, first, sequences, layer.steps)
    else:
        *last, history = onnx.scan(step, first, sequences)
        history = history.reshape(-1, width)
    if not isinstance(layer, LSTM):
        matrix = onnx.constant(weights[-2], "output_weight")
        bias = onnx.constant(weights[-1], "output_bias")
        history = onnx("Tanh", onnx("Gemm", history, matrix, bias, transB=1))
    ends = [state.reshape(1, -1, width) for state in last] if exposed else []
    return [history.reshape(steps, -1, width), *ends]
