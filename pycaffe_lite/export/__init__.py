"""Writes a net as ONNX."""

from __future__ import annotations

from pycaffe_lite.errors import InvalidTypeError, import_extra, located, require
from pycaffe_lite.files import FilePath, replacing
from pycaffe_lite.net import Net
from pycaffe_lite.proto.wire import MAX_MESSAGE_BYTES


def export_onnx(net: Net, path: FilePath, *, dynamic_size: bool = False) -> None:
    """Write standard float32 operators, with a free batch and optionally free height and width.

    The file is kept only if ONNX Runtime gives our results for it.
    """
    if not isinstance(net, Net):
        raise InvalidTypeError(f"export_onnx takes a Net, not {type(net).__name__}")
    for module in "onnx", "onnxruntime":
        import_extra(module, "onnx")
    from pycaffe_lite.export import model, verify

    with located(net._graph.file):
        model.refuse_unsupported(net._graph)
        weights = sum(4 * blob.count for blobs in net.params.values() for blob in blobs)
        require(weights < MAX_MESSAGE_BYTES - 2**20, "an ONNX file holds 2 GiB at most")
        graph = net._graph.snapshot()
        translation = model.Translation(graph, dynamic_size)
        content = translation.serialized()
        verify.compare(graph, translation, content)
    with replacing(path) as partial:
        partial.write_bytes(content)
