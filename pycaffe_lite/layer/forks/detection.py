"""The output layers of SSD and YOLOv3. A row is (image, label, score, x1, y1, x2, y2)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from math import inf, prod

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.backend.memory import Array
from pycaffe_lite.errors import require
from pycaffe_lite.layer.builtin import at_least, between
from pycaffe_lite.layer.compute import Shapes
from pycaffe_lite.layer.host import HostLayer
from pycaffe_lite.layer.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2


def best_first(scores: Array, most: int = -1) -> Array:
    """A tie goes to the earlier one. A negative `most` keeps all."""
    order = np.argsort(-scores, kind="stable")
    return order if most < 0 else order[:most]


def _rows(image: int, labels: Array | int, scores: Array, boxes: Array) -> Array:
    rows = np.empty((len(scores), 7))
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3:] = image, labels, scores, boxes
    return rows


def _top_of(rows: list[Array], images: int) -> Sequence[Array]:
    """With no detection at all, each image gets a row of its number and six times -1."""
    found = np.concatenate([np.empty((0, 7)), *rows])
    if not len(found):
        found = np.full((images, 7), -1.0)
        found[:, 0] = np.arange(images)
    return [found[None, None]]


@register_layer("DetectionOutput")
class DetectionOutput(HostLayer):
    """From offsets, class scores and priors. It opens no file or window, whatever it is told."""

    blocks = ("detection_output_param",)
    unused_blocks = ("transform_param", "save_output_param")
    bottoms = between(3, 4)  # a fourth is the image, for SSD's own display

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (offsets, scores, priors) = self.layer_param.detection_output_param, bottom[:3]
        require(param.num_classes, "num_classes is missing or 0")
        require(param.nms_param.nms_threshold >= 0, "nms_threshold cannot be negative")
        require(0 < param.nms_param.eta <= 1, "eta must be over 0 and at most 1")
        self.sets = 1 if param.share_location else param.num_classes
        planes = (1, 2) if param.variance_encoded_in_target else (2,)
        is_table = (
            len(priors) >= 3 and priors[0] and priors[1] in planes and prod(priors[2:]) % 4 == 0
        )
        require(is_table, f"the priors must be (1, 2, 4 * boxes), not {priors}")
        self.count = count = prod(priors[2:]) // 4
        require(
            offsets
            and scores
            and offsets[0] == scores[0]
            and (prod(offsets[1:]), prod(scores[1:]))
            == (4 * count * self.sets, count * param.num_classes),
            f"{count} priors and {param.num_classes} classes do not suit "
            f"offsets of {offsets} and scores of {scores}",
        )
        self.top_k = param.nms_param.top_k if param.nms_param.HasField("top_k") else -1
        self.threshold = (
            param.confidence_threshold if param.HasField("confidence_threshold") else -inf
        )
        return [(1, 1, 1, 7)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param, images = self.layer_param.detection_output_param, len(bottom[0])
        priors = bottom[2][0].reshape(bottom[2].shape[1], self.count, 4).astype(float)
        offsets = bottom[0].reshape(images, self.count, self.sets, 4)
        scores = bottom[1].reshape(images, self.count, param.num_classes)
        found = []
        for image in range(images):
            passing = scores[image] > self.threshold
            labels = [
                x for x in np.flatnonzero(passing.any(axis=0)) if x != param.background_label_id
            ]
            rows = [np.empty((0, 7))]
            for label in labels:
                chosen = np.flatnonzero(passing[:, label])
                chosen = chosen[best_first(scores[image, chosen, label], self.top_k)]
                boxes, kept = self._suppress(
                    priors[:, chosen], offsets[image, chosen, label % self.sets]
                )
                rows.append(
                    _rows(image, int(label), scores[image, chosen[kept], label], boxes[kept])
                )
            every = np.concatenate(rows)
            found.append(every[np.sort(best_first(every[:, 2], param.keep_top_k))])
        return _top_of(found, images)

    def _suppress(self, priors: Array, offsets: Array) -> tuple[Array, Array]:
        param = self.layer_param.detection_output_param
        extra, nms = float(not param.normalized_bbox), param.nms_param
        scaled = offsets.astype(float) if param.variance_encoded_in_target else offsets * priors[1]
        boxes = _boxes.decode(
            np.ascontiguousarray(priors[0]), np.ascontiguousarray(scaled), param.code_type, extra
        )
        boxes = boxes.clip(0, 1) if param.clip else boxes
        return boxes, _boxes.suppress(boxes, nms.nms_threshold, extra, nms.eta, param.keep_top_k)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@register_layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(HostLayer):
    """Each bottom is a head. All classes and images are suppressed together, best first."""

    blocks = ("yolov3_detection_output_param",)
    bottoms = at_least(1)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, heads = self.layer_param.yolov3_detection_output_param, len(bottom)
        self.coordinates = 8 if param.gaussian_box else 4
        channels = param.num_box * (self.coordinates + 1 + param.num_classes)
        require(channels, "num_box is 0")
        for shape in bottom:
            require(
                all(image_size(shape)) and shape[:2] == (bottom[0][0], channels),
                f"a head needs {channels} channels: {shape}",
            )
        require(
            param.mask_group_num == heads,
            f"mask_group_num is {param.mask_group_num} for {heads} bottom(s)",
        )
        require(
            len(param.anchors_scale) >= heads and all(param.anchors_scale),
            "each head needs an anchors_scale",
        )
        require(
            len(param.mask) // heads >= param.num_box
            and 2 * max(param.mask) + 1 < len(param.biases),
            "each head needs num_box mask values, and each of those two biases",
        )
        return [(1, 1, 1, 7)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        rows = np.concatenate([self._candidates(index, head) for index, head in enumerate(bottom)])
        rows = rows[best_first(rows[:, 2])]
        just_under = math.nextafter(
            self.layer_param.yolov3_detection_output_param.nms_threshold, -inf
        )
        return _top_of(
            [rows[_boxes.suppress(np.ascontiguousarray(rows[:, 3:]), just_under)]], len(bottom[0])
        )

    def anchor_sizes(self, head: int) -> Array:
        """(boxes, 2), in cells."""
        param = self.layer_param.yolov3_detection_output_param
        first = head * (len(param.mask) // param.mask_group_num)
        anchors = np.array(param.mask[first : first + param.num_box])
        sizes = np.array(param.biases)[2 * anchors[:, None] + [0, 1]]
        return np.asarray(sizes / param.anchors_scale[head])

    def _candidates(self, index: int, head: Array) -> Array:
        param, (images, channels, height, width) = (
            self.layer_param.yolov3_detection_output_param,
            head.shape,
        )
        cells = head.reshape(
            images, param.num_box, channels // param.num_box, height, width
        ).transpose(0, 3, 4, 1, 2)
        presence = _sigmoid(cells[..., self.coordinates])
        if param.gaussian_box:  # each coordinate is followed by its uncertainty
            presence = presence * (1 - _sigmoid(cells[..., 1:8:2]).mean(axis=-1))
        scores = _sigmoid(cells[..., self.coordinates + 1 :]) * presence[..., None]
        image, y, x, box, label = np.nonzero(scores > param.confidence_threshold)
        raw = cells[image, y, x, box, : self.coordinates : self.coordinates // 4].astype(float)
        size = self.anchor_sizes(index)[box]
        centre = np.c_[x, y] + _sigmoid(raw[:, :2])
        priors = np.hstack([centre - size / 2, centre + size / 2]) / ([width, height] * 2)
        raw[:, :2] = 0
        boxes = _boxes.decode(
            np.ascontiguousarray(priors),
            np.ascontiguousarray(raw),
            caffe_pb2.PriorBoxParameter.CENTER_SIZE,
        )
        return _rows(0, label + 1, scores[image, y, x, box, label], boxes)
