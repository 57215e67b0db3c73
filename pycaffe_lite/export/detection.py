"""Exporters of the detectors' layers."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.errors import UnsupportedError
from pycaffe_lite.export.builder import FLOAT, Builder, Wire, Wires, exports
from pycaffe_lite.ir import forms
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.forks.detection.proposal import Proposal
from pycaffe_lite.layer.forks.detection.ssd_output import TextDetectionOutput
from pycaffe_lite.layer.forks.detection.yolo import Yolov3DetectionOutput
from pycaffe_lite.proto.caffe_pb2 import PriorBoxParameter

NOTHING = -3e38  # the score of a box that is out of the running


@exports(forms.Priors)
def _priors(onnx: Builder, form: forms.Priors, x: Wires, shapes: Shapes) -> Wire:
    if not onnx.dynamic_size:
        return onnx("Identity", form.values(shapes))
    cells, image = (onnx("Gather", each.sizes(), [3, 2, 3, 2]).cast(FLOAT) for each in x)
    if form.image:
        image = onnx.constant(np.array(form.image * 2, float))
    step = np.array(form.step * 2) if form.step else image / cells
    grid = onnx("Concat", *[_cells(onnx, x[0])] * 2, axis=3)
    offsets, reaches = np.hsplit(form.boxes, 2)
    corners = ((grid + offsets) * step + reaches) / image
    corners = onnx("Clip", corners, 0.0, 1.0) if form.clips else corners
    variances = onnx("Expand", form.variances, corners.sizes())
    return onnx("Concat", corners, variances, axis=0).reshape(1, 2, -1)


def _moved_by_centre(onnx: Builder, low: Wire, sides: Wire, offsets: Wire, axis: int) -> Wire:
    """Boxes whose centres and sides the offsets have changed. The coordinates lie along `axis`."""
    centre = low + sides * (offsets.cut(axis, 0, 2) + 0.5)
    reach = sides * onnx("Exp", offsets.cut(axis, 2)) * 0.5
    return onnx("Concat", centre - reach, centre + reach, axis=axis)


def _decoded(onnx: Builder, form: forms.Detect, offsets: Wire, priors: Wire, table: Wire) -> Wire:
    """(images * sets, priors, 4). The variances are the table's second plane."""
    offsets = offsets.reshape(0, -1, form.sets, 4)
    if form.sets > 1:
        offsets = onnx("Transpose", offsets, perm=[0, 2, 1, 3])
    offsets = offsets.reshape(-1, table.sizes(1))
    if form.has_variances:
        offsets = offsets * table.cut(0, 1)
    low = priors.cut(2, 0, 2)
    sides = priors.cut(2, 2) - low
    if form.code == PriorBoxParameter.CENTER_SIZE:
        return _moved_by_centre(onnx, low, sides, offsets, axis=2)
    if form.code == PriorBoxParameter.CORNER_SIZE:
        return priors + offsets * onnx("Concat", sides, sides, axis=2)
    return priors + offsets


def _boxes(onnx: Builder, form: forms.Detect, x: Wires) -> Wire:
    table = x[2].cut(0, 0, 1).reshape(x[2].sizes(1, 2), -1, 4)
    priors = table.cut(0, 0, 1)
    if form.moves_priors:
        priors = _decoded(onnx, form, x[4], priors, table)
    boxes = _decoded(onnx, form, x[0], priors, table)
    return onnx("Clip", boxes, 0.0, 1.0) if form.clips else boxes


def _scores(onnx: Builder, form: forms.Detect, x: Wires) -> Wire:
    """(images, classes, priors)"""
    scores = x[1].reshape(0, -1, form.classes)
    if form.objectness_threshold is not None:
        is_background = x[3].reshape(0, -1, 2).cut(2, 1) < form.objectness_threshold
        scores = onnx("Where", is_background, np.eye(1, form.classes), scores)
    return onnx("Transpose", scores, perm=[0, 2, 1])


def _filled(onnx: Builder, like: Wire, value: float) -> Wire:
    return onnx("Expand", [value], like.sizes())


def _best(onnx: Builder, scores: Wire, axis: int, most: int) -> list[Wire]:
    """The values and their places along the last axis, which is `axis`. Negative means all."""
    count = scores.sizes(axis) if most < 0 else onnx("Min", scores.sizes(axis), [most])
    return onnx.several("TopK", 2, scores, count, axis=axis)


def _best_only(onnx: Builder, scores: Wire, axis: int, most: int) -> Wire:
    if most < 0:
        return scores
    values, places = _best(onnx, scores, axis, most)
    return onnx("ScatterElements", _filled(onnx, scores, NOTHING), places, values, axis=axis)


def _survivors(
    onnx: Builder, boxes: Wire, scores: Wire, limits: tuple[int, int], overlap: float, least: float
) -> Wire:
    """Rows of (set of boxes, class, box), by set, class and falling score.

    `limits` has how many of a class go in and how many come out at most, or -1.
    """
    entering = limits[0]
    if least < 0:  # OpenCV takes no such threshold, so the ranks stand for the scores
        values, places = _best(onnx, scores, 2, entering)
        count = values.sizes(2)
        ranks = (count - onnx.counting(count)).cast(FLOAT)
        ranks = onnx("Where", values > max(least, NOTHING), ranks, 0.0)
        scores = onnx("ScatterElements", _filled(onnx, scores, 0.0), places, ranks, axis=2)
    else:
        scores = _best_only(onnx, scores, 2, entering)
    most = min((limit for limit in limits if limit >= 0), default=2**31 - 1)
    return onnx("NonMaxSuppression", boxes, scores, [most], [min(overlap, 1.0)], [max(least, 0.0)])


def _as_top(onnx: Builder, rows: Wire, images: Wire) -> Wire:
    """With no rows, each image gets one of its number and six times -1."""
    first = np.eye(1, 7)
    blanks = onnx.counting(images).cast(FLOAT).reshape(-1, 1) * first + (first - 1)
    count = rows.sizes(0, 1)
    end = count + images * (1 - onnx("Min", count, [1]))
    return onnx("Slice", onnx("Concat", rows, blanks, axis=0), [0], end, [0]).reshape(1, 1, -1, 7)


@exports(forms.Detect)
def _detect(onnx: Builder, form: forms.Detect, x: Wires, shapes: Shapes) -> Wire:
    if form.eta != 1 or form.counts_pixels:
        raise UnsupportedError("ONNX's suppression has no eta, and no boxes in whole pixels")
    classes = form.classes
    classes_per_set = classes // form.sets
    images = x[1].sizes(0, 1)
    boxes = _boxes(onnx, form, x)
    scores = _scores(onnx, form, x)
    is_background = np.arange(classes)[:, None] == form.background
    scores = onnx("Min", scores, np.where(is_background, NOTHING, -NOTHING))
    priors = scores.sizes(2)

    by_set = scores.reshape(-1, classes_per_set, priors)
    limits = form.top_k, form.keep_top_k
    chosen = _survivors(onnx, boxes, by_set, limits, form.nms_threshold, form.threshold)
    box_set, within, prior = (onnx("Gather", chosen, column, axis=1) for column in range(3))
    group = box_set * classes_per_set + within
    place = group * priors + prior
    flat = scores.reshape(-1)
    score = onnx("Gather", flat, place)
    kept = onnx("ScatterElements", _filled(onnx, flat, NOTHING), place, score, axis=0)
    kept = _best_only(onnx, kept.reshape(images, -1), 1, form.keep_top_k)
    is_kept = onnx("Gather", kept.reshape(-1), place) > NOTHING

    columns = [(group / classes).cast(FLOAT), onnx("Mod", group, classes).cast(FLOAT), score]
    corners = onnx("Gather", boxes.reshape(-1, 4), box_set * priors + prior)
    rows = onnx("Concat", *(onnx("Unsqueeze", each, [1]) for each in columns), corners, axis=1)
    return _as_top(onnx, onnx("Compress", rows, is_kept, axis=0), images)


@exports(TextDetectionOutput)
def _text(onnx: Builder, layer: TextDetectionOutput, x: Wires, shapes: Shapes) -> Wire:
    raise UnsupportedError("TextBoxes++'s outlines are not exported: end at its bottoms")


def _cells(onnx: Builder, features: Wire) -> Wire:
    """(height, width, 1, 2): each cell's x and y."""
    rows, columns = (onnx.counting(features.sizes(axis, axis + 1)).cast(FLOAT) for axis in (2, 3))
    return rows.reshape(-1, 1, 1, 1) * [0.0, 1] + columns.reshape(-1, 1, 1) * [1.0, 0]


def _yolo_candidates(onnx: Builder, layer: Yolov3DetectionOutput, index: int, head: Wire) -> Wire:
    """A row for each box, with its best class: that one would suppress all the others."""
    param = layer.layer_param.yolov3_detection_output_param
    count = layer.coordinates
    length = count + 1 + param.num_classes
    by_box = onnx("Transpose", head, perm=[0, 2, 3, 1]).reshape(-1, length)
    chances = onnx("Sigmoid", by_box)
    presence = chances.cut(1, count, count + 1)
    if param.gaussian_box:
        doubt = onnx("ReduceMean", onnx("Gather", chances, [1, 3, 5, 7], axis=1), axes=[1])
        presence = presence * (1.0 - doubt)
    scores = chances.cut(1, count + 1) * presence
    label = onnx("ArgMax", scores, axis=1).cast(FLOAT) + 1.0

    x, y, width, height = range(0, count, count // 4)
    shift = onnx("Gather", chances, [x, y], axis=1).reshape(head.sizes(0, 1), -1, param.num_box, 2)
    centre = (shift + _cells(onnx, head).reshape(-1, 1, 2)).reshape(-1, 2)
    growth = onnx("Exp", onnx("Gather", by_box, [width, height], axis=1))
    reach = (growth.reshape(-1, param.num_box, 2) * (layer.anchor_sizes(index) / 2)).reshape(-1, 2)
    grid = onnx("Gather", head.sizes(), [3, 2, 3, 2]).cast(FLOAT)
    corners = onnx("Concat", centre - reach, centre + reach, axis=1) / grid
    best = onnx("ReduceMax", scores, axes=[1])
    return onnx("Concat", label * 0.0, label, best, corners, axis=1)


@exports(Yolov3DetectionOutput)
def _yolo(onnx: Builder, layer: Yolov3DetectionOutput, x: Wires, shapes: Shapes) -> Wire:
    param = layer.layer_param.yolov3_detection_output_param
    if not 0 < param.nms_threshold <= 1:
        raise UnsupportedError("ONNX's suppression needs an nms_threshold over 0, and at most 1")
    heads = [_yolo_candidates(onnx, layer, index, head) for index, head in enumerate(x)]
    rows = onnx("Concat", *heads, axis=0)
    boxes = rows.cut(1, 3).reshape(1, -1, 4)
    scores = rows.cut(1, 2, 3).reshape(1, 1, -1)
    just_under = float(np.nextafter(np.float32(param.nms_threshold), 0))
    chosen = _survivors(onnx, boxes, scores, (-1, -1), just_under, param.confidence_threshold)
    return _as_top(onnx, onnx("Gather", rows, onnx("Gather", chosen, 2, axis=1)), x[0].sizes(0, 1))


@exports(Proposal)
def _proposal(onnx: Builder, layer: Proposal, x: Wires, shapes: Shapes) -> Wires:
    param = layer.param
    anchors = layer.anchors
    scores = onnx("Transpose", x[0].cut(1, len(anchors)), perm=[0, 2, 3, 1]).reshape(-1)
    deltas = onnx("Transpose", x[1], perm=[0, 2, 3, 1]).reshape(-1, len(anchors), 4)
    low = _cells(onnx, x[0]).reshape(-1, 1, 2) * float(param.feat_stride) + anchors[:, :2]
    sides = onnx.constant(anchors[:, 2:] - anchors[:, :2] + 1)
    boxes = _moved_by_centre(onnx, low, sides, deltas, axis=2).reshape(-1, 4)
    info = x[2].reshape(-1)
    boxes = onnx("Relu", onnx("Min", boxes, onnx("Gather", info, [1, 0, 1, 0]) - 1.0))
    # A side counts both of its ends.
    outlines = boxes + [0.0, 0, 1, 1]  # noqa: RUF005
    if layer.is_as_opencv:
        eligible = onnx("Where", scores > 0.0, scores, NOTHING)
    else:
        shorter = onnx("ReduceMin", outlines.cut(1, 2) - boxes.cut(1, 0, 2), axes=[1], keepdims=0)
        eligible = onnx(
            "Where", shorter < info.cut(0, 2, 3) * float(param.min_size), NOTHING, scores
        )
    most = param.post_nms_topn
    limits = param.pre_nms_topn or -1, most or -1
    candidates = outlines.reshape(1, -1, 4), eligible.reshape(1, 1, -1)
    chosen = _survivors(onnx, *candidates, limits, param.nms_thresh, NOTHING)
    rows = onnx("Concat", onnx("Pad", boxes, [0, 1, 0, 0]), scores.reshape(-1, 1), axis=1)
    rows = onnx("Gather", rows, onnx("Gather", chosen, 2, axis=1))
    if layer.is_as_opencv and most:
        rows = onnx("Pad", rows, [0, 0, most, 0]).cut(0, 0, most)
    return [rows.cut(1, 0, 5), rows.cut(1, 5)][: len(layer.layer_param.top)]
