"""Exporters of the layers that move values. Sizes come from the graph, so that they stay free."""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import BOOL, END, INT, Builder, Wire, Wires, exports
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.forms import ShapeRule, Size, copied
from pycaffe_lite.ir.resampling import Side, aligned_bilinear, nearest
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.forks.resizing import Upsample
from pycaffe_lite.layer.stock.reshape import View
from pycaffe_lite.layer.stock.routing import Tile
from pycaffe_lite.layer.stock.selection import BatchReindex, Embed
from pycaffe_lite.layer.stock.sources import Parameter

# The orders in which a pixel shuffle puts its six axes, with where it has its two blocks' sides.
DEPTH_TO_SPACE = {(0, 1, 4, 2, 5, 3): ("CRD", 2), (0, 3, 4, 1, 5, 2): ("DCR", 1)}


def _size(onnx: Builder, size: Size, source: Wire) -> Wire | int:
    if not size.axes:
        return size.times // size.over
    result = functools.reduce(operator.mul, (source.sizes(axis, axis + 1) for axis in size.axes))
    if size.times != 1:
        result = result * size.times
    return result if size.over == 1 else result / size.over


def _reshaped(onnx: Builder, x: Wire, own: ShapeRule, wanted: ShapeRule, source: Wire) -> Wire:
    """`x` has the shape `own`. Both rules are of the shape of `source`.

    Sizes are left to Reshape's own 0 and -1 where they can be, since OpenCV reads few others.
    """
    if wanted == own:
        return x
    sizes: dict[int, Wire | int] = {
        axis: 0 for axis, size in enumerate(wanted) if size.axes and own[axis : axis + 1] == (size,)
    }

    def difficulty(axis: int) -> tuple[bool, int]:
        axes = wanted[axis].axes
        return not all(source.knows(each) for each in axes), len(axes)

    if derived := [axis for axis, size in enumerate(wanted) if size.axes and axis not in sizes]:
        sizes[max(derived, key=difficulty)] = -1
    parts = (sizes[i] if i in sizes else _size(onnx, size, source) for i, size in enumerate(wanted))
    return x.reshape(*parts)


@exports(forms.View)
def _view(onnx: Builder, form: forms.View, x: Wires, shapes: Shapes) -> Wire:
    assert form.sizes is not None
    return _reshaped(onnx, x[0], copied(range(len(shapes[0]))), form.sizes, x[0])


@exports(View)
def _view_without_a_rule(onnx: Builder, layer: View, x: Wires, shapes: Shapes) -> Wire:
    """By the rule that holds at this size."""
    return _view(onnx, layer.view, x, shapes)


@exports(forms.Permute)
def permute(onnx: Builder, form: forms.Permute, x: Wires, shapes: Shapes) -> Wire:
    if form.order in DEPTH_TO_SPACE and len(shapes[0]) == 4:
        mode, axis = DEPTH_TO_SPACE[form.order]
        return onnx("DepthToSpace", x[0], blocksize=form.seen[axis].times, mode=mode)
    seen = _reshaped(onnx, x[0], copied(range(len(shapes[0]))), form.seen, x[0])
    moved = onnx("Transpose", seen, perm=form.order) if form.order else seen
    return _reshaped(onnx, moved, tuple(form.seen[axis] for axis in form.order), form.sizes, x[0])


@exports(forms.ShapedLike)
def _shaped_like(onnx: Builder, form: forms.ShapedLike, x: Wires, shapes: Shapes) -> Wire:
    return x[0].reshape(x[1].sizes())


@exports(forms.Concat)
def _concat(onnx: Builder, form: forms.Concat, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Concat", *x, axis=form.axis)


@exports(forms.Slice)
def _slice(onnx: Builder, form: forms.Slice, x: Wires, shapes: Shapes) -> Wires:
    if form.points:
        return [x[0].cut(form.axis, *ends) for ends in itertools.pairwise([0, *form.points, END])]
    return onnx.several("Split", form.parts, x[0], axis=form.axis)


@exports(Tile)
def _tile(onnx: Builder, layer: Tile, x: Wires, shapes: Shapes) -> Wire:
    return onnx(
        "Tile", x[0], [layer.view[1] if i == layer.axis else 1 for i in range(len(shapes[0]))]
    )


@exports(forms.Crop)
def _crop(onnx: Builder, form: forms.Crop, x: Wires, shapes: Shapes) -> Wire:
    starts = list(form.offsets[form.axis :])
    stops = x[1].sizes(form.axis) + starts if x[1:] else [-cut or END for cut in starts]
    return onnx("Slice", x[0], starts, stops, list(range(form.axis, len(shapes[0]))))


@exports(Upsample)
def _unpool(onnx: Builder, layer: Upsample, x: Wires, shapes: Shapes) -> Wire:
    """With a mask."""
    leading = len(shapes[0]) - 2
    size = x[0].sizes(leading) * layer.scales - np.array(layer.trims, int)
    size = onnx.constant(layer.fixed_size) if any(layer.fixed_size) else size
    shape = onnx.join(x[0].sizes(0, leading), size)
    blank, values, mask = (
        onnx("Flatten", t, axis=leading) for t in (onnx("Expand", 0.0, shape), *x)
    )
    return onnx("ScatterElements", blank, mask.cast(INT), values, axis=1).reshape(shape)


def _side(side: Side, old: Wire) -> Wire | int:
    return (old - side.less) / side.over * side.times + side.plus if side.times else side.plus


def _by_taps(onnx: Builder, form: forms.Resize, y: Wire, shapes: Shapes) -> Wire:
    """For the samplings that ONNX's Resize lacks."""
    if onnx.dynamic_size:
        raise UnsupportedError("its export holds its sizes, which therefore cannot be free")
    rows, columns = form.taps(shapes[0], form.result_shapes(shapes)[0])
    for axis, indices, weights in (3, *columns), (2, rows.indices, rows.weights[..., None]):
        taken = onnx("Gather", y, indices.astype(int), axis=axis)
        # A NaN that has no weight does no harm.
        terms = onnx("Where", onnx.constant(weights).cast(BOOL), taken * weights, 0.0)
        y = onnx("ReduceSum", terms, [axis], keepdims=0)
    return y


@exports(forms.Resize)
def _resize(onnx: Builder, form: forms.Resize, x: Wires, shapes: Shapes) -> Wire:
    image = x[0]
    if form.sampling is nearest and form.sides:
        scales = np.array([1] * (len(shapes[0]) - 2) + [side.times for side in form.sides], float)
        settings = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return onnx("Resize", image, None, scales, mode="nearest", **settings)
    if form.sampling is not aligned_bilinear:
        return _by_taps(onnx, form, image, shapes)
    start, end = form.margins
    if start or end:
        image = onnx("Slice", image, [start] * 2, [-end or END] * 2, [2, 3])
    if form.sides:
        old = (x[0].sizes(axis, axis + 1) - (start + end) for axis in (2, 3))
        size = onnx.join(*map(_side, form.sides, old))
    else:
        size = x[1].sizes(2)
    shape = onnx.join(x[0].sizes(0, 2), size)
    settings = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return onnx("Resize", image, None, None, shape, **settings)


@exports(Parameter)
def _parameter(onnx: Builder, layer: Parameter, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Identity", *onnx.parameters(layer.weights[0].data))


@exports(Embed)
def _embed(onnx: Builder, layer: Embed, x: Wires, shapes: Shapes) -> Wire:
    table, *biases = onnx.parameters(*(pair.data for pair in layer.weights))
    rows = onnx("Gather", table, x[0].cast(INT))
    return rows + biases[0] if biases else rows


@exports(BatchReindex)
def _batch_reindex(onnx: Builder, layer: BatchReindex, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Gather", x[0], x[1].cast(INT))
