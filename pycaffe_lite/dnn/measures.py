"""A model's shapes, and what OpenCV's own rules count from them."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from pycaffe_lite.dnn.layer import DnnLayer
from pycaffe_lite.dnn.model import Model
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.overrides import form_of

FLOAT_BYTES = 4
OPERATIONS_PER_INPUT = {
    **dict.fromkeys(["AbsVal", "Eltwise", "Log", "PReLU", "ReLU", "TanH"], 1),
    **dict.fromkeys(["ELU", "ReLU6", "Scale"], 2),
    **dict.fromkeys(["BatchNorm", "Exp", "Mish", "Sigmoid", "Swish"], 3),
    "Softmax": 4,
    "BNLL": 5,
}


class Measured(NamedTuple):
    layer: DnnLayer
    inputs: list[Shape]
    outputs: list[Shape]
    weights: int
    form: forms.Form | None = None

    @property
    def memory(self) -> tuple[int, int]:
        """The bytes of its weights, and of its outputs."""
        return self.weights * FLOAT_BYTES, sum(map(prod, self.outputs)) * FLOAT_BYTES


def measure(model: Model, given: Mapping[str, Shape]) -> list[Measured]:
    """Each layer, from number 0 on."""
    graph = model.build(given, model.layers[1:])
    shapes = {name: blob.shape for name, blob in graph.blobs.items()}
    built = {node.name: node.layer for node in graph.nodes}
    found = [Measured(model.layers[0], list(given.values()), list(given.values()), 0)]
    for layer in model.layers[1:]:
        message = layer._message
        inputs = [shapes[name] for name in message.bottom]
        if layer.type == "DetectionOutput":
            rows = inputs[0][0] * max(message.detection_output_param.keep_top_k, 1)
            shapes[message.top[0]] = 1, 1, rows, 7
        outputs = [shapes[name] for name in model.tops(layer)]
        weights = sum(blob.count for blob in built[message.name].blobs)
        found.append(Measured(layer, inputs, outputs, weights, form_of(built[message.name])))
    return found


def operations(measured: Measured) -> int:
    """As OpenCV 4 counts. It takes no notice of groups, and counts 0 for many types."""
    layer, inputs, outputs, _, form = measured
    read = sum(map(prod, inputs))
    written = prod(outputs[0]) if outputs else 0
    if isinstance(form, forms.Convolution):
        products = prod(form.kernel) * form.channels
        return 2 * products * read if form.is_transposed else (2 * products + 1) * written
    if isinstance(form, forms.Dense):
        return 3 * form.channels * written
    if isinstance(form, forms.Pool):
        return written * (prod(form.kernel or ()) + (form.method == "average"))
    if isinstance(form, forms.Priors):
        return 4 * len(form.boxes) * sum(prod(shape[2:]) for shape in inputs)
    message = layer._message
    match message.type:
        case "Power":
            return read * (2 if message.power_param.power == 1 else 10)
        case "MVN":
            return 6 * read + 3 * prod(inputs[0][: 1 + message.mvn_param.normalize_variance])
        case "LRN":
            return _lrn_operations(inputs[0], message.lrn_param.local_size, form is not None)
        case "ROIPooling" | "PSROIPooling" | "Axpy":
            return 2 * written
    return read * OPERATIONS_PER_INPUT.get(layer.type, 0)


def _lrn_operations(shape: Shape, size: int, is_across_channels: bool) -> int:
    if not is_across_channels:
        return prod(shape) * (2 * size * size + 2)
    images, channels, *sides = shape
    reach = size // 2
    sliding = (2 * channels - size) * (reach < channels)
    return prod(sides) * (images * (2 * min(reach, channels) + 4 * channels) + sliding)
