"""What a drawing shows: a box for each layer, and an arrow for each blob that it reads."""

from __future__ import annotations

from typing import NamedTuple

from pycaffe_lite.graph.rules import is_included
from pycaffe_lite.names import printable
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, NetParameter, NetState, PoolingParameter
from pycaffe_lite.proto.fields import assign


class Box(NamedTuple):
    key: str  # unlike a layer's name, it is unique
    lines: list[str]
    colour: str


class Arrow(NamedTuple):
    source: int
    target: int
    blob: str


class Diagram(NamedTuple):
    name: str
    boxes: list[Box]
    arrows: list[Arrow]


def colour_of(layer: LayerParameter) -> str:
    if layer.HasField("convolution_param") or layer.HasField("inner_product_param"):
        return "#fbd0b4"
    if not layer.bottom:
        return "#e4e4e4"
    return "#d3ecd0" if layer.top == layer.bottom else "#cfe0f5"


def _details(layer: LayerParameter) -> list[str]:
    block = layer.pooling_param if layer.HasField("pooling_param") else layer.convolution_param
    shown = {
        "kernel_size": "kernel",
        "kernel_h": "kernel",
        "kernel_w": "x",
        "num_output": "outputs",
    }
    shown |= {name: name for name in ("stride", "pad", "dilation", "group")}
    fields = {
        field.name: value
        for field, value in (*block.ListFields(), *layer.inner_product_param.ListFields())
    }
    sizes = {
        name: [v] if isinstance(v := fields[name], int) else v for name in shown if name in fields
    }
    words = [f"{shown[name]} {'x'.join(map(str, values))}" for name, values in sizes.items()]
    if layer.HasField("pooling_param"):
        words.insert(0, PoolingParameter.PoolMethod.Name(layer.pooling_param.pool))
    return [", ".join(words[start : start + 2]) for start in range(0, len(words), 2)]


def diagram_of(net: NetParameter, phase: int | None, with_rates: bool) -> Diagram:
    state = NetState()
    state.CopyFrom(net.state)
    assign(state, "phase", phase or 0)
    diagram = Diagram(printable(net.name), [], [])
    writers: dict[str, list[int]] = {}
    for layer in (x for x in net.layer if phase is None or is_included(x, state)):
        index, lines = len(diagram.boxes), [layer.name, layer.type, *_details(layer)]
        if with_rates and layer.param:
            lines.append("lr_mult " + ", ".join(f"{spec.lr_mult:g}" for spec in layer.param))
        lines += [
            f"top {top}" for top in layer.top if top != layer.name and top not in layer.bottom
        ]
        diagram.boxes.append(Box(f"n{index}", list(map(printable, lines)), colour_of(layer)))
        for name in layer.bottom:
            diagram.arrows.extend(Arrow(i, index, printable(name)) for i in writers.get(name, []))
        for name in layer.top:  # without a phase, a blob can have a writer in each
            writers[name] = [index] if name in layer.bottom else [*writers.get(name, []), index]
    return diagram
