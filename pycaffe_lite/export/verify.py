"""Runs an export in ONNX Runtime, beside the net that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import InvalidInputError, UnsupportedError, located
from pycaffe_lite.export.model import Translation
from pycaffe_lite.graph.graph import Graph

TOLERANCE = 1e-3  # of the largest magnitude
GROWTH = 32, 64  # of height and width, for the trial at another size
SILENT = 4


def _run(model: bytes, feed: dict[str, Array]) -> dict[str, Array]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = SILENT
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, feed), strict=True))
    except Exception as error:  # its errors share no base
        raise UnsupportedError(f"ONNX Runtime cannot run the export: {error}") from None


def _agree(ours: Array, theirs: Array) -> bool:
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=1e-30)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, TOLERANCE * scale, True)


def _trials(graph: Graph, translation: Translation) -> Iterator[dict[str, Array]]:
    """The net's own shapes, and then others on the free axes if the net itself takes them."""
    random = np.random.default_rng(0)

    def grown(size: int, axis: Any) -> int:
        kinds = {"batch": 1, "height": GROWTH[0], "width": GROWTH[1]}
        return size + kinds.get(str(axis).rpartition("_")[2], 0)

    own = {blob: blob.shape for blob in graph.inputs}
    other = {blob: tuple(map(grown, blob.shape, translation.input_axes(blob))) for blob in own}
    for shapes in own, other:
        feed = {graph.names[b]: random.random(shape, np.float32) for b, shape in shapes.items()}
        try:
            for blob, values in zip(shapes, feed.values(), strict=True):
                blob.reshape(values.shape)
                blob._load(values)
            graph.forward()
        except InvalidInputError as error:
            if shapes is own:
                raise
            if translation.dynamic_size and "no longer fits the weights" in str(error):
                with located(layer=error.layer):
                    raise UnsupportedError("its weights fix the height and width") from None
            return
        yield feed


def compare(graph: Graph, translation: Translation, model: bytes) -> None:
    """Where outputs differ, each layer is tried on the same inputs. That names a faulty one, and
    clears a net in which rounding only tipped a tie, as it can among detections."""
    for feed in _trials(graph, translation):
        found = _run(model, feed)
        if all(_agree(blob.const_data, found[name]) for name, blob in translation.outputs.items()):
            continue
        found = _run(translation.serialized(every_top=True), feed)
        for node, (bottom, top) in translation.wiring.items():
            for blob, wire in zip(node.bottom, bottom, strict=True):
                blob.reshape(found[wire.name].shape)
                blob._load(found[wire.name])
            node.forward()
            if not all(
                _agree(b.const_data, found[w.name]) for b, w in zip(node.top, top, strict=True)
            ):
                with located(layer=node.name):
                    raise UnsupportedError("its export gives other results in ONNX Runtime")
