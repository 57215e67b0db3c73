"""Exporters of the layers that move values. Sizes come from the graph, so that they stay free."""

from __future__ import annotations

import itertools

import numpy as np

from pycaffe_lite.export.builder import END, INT, Builder, Wire, Wires, exports
from pycaffe_lite.ir import forms
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.forks.rearranging import CropCenter, Permute, ShuffleChannel
from pycaffe_lite.layer.forks.resizing import Interp, Upsample
from pycaffe_lite.layer.stock.reshape import Flatten, Reshape
from pycaffe_lite.layer.stock.routing import Crop, Slice, Tile
from pycaffe_lite.layer.stock.selection import BatchReindex, Embed
from pycaffe_lite.layer.stock.sources import Parameter


@exports(forms.ShapedLike)
def _shaped_like(onnx: Builder, form: forms.ShapedLike, x: Wires, shapes: Shapes) -> Wire:
    return x[0].reshape(x[1].sizes())


@exports(forms.Concat)
def _join(onnx: Builder, form: forms.Concat, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Concat", *x, axis=form.axis)


@exports(Slice)
def _slice(onnx: Builder, layer: Slice, x: Wires, shapes: Shapes) -> Wires:
    if points := layer.layer_param.slice_param.slice_point:
        return [x[0].cut(layer.axis, *ends) for ends in itertools.pairwise([0, *points, END])]
    return onnx.several("Split", layer.top_count, x[0], axis=layer.axis)


@exports(Tile)
def _tile(onnx: Builder, layer: Tile, x: Wires, shapes: Shapes) -> Wire:
    return onnx(
        "Tile", x[0], [layer.view[1] if i == layer.axis else 1 for i in range(len(shapes[0]))]
    )


def _replaced(x: Wire, rank: int, start: int, stop: int, sizes: list[int]) -> Wire:
    return x.reshape(*[0] * start, *sizes, *([x.sizes(stop)] if stop < rank else []))


@exports(Reshape)
def _reshape(onnx: Builder, layer: Reshape, x: Wires, shapes: Shapes) -> Wire:
    return _replaced(
        x[0], len(shapes[0]), *layer.span, list(layer.layer_param.reshape_param.shape.dim)
    )


@exports(Flatten)
def _flatten(onnx: Builder, layer: Flatten, x: Wires, shapes: Shapes) -> Wire:
    return _replaced(x[0], len(shapes[0]), *layer.span, [-1])


@exports(Permute)
def _permute(onnx: Builder, layer: Permute, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Transpose", x[0], perm=layer.order)


@exports(ShuffleChannel)
def _shuffle(onnx: Builder, layer: ShuffleChannel, x: Wires, shapes: Shapes) -> Wire:
    return onnx("Transpose", x[0].reshape(0, *layer.view[1:3], -1), perm=layer.order).reshape(
        x[0].sizes()
    )


@exports(Crop)
def _crop(onnx: Builder, layer: Crop, x: Wires, shapes: Shapes) -> Wire:
    starts = [part.start for part in layer.region[layer.axis :]]
    axes = list(range(layer.axis, len(shapes[0])))
    return onnx("Slice", x[0], starts, x[1].sizes(layer.axis) + starts, axes)


@exports(CropCenter)
def _crop_center(onnx: Builder, layer: CropCenter, x: Wires, shapes: Shapes) -> Wire:
    cuts = [part.start for part in layer.region]
    return onnx("Slice", x[0], cuts, [-cut or END for cut in cuts])


@exports(Upsample)
def upsample(onnx: Builder, layer: Upsample, x: Wires, shapes: Shapes) -> Wire:
    leading = len(shapes[0]) - 2
    if not layer.unpools:
        scales = np.array([1] * leading + list(layer.scales), float)
        return onnx(
            "Resize",
            x[0],
            None,
            scales,
            mode="nearest",
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )
    size = x[0].sizes(leading) * layer.scales - np.array(layer.trims, int)
    size = onnx.constant(layer.fixed_size) if any(layer.fixed_size) else size
    shape = onnx.join(x[0].sizes(0, leading), size)
    blank, values, mask = (
        onnx("Flatten", t, axis=leading) for t in (onnx("Expand", 0.0, shape), *x)
    )
    return onnx("ScatterElements", blank, mask.cast(INT), values, axis=1).reshape(shape)


@exports(Interp)
def _interp(onnx: Builder, layer: Interp, x: Wires, shapes: Shapes) -> Wire:
    param, seen = layer.layer_param.interp_param, x[0]
    if param.pad_beg or param.pad_end:
        seen = onnx("Slice", seen, [-param.pad_beg] * 2, [param.pad_end or END] * 2, [2, 3])
    if x[1:]:
        size = x[1].sizes(2)
    elif layer.is_fixed:
        size = onnx.constant(layer.size)
    else:
        size = (seen.sizes(2) - 1) / param.shrink_factor * param.zoom_factor + 1
    shape = onnx.join(seen.sizes(0, 2), size)
    return onnx(
        "Resize",
        seen,
        None,
        None,
        shape,
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )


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
