"""Which sizes an export leaves free, and what follows from them for each value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export.builder import Axes
from pycaffe_lite.flow.layer_step import LayerStep
from pycaffe_lite.ir.steps import Flow, Step, Value
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.forks.detection.region_pooling import RegionLayer
from pycaffe_lite.layer.stock.recurrent import Recurrent

IMAGE_AXES = "height", "width"
Sizes = dict[str, int]


def _layer_of(step: Step) -> object:
    return step.node.layer if isinstance(step, LayerStep) else None


def _sequence_axes(layer: Recurrent, position: int, shape: Shape, dynamic_size: bool) -> Axes:
    if position < 2:
        return "steps" if dynamic_size else shape[0], "batch", *shape[2:]
    is_static = position == 2 and layer.has_static
    return ("batch", *shape[1:]) if is_static else (1, "batch", *shape[2:])


def _input_axes(flow: Flow, name: str, dynamic_size: bool) -> Axes:
    """Inputs that agree with the first on a size share its name for it."""
    value = flow.inputs[name]
    first = next(iter(flow.inputs.values())).shape
    is_regions = False
    for step in (step for step in flow.steps if value in step.inputs):
        layer = _layer_of(step)
        position = step.inputs.index(value)
        if isinstance(layer, Recurrent):
            return _sequence_axes(layer, position, value.shape, dynamic_size)
        is_regions |= isinstance(layer, RegionLayer) and position == 1
    axes: list[int | str] = list(value.shape)
    if value.shape:
        shares_batch = value.shape[:1] == first[:1] and not is_regions
        axes[0] = "batch" if shares_batch else f"{name}_batch"
    if dynamic_size and len(axes) >= 4 and not is_regions:
        prefix = "" if value.shape[-2:] == first[-2:] else f"{name}_"
        axes[-2:] = (prefix + axis for axis in IMAGE_AXES)
    return tuple(axes)


def _results(step: Step, given: list[Shape], rows: int) -> list[Shape]:
    """`rows` is how many boxes each detector is taken to find."""
    layer = _layer_of(step)
    if isinstance(layer, HostLayer):
        shapes = layer.resolved_copy(given)[1]
        if not layer.shape_depends_on_data:
            return list(shapes)
        return [(*shape[:-2], shape[-2] * rows, shape[-1]) for shape in shapes]
    if isinstance(step, LayerStep):
        assert step.node.computer
        return list(step.node.computer.resolved_for(given)[1])
    return given[1:]  # ShapedLike


def _shapes(flow: Flow, inputs: Mapping[Value, Axes], sizes: Sizes) -> dict[Value, Shape]:
    shapes = {value: with_sizes(axes, sizes) for value, axes in inputs.items()}
    for step in flow.steps:
        results = _results(step, [shapes[value] for value in step.inputs], sizes[""])
        shapes.update(zip(step.outputs, results, strict=False))
    return shapes


def with_sizes(axes: Axes, sizes: Sizes) -> Shape:
    return tuple(axis if isinstance(axis, int) else sizes[axis or ""] for axis in axes)


def own_sizes(inputs: Mapping[Value, Axes]) -> Sizes:
    pairs = (pair for value, axes in inputs.items() for pair in zip(axes, value.shape, strict=True))
    return {axis: size for axis, size in pairs if isinstance(axis, str)}


def _other_sizes(own: Sizes) -> Iterator[Sizes]:
    """Large steps too, since strides hide small ones, and since some nets take only multiples."""
    for name, size in own.items():
        for other in size + 1, size * 2, size + 256:
            yield own | {name: other}
    yield {name: size * 2 for name, size in own.items()}
    yield {name: size * (1 + (name in ("width", "steps"))) for name, size in own.items()}


def axes_of(flow: Flow, dynamic_size: bool, is_fixed: bool) -> dict[Value, Axes]:
    """By resolving the layers at other sizes. The name "" stands for the count of boxes."""
    inputs = {value: _input_axes(flow, name, dynamic_size) for name, value in flow.inputs.items()}
    own = own_sizes(inputs)
    differ_in_batch = any(with_sizes(axes, own) != value.shape for value, axes in inputs.items())
    if is_fixed or differ_in_batch:
        inputs = {value: value.shape for value in inputs}
        own = {}
    own[""] = 1
    trials = [(own, _shapes(flow, inputs, own))]
    for sizes in _other_sizes(own):
        with suppress(CaffeError):
            trials.append((sizes, _shapes(flow, inputs, sizes)))
    free = {name: [sizes[name] for sizes, _ in trials] for name in own if name}

    def axis_of(seen: tuple[int, ...]) -> int | str | None:
        if len(set(seen)) == 1:
            return seen[0]
        return next((name for name, sizes in free.items() if sizes == list(seen)), None)

    found: dict[Value, Axes] = {}
    for value in trials[0][1]:
        seen = zip(*(shapes[value] for _, shapes in trials), strict=True)
        found[value] = tuple(map(axis_of, seen))
    return found | (inputs if dynamic_size else {})
