"""Assembles what the exporters write for a flow's steps into a model."""

from __future__ import annotations

from onnx import helper

from pycaffe_lite.backend.steps import Flow, Step, Value
from pycaffe_lite.errors import UnsupportedError, located, require
from pycaffe_lite.export import arithmetic, detection, movement, windows  # noqa: F401 (they register)
from pycaffe_lite.export.builder import EXPORTERS, FLOAT, Builder, Exporter, Wire
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.layer.forks.region_pooling import RegionPooling
from pycaffe_lite.layer.overrides import FORWARD, form_of, has_our, keeps
from pycaffe_lite.proto.text import listing
from pycaffe_lite.version import __version__

OPSET, IR_VERSION = 17, 8


def _exporter(step: Step) -> tuple[Exporter, object] | None:
    """The function, and the form or the layer that it takes."""
    form = form_of(step.node.layer) if isinstance(step, LayerStep) else step.form
    if type(form) in EXPORTERS:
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
            complaints.append(complaint)
    if complaints:
        raise UnsupportedError(listing(complaints))


class Translation:
    def __init__(self, flow: Flow, name: str, dynamic_size: bool) -> None:
        _refuse_unsupported(flow)
        self.flow = flow
        self.dynamic_size = dynamic_size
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

    def _translate(self, step: Step) -> None:
        found = _exporter(step)
        assert found
        exporter, subject = found
        self._builder.scope = step.name
        inputs = [self.wires[value] for value in step.inputs]
        with located(layer=step.name):
            made = exporter(self._builder, subject, inputs, [value.shape for value in step.inputs])
        self.wires.update(
            zip(step.outputs, [made] if isinstance(made, Wire) else made, strict=True)
        )

    def input_axes(self, name: str) -> list[int | str]:
        """Inputs that agree with the first on a size share its name for it."""
        value = self.flow.inputs[name]
        first = next(iter(self.flow.inputs.values())).shape
        is_regions = any(
            isinstance(step.describer, RegionPooling) and step.inputs[1] is value
            for step in self.flow.steps
        )
        axes: list[int | str] = list(value.shape)
        if value.shape:
            shares_batch = value.shape[:1] == first[:1] and not is_regions
            axes[0] = "batch" if shares_batch else f"{name}_batch"
        if self.dynamic_size and len(axes) >= 4 and not is_regions:
            prefix = "" if value.shape[-2:] == first[-2:] else f"{name}_"
            axes[-2:] = f"{prefix}height", f"{prefix}width"
        return axes

    def serialized(self, every_value: bool = False) -> bytes:
        declare = helper.make_tensor_value_info
        inputs = [declare(name, FLOAT, self.input_axes(name)) for name in self.flow.inputs]
        outputs = [declare(n, FLOAT, [None] * len(v.shape)) for n, v in self.outputs.items()]
        if every_value:
            names = {wire.name for wire in self.wires.values()}
            outputs = [declare(name, FLOAT, None) for name in names]
        builder = self._builder
        body = helper.make_graph(builder.nodes, self._name, inputs, outputs, builder.constants)
        model = helper.make_model(
            body,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="pycaffe_lite",
            producer_version=__version__,
        )
        return bytes(model.SerializeToString())
