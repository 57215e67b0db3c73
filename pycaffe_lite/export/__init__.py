"""Writes a net as ONNX."""

from __future__ import annotations

from pycaffe_lite.errors import InvalidTypeError, import_extra, located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.flow.build import flow_of
from pycaffe_lite.net import Names, Net
from pycaffe_lite.proto.wire import MAX_MESSAGE_BYTES


def export_onnx(
    net: Net, path: FilePath, *, dynamic_size: bool = False, outputs: Names = None
) -> None:
    """Write standard float32 operators, with a free batch and optionally free height and width.

    It ends at the net's outputs, or at the blobs that `outputs` names. The file is kept only
    if ONNX Runtime gives our results for it.
    """
    if not isinstance(net, Net):
        raise InvalidTypeError(f"export_onnx takes a Net, not {type(net).__name__}")
    for module in "onnx", "onnxruntime":
        import_extra(module, "onnx")
    from pycaffe_lite.export import model, verify

    graph = net._graph
    names = _usual_outputs(net) if outputs is None else net._wanted([], outputs)
    with located(graph.file):
        require(names, "the net has no output")
        weights = sum(4 * blob.count for blobs in net.params.values() for blob in blobs)
        require(weights < MAX_MESSAGE_BYTES - 2**20, "an ONNX file holds 2 GiB at most")
        flow = flow_of(graph, names, keeps_effects=False)
        translation = model.Translation(flow, graph.name or "net", dynamic_size)
        content = translation.serialized()
        verify.compare(translation, content, graph.dtype)
    with replacing(path) as partial:
        partial.write_bytes(content)


def _usual_outputs(net: Net) -> list[str]:
    """A net for OpenCV may end in Silence, which OpenCV reads as passing its bottoms on."""
    silences = (node for node in net._graph.nodes if node.message.type == "Silence")
    return net.outputs or [name for node in silences for name in node.message.bottom]
