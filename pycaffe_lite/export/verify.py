"""Runs an export in ONNX Runtime, beside the net that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

from pycaffe_lite.backend.memory import Array, DType
from pycaffe_lite.backend.steps import Flow, Step, Value
from pycaffe_lite.errors import InvalidInputError, UnsupportedError, located
from pycaffe_lite.export.model import Translation
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.freeze.opaque import run_layer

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


def _run_step(step: Step, given: list[Array], dtype: DType) -> list[Array]:
    """By the layer itself, so that the check does not rest on the form that was exported."""
    if isinstance(step, LayerStep):
        return run_layer(step.node, given, dtype)
    return [given[0].reshape(given[1].shape)]  # ShapedLike


def _run_flow(flow: Flow, feed: dict[str, Array], dtype: DType) -> dict[Value, Array]:
    arrays = {value: feed[name] for name, value in flow.inputs.items()}
    for step in flow.steps:
        results = _run_step(step, [arrays[value] for value in step.inputs], dtype)
        arrays.update(zip(step.outputs, results, strict=True))
    return arrays


def _trials(
    translation: Translation, dtype: DType
) -> Iterator[tuple[dict[str, Array], dict[Value, Array]]]:
    """The net's own shapes, and then others on the free axes if the net itself takes them."""
    random = np.random.default_rng(0)

    def grown(size: int, axis: Any) -> int:
        kinds = {"batch": 1, "height": GROWTH[0], "width": GROWTH[1]}
        return size + kinds.get(str(axis).rpartition("_")[2], 0)

    own = {name: value.shape for name, value in translation.flow.inputs.items()}
    other = {name: tuple(map(grown, own[name], translation.input_axes(name))) for name in own}
    for shapes in own, other:
        feed = {name: random.random(shape, np.float32) for name, shape in shapes.items()}
        try:
            expected = _run_flow(translation.flow, feed, dtype)
        except InvalidInputError as error:
            if shapes is own:
                raise
            if translation.dynamic_size and "no longer fits the weights" in str(error):
                with located(layer=error.layer):
                    raise UnsupportedError("its weights fix the height and width") from None
            return
        yield feed, expected


def compare(translation: Translation, model: bytes, dtype: DType) -> None:
    """Where outputs differ, each layer is tried on the same inputs. That names a faulty one, and
    clears a net in which rounding only tipped a tie, as it can among detections."""
    for feed, expected in _trials(translation, dtype):
        found = _run(model, feed)
        if all(_agree(expected[value], found[name]) for name, value in translation.outputs.items()):
            continue
        by_name = _run(translation.serialized(every_value=True), feed)
        theirs = {value: by_name[wire.name] for value, wire in translation.wires.items()}
        for step in translation.flow.steps:
            ours = _run_step(step, [theirs[value] for value in step.inputs], dtype)
            if not all(map(_agree, ours, (theirs[value] for value in step.outputs))):
                with located(layer=step.name):
                    raise UnsupportedError("its export gives other results in ONNX Runtime")
