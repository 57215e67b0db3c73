"""Runs an export in ONNX Runtime, beside the net that it came from."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator

import numpy as np
import onnxruntime

from pycaffe_lite.errors import InvalidInputError, UnsupportedError, WeightsMisfitError, located
from pycaffe_lite.export import samples
from pycaffe_lite.export.axes import own_sizes, with_sizes
from pycaffe_lite.export.model import Translation
from pycaffe_lite.flow.copy_layers import LayerCopier
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.freeze.opaque import run_layer
from pycaffe_lite.ir.memory import Array, DType
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.host import HostLayer

TOLERANCE = 1e-3  # of the largest magnitude
GROWTH = {"batch": 1, "steps": 2, "height": 32, "width": 64}  # for the trial at other sizes
SHARE_OF_BOXES = 0.9  # since rounding tips ties among boxes
SILENT = 4

Arrays = dict[Value, Array]


def compare(translation: Translation, dtype: DType) -> None:
    """Where results differ, each layer is tried on the same inputs. That names a faulty one, and
    clears a net in which rounding only tipped a tie."""
    check = _Check(translation, dtype)
    for feed, expected in check.trials():
        found = _run_export(translation, feed, expected)
        if not all(_agree(expected[value], found[value]) for value in expected):
            check.each_layer(feed)
        check.detectors(feed | expected)


def _run_export(translation: Translation, feed: Arrays, wanted: Collection[Value]) -> Arrays:
    if not wanted:  # the net hands its inputs on
        return {}
    model, weights = translation.for_checking(wanted)
    inputs = {name: feed[value] for name, value in translation.inputs.items()}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = SILENT
    options.enable_cpu_mem_arena = False
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        names = [translation.wires[value].name for value in wanted]
        return dict(zip(wanted, session.run(names, inputs | weights), strict=True))
    except Exception as error:  # its errors share no base
        raise UnsupportedError(f"ONNX Runtime cannot run the export: {error}") from None


def _agree(ours: Array, theirs: Array) -> bool:
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=1e-30)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, TOLERANCE * scale, True)


def _same_boxes(ours: Array, theirs: Array) -> bool:
    """In any order, and nearly all."""
    ours, theirs = (rows.reshape(-1, rows.shape[-1]) for rows in (ours, theirs))
    allowed = TOLERANCE * np.abs(ours).max(axis=0, initial=1)
    found = sum(np.isclose(theirs, row, 0, allowed, True).all(axis=1).any() for row in ours)
    return bool(found >= SHARE_OF_BOXES * max(len(ours), len(theirs)))


def _is_detector(step: Step) -> bool:
    layer = step.node.layer if isinstance(step, LayerStep) else None
    return isinstance(layer, HostLayer) and layer.shape_depends_on_data


def _require_same(step: Step, ours: list[Array], theirs: Arrays) -> None:
    for array, value in zip(ours, step.outputs, strict=True):
        if not (_same_boxes if _is_detector(step) else _agree)(array, theirs[value]):
            with located(layer=step.name):
                raise UnsupportedError("its export gives other results in ONNX Runtime")


class _Check:
    def __init__(self, translation: Translation, dtype: DType) -> None:
        self._translation = translation
        self._flow = flow = translation.flow
        self._dtype = dtype
        self._random = np.random.default_rng(0)
        # A softmax that saturates, or a detector that finds nothing, hides what came before it.
        watched = set(translation.outputs.values())
        for step in flow.steps:
            if _is_detector(step) or not set(step.outputs).isdisjoint(flow.outputs.values()):
                watched.update(step.inputs)
        self._watched = watched.difference(flow.inputs.values())

    def _run_step(self, step: Step, given: list[Array]) -> list[Array]:
        """By the layer itself, so that the check does not rest on the form that was exported.

        A copy runs, which leaves neither a state nor its arrays behind.
        """
        if not isinstance(step, LayerStep):
            return [given[0].reshape(given[1].shape)]  # ShapedLike
        copier = LayerCopier([step.node], self._dtype, copies_weights=False)
        with located(layer=step.name):
            copied = copier.copy(step.node, [array.shape for array in given])
        return run_layer(copied, given, self._dtype)

    def _run_flow(self, shapes: dict[Value, Shape], draw: Callable[[Shape], Array]) -> Arrays:
        """The inputs, each made when a step first reads it, and the watched values."""
        arrays: Arrays = {}
        readers = Counter(value for step in self._flow.steps for value in step.inputs)
        for step in self._flow.steps:
            layer = step.node.layer if isinstance(step, LayerStep) else None
            given = [arrays[v].shape if v in arrays else shapes[v] for v in step.inputs]
            for position, value in enumerate(step.inputs):
                if value not in arrays:
                    sample = samples.particular(layer, position, given, self._random)
                    arrays[value] = np.asarray(
                        draw(shapes[value]) if sample is None else sample, "f"
                    )
            results = self._run_step(step, [arrays[value] for value in step.inputs])
            arrays.update(zip(step.outputs, results, strict=True))
            for value in step.inputs:
                readers[value] -= 1
                if not readers[value] and value not in self._watched and value not in shapes:
                    del arrays[value]
        unread = {v: np.zeros(shape, np.float32) for v, shape in shapes.items() if v not in arrays}
        return arrays | unread

    def _trial(self, shapes: dict[Value, Shape], spread: float) -> tuple[Arrays, Arrays]:
        """Inputs of both signs, or from 0 to 1 if the net has no use for those."""
        random = self._random
        try:
            arrays = self._run_flow(
                shapes, lambda shape: random.standard_normal(shape, "f") * spread
            )
            is_usable = all(np.isfinite(arrays[value]).all() for value in self._watched)
        except InvalidInputError:
            is_usable = False
        if not is_usable:
            arrays = self._run_flow(shapes, lambda shape: random.random(shape, "f"))
        return {v: arrays[v] for v in shapes}, {v: arrays[v] for v in self._watched}

    def trials(self) -> Iterator[tuple[Arrays, Arrays]]:
        """Numbers like pixels at the net's own shapes, and then small ones at other shapes."""
        axes = {value: self._translation.axes[value] for value in self._flow.inputs.values()}
        yield self._trial({value: value.shape for value in axes}, samples.PIXEL_SPREAD)
        own = own_sizes(axes)
        sizes = {name: size + GROWTH[name.rpartition("_")[2]] for name, size in own.items()}
        try:
            trial = self._trial({value: with_sizes(each, sizes) for value, each in axes.items()}, 1)
        except InvalidInputError as error:
            if self._translation.dynamic_size and isinstance(error, WeightsMisfitError):
                with located(layer=error.layer):
                    raise UnsupportedError("its weights fix the height and width") from None
            trial = self._trial({value: value.shape for value in axes}, 1)
        yield trial

    def each_layer(self, feed: Arrays) -> None:
        made = [value for step in self._flow.steps for value in step.outputs]
        theirs = feed | _run_export(self._translation, feed, made)
        for step in itertools.filterfalse(_is_detector, self._flow.steps):
            _require_same(step, self._run_step(step, [theirs[v] for v in step.inputs]), theirs)

    def detectors(self, arrays: Arrays) -> None:
        """Each alone, on bottoms in which it finds something."""
        for step in filter(_is_detector, self._flow.steps):
            assert isinstance(step, LayerStep)
            real = [arrays[value] for value in step.inputs]
            crafted = samples.finding_boxes(step.node.layer, real, self._random) or real
            given = [np.asarray(array, np.float32) for array in crafted]
            alone = LayerStep(step.name, [Value(array.shape) for array in given], step.outputs)
            alone.take(step.node)
            flow = Flow(_numbered("x", alone.inputs), _numbered("y", alone.outputs), [alone])
            translation = Translation(flow, step.name, self._translation.dynamic_size)
            feed = dict(zip(alone.inputs, given, strict=True))
            theirs = _run_export(translation, feed, alone.outputs)
            _require_same(step, self._run_step(step, given), theirs)


def _numbered(prefix: str, values: list[Value]) -> dict[str, Value]:
    return {f"{prefix}{index}": value for index, value in enumerate(values)}
