"""Assembles what the exporters write for a flow's steps into a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from pycaffe_lite.errors import UnsupportedError, located, require
from pycaffe_lite.export import arithmetic, detection, forks, regions  # noqa: F401 (they register)
from pycaffe_lite.export.axes import axes_of
from pycaffe_lite.export.builder import EXPORTERS, FLOAT, Axes, Builder, Exporter, Wire
from pycaffe_lite.export.programs import by_program
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.ir.forms import View
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.overrides import FORWARD, form_of, has_our, keeps
from pycaffe_lite.proto import wire as wire_format
from pycaffe_lite.proto.text import listing
from pycaffe_lite.version import __version__

OPSET = 17
IR_VERSION = 8
MIN_FED = 4096


def _exporter(step: Step) -> tuple[Exporter, object] | None:
    """The function, and the form or the layer that it takes."""
    form = form_of(step.node.layer) if isinstance(step, LayerStep) else step.form
    has_no_rule = type(form) is View and form.sizes is None
    if type(form) in EXPORTERS and not has_no_rule:
        return EXPORTERS[type(form)], form
    assert isinstance(step, LayerStep)
    layer = step.node.layer
    cls = next((cls for cls in type(layer).__mro__ if cls in EXPORTERS), None)
    if cls is None or not (keeps(layer, cls, *FORWARD) and has_our(layer, *FORWARD)):
        return None
    return EXPORTERS[cls], layer


def _refuse_unsupported(flow: Flow) -> None:
    complaints = []
    for step in flow.steps:
        if isinstance(step, LayerStep) and not _exporter(step):
            complaint = f"layer {step.name!r}: the type {step.node.message.type} cannot be exported"
            if not has_our(step.node.layer, *FORWARD):
                complaint += ", since it runs code of its own (a FormulaLayer can be)"
            elif isinstance(step.node.layer, HostLayer) and not step.node.layer.is_loss:
                complaint += ", since it runs on the host (`outputs` can end the export before it)"
            else:
                complaint += ", since it serves training or data (`outputs` can leave it out)"
            complaints.append(complaint)
    if complaints:
        raise UnsupportedError(listing(complaints))


class Translation:
    def __init__(self, flow: Flow, name: str, dynamic_size: bool) -> None:
        _refuse_unsupported(flow)
        self.flow = flow
        self.dynamic_size = dynamic_size
        exporters = [found[0] for found in map(_exporter, flow.steps) if found]
        self.axes = axes_of(flow, dynamic_size, is_fixed=by_program in exporters)
        self._name = name
        self._builder = builder = Builder([*flow.inputs, *flow.outputs], dynamic_size)
        self.wires = {value: Wire(builder, name) for name, value in flow.inputs.items()}
        for step in flow.steps:
            self._translate(step)
        self.outputs: dict[str, Value] = {}
        for name, value in flow.outputs.items():
            if flow.inputs.get(name) is value:  # an input that nothing reads
                continue
            if name in flow.inputs:  # ONNX names cannot be used twice
                name = f"{name}_output"
            builder.nodes.append(helper.make_node("Identity", [self.wires[value].name], [name]))
            self.outputs[name] = value
        require(self.outputs, "the net computes nothing")
        read = {name for node in builder.nodes for name in _names_read(node)}
        self.constants = {name: array for name, array in builder.constants.items() if name in read}
        self.inputs = flow.inputs

    def _translate(self, step: Step) -> None:
        found = _exporter(step)
        assert found
        exporter, subject = found
        self._builder.scope = step.name
        inputs = [self.wires[value] for value in step.inputs]
        if not self.dynamic_size:  # trials at a few image sizes prove nothing of the others
            for value, wire in zip(step.inputs, inputs, strict=True):
                wire.axes = self.axes[value]
        with located(layer=step.name):
            made = exporter(self._builder, subject, inputs, [value.shape for value in step.inputs])
        wires = [made] if isinstance(made, Wire) else made
        self.wires.update(zip(step.outputs, wires, strict=True))

    def encoded(self) -> wire_format.Chunks:
        """The file, whose weights are views and not copies."""
        declared = [_declared(name, self.axes[value]) for name, value in self.outputs.items()]
        return self._encoded([], declared, self.constants)

    def for_checking(self, values: Iterable[Value]) -> tuple[bytes, dict[str, Array]]:
        """A model that gives these values; and its large weights, which it takes as inputs.

        A runtime would hold two or three copies of weights that came in the model.
        """
        large = {
            name: array
            for name, array in self.constants.items()
            if array.size >= MIN_FED and array.dtype.kind == "f"
        }
        small = {name: array for name, array in self.constants.items() if name not in large}
        inputs = [_declared(name, array.shape) for name, array in large.items()]
        outputs = [_declared(name, None) for name in {self.wires[value].name for value in values}]
        return b"".join(self._encoded(inputs, outputs, small)), large

    def _encoded(
        self, more_inputs: list[Any], outputs: list[Any], constants: Mapping[str, Array]
    ) -> wire_format.Chunks:
        inputs = [_declared(name, self.axes[value]) for name, value in self.inputs.items()]
        graph = helper.make_graph(self._builder.nodes, self._name, inputs + more_inputs, outputs)
        body: wire_format.Chunks = [graph.SerializeToString()]
        for name, array in constants.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            head = TensorProto(name=name, dims=array.shape, data_type=kind).SerializeToString()
            content = array.reshape(-1).view(np.uint8).data
            data = wire_format.delimited(TensorProto.RAW_DATA_FIELD_NUMBER, [content])
            body += wire_format.delimited(GraphProto.INITIALIZER_FIELD_NUMBER, [head, *data])
        model = ModelProto(
            ir_version=IR_VERSION,
            opset_import=[helper.make_opsetid("", OPSET)],
            producer_name="pycaffe_lite",
            producer_version=__version__,
        )
        graph_field = wire_format.delimited(ModelProto.GRAPH_FIELD_NUMBER, body)
        return [model.SerializeToString(), *graph_field]


def _declared(name: str, axes: Axes | None) -> Any:
    return helper.make_tensor_value_info(name, FLOAT, axes)


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for inner in (each for attribute in node.attribute for each in attribute.g.node):
        yield from _names_read(inner)
