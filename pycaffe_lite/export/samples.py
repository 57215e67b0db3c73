"""Inputs that exercise a net: random numbers, unless a layer needs something particular."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import numpy as np
from numpy.random import Generator

from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.forks.detection.proposal import Proposal
from pycaffe_lite.layer.forks.detection.region_pooling import RegionLayer
from pycaffe_lite.layer.forks.detection.ssd_output import DetectionOutput
from pycaffe_lite.layer.forks.detection.yolo import Yolov3DetectionOutput
from pycaffe_lite.layer.stock.recurrent import Recurrent
from pycaffe_lite.layer.stock.selection import BatchReindex, Embed

PIXEL_SPREAD = 50.0
CANDIDATES = 200  # boxes that pass the threshold: enough to overlap, and few enough to be quick
SHARE_CONTINUED = 0.75


def particular(
    layer: object, position: int, shapes: Sequence[Shape], random: Generator
) -> Array | None:
    """For a bottom that holds indices, flags or coordinates. None for any other."""
    shape = shapes[position]
    if isinstance(layer, Embed):
        return random.integers(layer.layer_param.embed_param.input_dim, size=shape)
    if isinstance(layer, BatchReindex) and position == 1:
        return random.integers(shapes[0][0], size=shape)
    if isinstance(layer, Recurrent) and position == 1:
        flags = random.random(shape) < SHARE_CONTINUED
        flags[0] = False  # an export starts afresh
        return flags
    if isinstance(layer, Proposal) and position == 2:
        sides = np.multiply(shapes[0][2:], layer.param.feat_stride)
        return np.resize([*sides, 1], shape)
    if isinstance(layer, RegionLayer) and position == 1:
        images, _, height, width = shapes[0]
        corners = np.sort(random.random((shape[0], 2, 2)), axis=1) * (width, height) / layer.scale
        owners = random.integers(images, size=shape[0])
        return np.column_stack([owners, corners.reshape(-1, 4)]).reshape(shape)
    return None


def finding_boxes(layer: object, given: Sequence[Array], random: Generator) -> list[Array] | None:
    """Bottoms of the same shapes on which a detector finds many boxes, some of which overlap."""
    shapes = [array.shape for array in given]
    if isinstance(layer, DetectionOutput):
        form = layer.detection
        least = form.threshold if form.threshold > -inf else 0
        scores = np.full(shapes[1], least - 1.0)
        count = min(CANDIDATES * form.classes, scores[0].size)  # neighbouring priors overlap
        passing = random.random((len(scores), count)) * 2 - 1
        scores.reshape(len(scores), -1)[:, scores[0].size - count :] = least + passing
        return [random.normal(size=shapes[0]), scores, *given[2:]]
    if isinstance(layer, Yolov3DetectionOutput):
        heads = [random.normal(size=shape) for shape in shapes]
        for head in heads:
            by_box = head.reshape(
                len(head),
                layer.layer_param.yolov3_detection_output_param.num_box,
                -1,
                *head.shape[2:],
            )
            by_box[:, :, layer.coordinates] = -20  # nothing is there, except in one corner
            by_box[:, :, layer.coordinates, :2, :2] = 3
        return heads
    if isinstance(layer, Proposal):
        info = particular(layer, 2, shapes, random)
        assert info is not None
        return [random.random(shapes[0]), random.normal(size=shapes[1]) / 4, info]
    return None
