"""A model's layers and shapes as text, for Graphviz and for Netron."""

from __future__ import annotations

import json

from pycaffe_lite.dnn.measures import Measured
from pycaffe_lite.dnn.model import Model
from pycaffe_lite.names import printable


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def as_dot(model: Model, layers: list[Measured]) -> str:
    from pycaffe_lite.draw import diagram, render

    boxes, arrows = [], []
    makers: dict[str, int] = {}
    for index, (layer, _, outputs, *_) in enumerate(layers):
        message = layer._message
        shapes = ["output: " + " x ".join(map(str, shape)) for shape in outputs]
        lines = [printable(line) for line in (layer.name, layer.type, *shapes) if line]
        boxes.append(diagram.Box(printable(layer.name), lines, diagram.colour_of(message)))
        arrows += [diagram.Arrow(makers[name], index, name) for name in message.bottom]
        makers |= dict.fromkeys(message.top, index)
    return render.dot(diagram.Diagram("G", boxes, arrows), "TB", label_edges=False)


def as_pbtxt(model: Model, layers: list[Measured]) -> str:
    """In the text form of ONNX, with OpenCV's names for the operators."""
    lines = []
    for layer, _, outputs, *_ in layers:
        message = layer._message
        for top, shape in zip(message.top, outputs, strict=False):
            sizes = " ".join(f"dim {{ dim_value: {size} }}" for size in shape)
            kind = f"type {{ tensor_type {{ elem_type: 1 shape {{ {sizes} }} }} }}"
            role = "input" if layer is model.layers[0] else "value_info"
            lines.append(f"{role} {{ name: {_quoted(top)} {kind} }}")
        if layer is not model.layers[0]:
            fields = [f"input: {_quoted(name)}" for name in message.bottom]
            fields += [f"output: {_quoted(name)}" for name in message.top]
            fields += [
                f"name: {_quoted(layer.name)}",
                f"op_type: {_quoted('cv::dnn::' + layer.type)}",
            ]
            lines.append(f"node {{ {' '.join(fields)} }}")
    body = "".join(f"  {line}\n" for line in lines)
    return f'producer_name: "pycaffe_lite"\ngraph {{\n{body}}}\n'
