"""Prepares a segment for the compiled planner: a node for each step, by its form."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.backend.cpu import elementwise
from pycaffe_lite.backend.cpu.inference import _movement, _reshape, _windows
from pycaffe_lite.backend.cpu.inference._reshape import Node, Planner
from pycaffe_lite.backend.cpu.inference.described import Described
from pycaffe_lite.backend.cpu.inference.weights import weights_of
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.elementwise import as_formula
from pycaffe_lite.ir.memory import Array, DType, host_empty
from pycaffe_lite.ir.steps import Segment, Step
from pycaffe_lite.ir.tensor import Tensor

MAX_NESTING = 256  # of values that lie inside other values; the planner recurses this deep

Wiring = tuple[Described, list[_reshape.Value], list[_reshape.Value]]


def planner_for(segment: Segment, dtype: DType) -> Planner:
    made = [value for step in segment.steps for value in step.outputs]
    values = {value: _reshape.Value(len(value.shape)) for value in (*segment.inputs, *made)}
    nodes = []
    for step in segment.steps:
        wiring = (
            _described(step),
            [values[value] for value in step.inputs],
            [values[value] for value in step.outputs],
        )
        node = _window_node(step, wiring) if dtype == np.float32 else None
        nodes.append(node or _movement_node(step, wiring, dtype) or Node(*wiring))
    _choose_hosts(nodes)
    return Planner(
        nodes,
        list(values.values()),
        [values[value] for value in segment.inputs],
        [values[value] for value in segment.outputs],
        dtype,
        elementwise.compiled(elementwise.COPY, [None]),
    )


def _described(step: Step) -> Described:
    if not isinstance(step.form, forms.Detect):
        return Described(step)
    from pycaffe_lite.backend.cpu.inference.detection import Detection

    return Detection(step, step.form)


def _window_node(step: Step, wiring: Wiring) -> Node | None:
    form = step.form
    match form:
        case forms.Linear() if len(step.outputs) == 1:
            return _linear_node(form, wiring)
        case forms.Pool():
            return _windows.PoolNode(*wiring, form)
        case forms.LocalResponse():
            return _windows.LocalResponseNode(*wiring, form)
        case forms.Softmax():
            return _windows.SoftmaxNode(*wiring, form)
        case forms.Normalize(is_over_samples=False) if channels := step.inputs[0].shape[1]:
            from pycaffe_lite.backend.cpu.inference._normalize import NormalizeNode

            return NormalizeNode(*wiring, form, np.resize(form.scale.to_numpy(), channels))
    return None


def _linear_node(form: forms.Linear, wiring: Wiring) -> Node | None:
    kind: type[_windows.LinearNode]
    if isinstance(form, forms.Convolution) and form.axis == 1 and 1 <= len(form.kernel) <= 3:
        kind = _windows.ConvolutionNode
    elif isinstance(form, forms.Dense) and not form.is_transposed:
        kind = _windows.DenseNode
    else:
        return None
    bias = _for_each_filter(form.epilogue.bias or 0.0, form)
    slopes = None if form.epilogue.slopes is None else _for_each_filter(form.epilogue.slopes, form)
    return kind(*wiring, form, weights_of(form), bias, slopes)


def _for_each_filter(constant: forms.Constant, form: forms.Linear) -> Array:
    if isinstance(constant, Tensor) and constant.size == form.filters:
        return constant.to_numpy()
    values = host_empty(form.filters, form.weights.dtype)
    with np.errstate(over="ignore"):
        values[:] = forms.values_of(constant)
    return values


def _movement_node(step: Step, wiring: Wiring, dtype: DType) -> Node | None:
    form = step.form
    match form:
        case forms.ShapedLike():
            return _movement.PermuteNode(*wiring, None, copies_shape=True)
        case forms.View():
            return _movement.PermuteNode(*wiring, form.sizes)
        case forms.Permute():
            return _movement.PermuteNode(*wiring, form.sizes, form.seen, form.order)
        case forms.Slice():
            return _movement.SliceNode(*wiring, form)
        case forms.Crop():
            return _movement.CropNode(*wiring, form)
        case forms.Concat():
            return _movement.ConcatNode(*wiring, form)
        case forms.Priors() if dtype == np.float32:
            return _movement.PriorsNode(*wiring, form)
    formula = as_formula(form, len(step.outputs[0].shape)) if step.outputs else None
    return _elementwise_node(formula, wiring) if formula and step.inputs else None


def _elementwise_node(form: forms.Elementwise, wiring: Wiring) -> Node:
    scalars: list[float | None] = []
    operands = []
    constants = []
    for position, given in enumerate((*wiring[1], *form.constants)):
        if position in form.formula.unused_inputs:
            scalars.append(0.0)
        elif isinstance(given, _reshape.Value):
            scalars.append(None)
            operands.append(given)
        elif isinstance(given, Tensor):
            given.memory.read(None)
            scalars.append(None)
            constants.append(given)
        else:
            scalars.append(given)
    compiled = elementwise.compiled(form.formula, scalars)
    return _movement.ElementwiseNode(*wiring, compiled, operands, constants, form)


def _choose_hosts(nodes: list[Node]) -> None:
    """A value is written straight into a Concat that reads it, also through a Permute or a View."""
    nesting: dict[_reshape.Value, int] = {}
    for number, node in reversed(list(enumerate(nodes))):
        if isinstance(node, _movement.ConcatNode):
            parts = node.inputs
        elif isinstance(node, _movement.PermuteNode) and node.inputs[0].host < 0:
            parts = node.inputs[:1]
        else:
            continue
        depth = nesting.get(node.outputs[0], 0) + 1
        for position, part in enumerate(parts if depth <= MAX_NESTING else ()):
            part.host = number
            part.position = position
            nesting[part] = depth
