"""Exporters of the detectors' layers."""

from __future__ import annotations

from math import inf

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import DOUBLE, FLOAT, INT, Builder, Wire, Wires, exports
from pycaffe_lite.layer.compute import Shapes
from pycaffe_lite.layer.forks.detection import DetectionOutput
from pycaffe_lite.layer.forks.prior_box import PriorBox
from pycaffe_lite.layer.forks.region_pooling import PSROIPooling, ROIPooling, mean_bins
from pycaffe_lite.proto.caffe_pb2 import PriorBoxParameter


@exports(PriorBox)
def _prior_box(onnx: Builder, layer: PriorBox, x: Wires, shapes: Shapes) -> Wire:
    if not onnx.dynamic_size:
        return onnx("Identity", layer.priors())
    cells, image = (onnx("Gather", each.sizes(), [3, 2, 3, 2]).cast(FLOAT) for each in x)
    if all(layer.fixed_image):
        image = onnx.constant(np.array(layer.fixed_image * 2, float))
    step = np.array(layer.fixed_step * 2) if all(layer.fixed_step) else image / cells
    rows, columns = (onnx.counting(x[0].sizes(axis, axis + 1)).cast(FLOAT) for axis in (2, 3))
    grid = rows.reshape(-1, 1, 1, 1) * [0.0, 1, 0, 1] + columns.reshape(-1, 1, 1) * [1.0, 0, 1, 0]
    corners = ((grid + layer.offsets) * step + layer.reaches) / image
    corners = onnx("Clip", corners, 0.0, 1.0) if layer.layer_param.prior_box_param.clip else corners
    return onnx(
        "Concat", corners, onnx("Expand", layer.variances, corners.sizes()), axis=0
    ).reshape(1, 2, -1)


def _decoded(onnx: Builder, layer: DetectionOutput, offsets: Wire, table: Wire) -> Wire:
    """(images * sets, priors, 4)"""
    param = layer.layer_param.detection_output_param
    table = table.cut(0, 0, 1).reshape(table.sizes(1, 2), -1, 4)
    offsets = onnx("Transpose", offsets.reshape(0, -1, layer.sets, 4), perm=[0, 2, 1, 3])
    priors, offsets = table.cut(0, 0, 1), offsets.reshape(-1, table.sizes(1))
    offsets = offsets if param.variance_encoded_in_target else offsets * table.cut(0, 1)
    low, sides = priors.cut(2, 0, 2), priors.cut(2, 2) - priors.cut(2, 0, 2)
    if param.code_type == PriorBoxParameter.CENTER_SIZE:
        centre, reach = (
            low + sides * (offsets.cut(2, 0, 2) + 0.5),
            sides * onnx("Exp", offsets.cut(2, 2)) * 0.5,
        )
        boxes = onnx("Concat", centre - reach, centre + reach, axis=2)
    elif param.code_type == PriorBoxParameter.CORNER_SIZE:
        boxes = priors + offsets * onnx("Concat", sides, sides, axis=2)
    else:
        boxes = priors + offsets
    return onnx("Clip", boxes, 0.0, 1.0) if param.clip else boxes


def _best_only(onnx: Builder, scores: Wire, most: int) -> Wire:
    """All but the `most` best along the last axis become -inf."""
    if most < 0:
        return scores
    values, places = onnx.several("TopK", 2, scores, onnx("Min", scores.sizes(-1), [most]))
    return onnx("ScatterElements", onnx("Expand", -inf, scores.sizes()), places, values, axis=-1)


@exports(DetectionOutput)
def _detection_output(onnx: Builder, layer: DetectionOutput, x: Wires, shapes: Shapes) -> Wire:
    param = layer.layer_param.detection_output_param
    if param.nms_param.eta != 1 or not param.normalized_bbox:
        raise UnsupportedError("ONNX's suppression has no eta, and no boxes in whole pixels")
    boxes, classes = _decoded(onnx, layer, x[0], x[2]), param.num_classes
    scores = onnx("Transpose", x[1].reshape(0, -1, classes), perm=[0, 2, 1])
    is_object = np.arange(classes)[:, None] != param.background_label_id
    scores = _best_only(onnx, onnx("Where", is_object, scores, -inf), layer.top_k)

    # Suppression lists (set of boxes, class within it, prior) by image, class and falling score.
    by_set = scores.reshape(-1, classes // layer.sets, scores.sizes(2))
    limits = [2**31 - 1], [min(param.nms_param.nms_threshold, 1.0)], [max(layer.threshold, -3e38)]
    chosen = onnx("NonMaxSuppression", boxes, by_set, *limits)
    kept = onnx(
        "ScatterND", onnx("Expand", -inf, by_set.sizes()), chosen, onnx("GatherND", by_set, chosen)
    )
    kept = _best_only(onnx, kept.reshape(x[1].sizes(0, 1), -1), param.keep_top_k)
    score = onnx("GatherND", kept.reshape(by_set.sizes()), chosen)

    group = chosen.cut(1, 0, 1) * (classes // layer.sets) + chosen.cut(1, 1, 2)
    names = onnx("Concat", group / classes, onnx("Mod", group, classes), axis=1).cast(FLOAT)
    corners = onnx("GatherND", boxes, onnx("Gather", chosen, [0, 2], axis=1))
    rows = onnx("Concat", names, onnx("Unsqueeze", score, [1]), corners, axis=1)
    rows = onnx("Compress", rows, score > -inf, axis=0)
    blanks = onnx.counting(x[1].sizes(0, 1)).cast(FLOAT).reshape(-1, 1) * np.eye(1, 7) + (
        np.eye(1, 7) - 1
    )
    blanks = onnx("Slice", blanks, [0], blanks.sizes(0, 1) * (rows.sizes(0, 1) < 1).cast(INT))
    return onnx("Unsqueeze", onnx("Concat", rows, blanks, axis=0), [0, 1])


@exports(ROIPooling)
def _roi_pooling(onnx: Builder, layer: ROIPooling, x: Wires, shapes: Shapes) -> Wire:
    return onnx(
        "MaxRoiPool", x[0], x[1].reshape(-1, 5), pooled_shape=layer.grid, spatial_scale=layer.scale
    )


@exports(PSROIPooling)
def _psroi_pooling(onnx: Builder, layer: PSROIPooling, x: Wires, shapes: Shapes) -> Wire:
    """A bin's sum is four look-ups in a table of running sums, which needs double precision."""
    bins, channels, regions = layer.grid[0], shapes[0][1], x[1].reshape(-1, 5, 1, 1)
    table = onnx("Pad", x[0], [0, 0, 1, 1, 0, 0, 0, 0]).cast(DOUBLE)
    table = onnx("CumSum", onnx("CumSum", table, 2), 3)

    def edges(axis: int, low: int) -> list[Wire]:
        index = np.arange(float(bins)).reshape(-1, *[1] * (3 - axis))
        ends = regions.cut(1, low, low + 1), regions.cut(1, low + 2, low + 3)
        found = onnx.formula(mean_bins, *ends, index, bins, layer.scale)
        return [
            onnx("Min", onnx("Max", edge.cast(INT), 0), x[0].sizes(axis, axis + 1))
            for edge in found
        ]

    (top, bottom), (left, right) = edges(2, 2), edges(3, 1)
    plane = regions.cut(1, 0, 1).cast(INT) * channels + np.arange(channels).reshape(-1, bins, bins)

    def corner(row: Wire, column: Wire) -> Wire:
        return onnx(
            "Gather", table.reshape(-1), (plane * table.sizes(2, 3) + row) * table.sizes(3) + column
        )

    total = corner(bottom, right) - corner(top, right) - (corner(bottom, left) - corner(top, left))
    return total.cast(FLOAT) / onnx("Max", ((bottom - top) * (right - left)).cast(FLOAT), 1.0)
