"""Writes a net as ONNX.

model.py    translates a flow, by the exporters of the other files, and encodes it
builder.py  collects nodes
axes.py     which sizes are free, and which are known
verify.py   runs the result in ONNX Runtime, on the inputs of samples.py
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from pycaffe_lite.dnn.net import Net as DnnNet
from pycaffe_lite.errors import InvalidTypeError, import_extra, located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.flow.build import fed_by_caller, flow_of
from pycaffe_lite.graph.graph import Graph
from pycaffe_lite.ir.steps import Flow
from pycaffe_lite.net import Names, Net
from pycaffe_lite.proto import wire

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


def export_onnx(
    net: Net | DnnNet, path: FilePath, *, dynamic_size: bool = False, outputs: Names = None
) -> None:
    """Write standard float32 operators, with a free batch and optionally free height and width.

    It ends at the net's outputs, or at the blobs that `outputs` names; for a `dnn` net, at those
    layers. The file is written only if ONNX Runtime gives our results for it.
    """
    if not isinstance(net, (Net, DnnNet)):
        raise InvalidTypeError(f"export_onnx takes a Net, not {type(net).__name__}")
    import_extra("onnx", "onnx")
    _import_runtime()
    from pycaffe_lite.export import model, verify

    graph, blobs = (
        _ends_of_net(net, outputs) if isinstance(net, Net) else _ends_of_dnn(net, outputs)
    )
    with located(graph.file):
        require(blobs, "the net has no output")
        flow = flow_of(graph, blobs.values(), keeps_effects=False)
        flow.outputs = {name: flow.outputs[blob] for name, blob in blobs.items()}
        _drop_unread_feeds(flow, graph)
        translation = model.Translation(flow, graph.name or "net", dynamic_size)
        chunks = translation.encoded()
        require(wire.size_of(chunks) <= wire.MAX_MESSAGE_BYTES, "an ONNX file holds 2 GiB at most")
        verify.compare(translation, graph.dtype)
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(chunks)


def _import_runtime() -> None:
    """Unless told not to as it loads, ONNX Runtime reports its use to its maker."""
    is_chosen = NO_TELEMETRY in os.environ
    os.environ.setdefault(NO_TELEMETRY, "1")
    try:
        import_extra("onnxruntime", "onnx")
    finally:
        if not is_chosen:
            os.environ.pop(NO_TELEMETRY, None)


def _drop_unread_feeds(flow: Flow, graph: Graph) -> None:
    """Such as MemoryData's labels. A declared input stays, since programs feed all of those."""
    read = {value for step in flow.steps for value in step.inputs}
    for name in (name for node in fed_by_caller(graph) for name in node.message.top):
        if flow.inputs[name] not in read:
            del flow.inputs[name]
            flow.outputs.pop(name, None)


def _ends_of_net(net: Net, outputs: Names) -> tuple[Graph, dict[str, str]]:
    names = _usual_outputs(net) if outputs is None else net._wanted([], outputs)
    return net._graph, {name: name for name in names}


def _ends_of_dnn(net: DnnNet, outputs: Names) -> tuple[Graph, dict[str, str]]:
    """Each output has its layer's name, and a later top a number too."""
    layers: Sequence[str] = [outputs] if isinstance(outputs, str) else list(outputs or ())
    blobs = {}
    for layer in net.getUnconnectedOutLayersNames() if outputs is None else layers:
        for index, (_, blob) in enumerate(net._tops(layer)):
            blobs[f"{layer}.{index}" if index else layer] = blob
    return net._graph_for(blobs.values()), blobs


def _usual_outputs(net: Net) -> list[str]:
    """A net for OpenCV may end in Silence, which OpenCV reads as passing its bottoms on."""
    silences = (node for node in net._graph.nodes if node.message.type == "Silence")
    return net.outputs or [name for node in silences for name in node.message.bottom]
