"""YOLO's output layers, and the loss of its third version."""

from __future__ import annotations

import math
from collections.abc import Sequence
from math import inf, prod

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.data.geometry import overlaps
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import at_least, exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer, HostLoss
from pycaffe_lite.layer.forks.detection.boxes import best_first, detection_rows, top_of
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2

TRUTH_COLUMNS = 5  # class, centre, size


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
        return top_of(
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
        return detection_rows(0, label + 1, scores[image, y, x, box, label], boxes)


def _corners(boxes: Array) -> Array:
    """From centres and sizes."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


class Yolov2DetectionOutput(HostLayer):
    """A row ends in a centre and a size. Suppression goes in the cells' order, not by score."""

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.detection_output_param
        require(param.num_classes and param.coords == 4, "it needs num_classes, and coords of 4")
        require(len(param.biases) >= 2 * param.num_box > 0, "each box needs two biases")
        wanted = param.num_box * (5 + param.num_classes), param.side, param.side
        require(bottom[0][1:] == wanted, f"these settings need {wanted}, not {bottom[0][1:]}")
        return [(1, 1, 1, 7)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param = self.layer_param.detection_output_param
        sizes = np.reshape(param.biases[: 2 * param.num_box], (-1, 2))
        just_under = math.nextafter(param.nms_threshold, -inf)
        found = []
        for image, head in enumerate(bottom[0].astype(float)):
            cells = head.reshape(param.num_box, -1, param.side, param.side).transpose(2, 3, 0, 1)
            classes = cells[..., 5:]
            best = 1 / np.exp(classes - classes.max(axis=-1, keepdims=True)).sum(axis=-1)
            scores = _sigmoid(cells[..., 4]) * best
            y, x, box = chosen = np.nonzero(scores >= param.confidence_threshold)
            raw = cells[chosen]
            boxes = np.c_[np.c_[x, y] + _sigmoid(raw[:, :2]), np.exp(raw[:, 2:4]) * sizes[box]]
            boxes /= param.side
            rows = detection_rows(image, raw[:, 5:].argmax(axis=1), scores[chosen], boxes)
            found.append(rows[_boxes.suppress(_corners(boxes).clip(0, 1), just_under)])
        return top_of(found, len(bottom[0]))


@register_layer("Yolov3")
class Yolov3(HostLoss):
    """MobileNet-YOLO's loss for one head. As in Darknet, its gradient is the errors themselves."""

    blocks = ("yolov3_param",)
    bottoms = exactly(2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (scores, labels) = self.layer_param.yolov3_param, bottom
        channels = param.num * (5 + param.num_class)
        require(all(image_size(scores)) and scores[1] == channels, f"it needs {channels} channels")
        has_anchors = len(param.mask) >= param.num > 0 and 2 * max(param.mask) + 1 < len(
            param.biases
        )
        require(has_anchors, "it needs `num` mask values, and each of those two biases")
        require(param.anchors_scale, "anchors_scale is 0")
        fits = labels[:1] == scores[:1] and prod(labels[1:]) % TRUTH_COLUMNS == 0
        require(fits and scores[0], f"the labels must be ({scores[0]}, 1, boxes, 5), not {labels}")
        self.grid = np.array(scores[:1:-1])
        pairs = np.reshape(param.biases[: len(param.biases) // 2 * 2], (-1, 2))
        self.anchors = pairs / (self.grid * param.anchors_scale)
        self.mask = list(param.mask[: param.num])
        return [()]

    def _add_truth(self, errors: Array, outputs: Array, label: int, box: Array) -> None:
        """Both arrays are (boxes, H, W, 5 + classes)."""
        param = self.layer_param.yolov3_param
        require(0 <= label < param.num_class, f"the class {label} is not under {param.num_class}")
        require((box[2:] > 0).all(), "a true box has no width or height")
        shared = np.minimum(self.anchors, box[2:]).prod(axis=1)
        anchor = int((shared / (self.anchors.prod(axis=1) + box[2:].prod() - shared)).argmax())
        if anchor not in self.mask:
            return
        cell = (box[:2] * self.grid).astype(int).clip(0, self.grid - 1)
        place = self.mask.index(anchor), cell[1], cell[0]
        error, output = errors[place], outputs[place]
        target = np.r_[box[:2] * self.grid - cell, np.log(box[2:] / self.anchors[anchor])]
        error[:4] = param.coord_scale * (2 - box[2:].prod()) * (output[:4] - target)
        error[4] = (output[4] - 1) * (param.object_scale if param.use_logic_gradient else 1)
        if error[5]:  # a second box here, for which the fork leaves class_scale out
            error[5 + label] = output[5 + label] - 1
        else:
            error[5:] = param.class_scale * (output[5:] - (np.arange(param.num_class) == label))

    def _errors(self, outputs: Array, rows: Array) -> Array:
        rows = rows[np.logical_and.accumulate(rows[:, 1] != 0)]
        require(np.isfinite(rows).all(), "a true box holds NaN or infinity")
        cells = np.dstack(np.meshgrid(*map(np.arange, self.grid)))
        sizes = np.exp(outputs[..., 2:4]) * self.anchors[self.mask, None, None]
        boxes = np.concatenate([(cells + outputs[..., :2]) / self.grid, sizes], axis=-1)
        best = overlaps(_corners(boxes.reshape(-1, 4)), _corners(rows[:, 1:])).max(1, initial=0)
        errors = np.zeros(outputs.shape)
        is_spared = best.reshape(outputs.shape[:3]) > self.layer_param.yolov3_param.thresh
        errors[..., 4] = np.where(is_spared, 0, outputs[..., 4])
        for row in rows:
            self._add_truth(errors, outputs, int(row[0]), row[1:])
        return errors

    def evaluate(self, *bottom: Array) -> tuple[float, Sequence[Array]]:
        param, (images, _, *size) = self.layer_param.yolov3_param, bottom[0].shape
        raw = bottom[0].reshape(images, param.num, -1, *size).transpose(0, 1, 3, 4, 2)
        is_size = np.isin(np.arange(raw.shape[-1]), (2, 3))
        outputs = np.where(is_size, raw, _sigmoid(raw.astype(float)))
        labels = bottom[1].reshape(images, -1, TRUTH_COLUMNS).astype(float)
        errors = np.stack(list(map(self._errors, outputs, labels)))
        gradient = errors / images
        if param.use_logic_gradient:
            gradient *= np.where(is_size, 1, outputs * (1 - outputs))
        return np.square(errors).sum() / images, [gradient.transpose(0, 1, 4, 2, 3)]
