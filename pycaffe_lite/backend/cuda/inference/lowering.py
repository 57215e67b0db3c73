"""Turns a segment into operations on dense NCHW tensors, for inputs of given shapes."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from pycaffe_lite.errors import CaffeError, located
from pycaffe_lite.ir import forms, ops
from pycaffe_lite.ir.lowering import LoweredStep
from pycaffe_lite.ir.memory import Device, DType, Memory
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.steps import Segment, Step
from pycaffe_lite.ir.tensor import Shape, Tensor


class Lowered(NamedTuple):
    operations: list[ops.Op]
    inputs: list[Tensor]
    outputs: list[Tensor]
    by_layer: list[tuple[str, list[ops.Op]]]


def lowered(segment: Segment, shapes: Sequence[Shape], dtype: DType) -> Lowered:
    program = Program()
    inputs = [Tensor.empty(shape, dtype) for shape in shapes]
    tensors = dict(zip(segment.inputs, inputs, strict=True))
    by_layer = []
    for step in segment.steps:
        first = len(program.ops)
        given = [tensors[value] for value in step.inputs]
        try:
            own = LoweredStep(step, [each.shape for each in given])
            if isinstance(step.form, forms.View):
                results = [given[0].reshape(*own.result_shapes[0])]
            else:
                results = [Tensor.empty(shape, dtype) for shape in own.result_shapes]
                own.describe(program, given, results)
        except CaffeError as error:
            located(layer=step.name).mark(error)
            raise
        tensors.update(zip(step.outputs, results, strict=True))
        by_layer.append((step.name, program.ops[first:]))
    return Lowered(program.ops, inputs, [tensors[value] for value in segment.outputs], by_layer)


_scaled: weakref.WeakValueDictionary[object, Memory] = weakref.WeakValueDictionary()


def with_scaled_weights(step: Step, device: Device) -> Step:
    """cuDNN's fused call takes no scale, so that goes into the card's copy of the weights."""
    form = step.form
    if not isinstance(form, forms.Linear) or form.epilogue.scale is None:
        return step
    scale = form.epilogue.scale.to_numpy()
    key = device, form.weights, form.groups, form.is_transposed, scale.tobytes()
    memory = _scaled.get(key)
    if memory is None:
        weights = form.weights.to_numpy()
        if form.is_transposed:
            weights = weights.reshape(
                form.groups, len(weights) // form.groups, weights.shape[1], -1
            )
            scale = scale.reshape(form.groups, 1, -1)
        else:
            weights = weights.reshape(len(weights), -1)
        memory = Memory(weights.size, weights.dtype)
        memory.overwrite(device)
        memory.buffers[device].upload(weights * scale[..., None])
        _scaled[key] = memory
    epilogue = form.epilogue._replace(scale=None)
    form = dataclasses.replace(form, weights=Tensor(memory, form.weights.shape), epilogue=epilogue)
    return Step(step.name, step.inputs, step.outputs, form)
