"""The DetectionOutput of SSD and RefineDet, and its namesake in TextBoxes++."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.forks.detection.boxes import (
    best_first,
    decoded,
    detection_rows,
    prior_count,
    top_of,
)
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2

CENTER_SIZE = caffe_pb2.PriorBoxParameter.CENTER_SIZE
CHOOSING = "where a fork has other priors, name it with `fork`"


@register_layer("DetectionOutput")
class DetectionOutput(HostLayer):
    """From offsets, class scores and priors. Only a solver's test obeys save_output_param.

    RefineDet adds its first stage's results: each prior's chances of background and object, and
    then offsets that move the priors. In SSD a fourth bottom is the image, for its own display.
    """

    blocks = ("detection_output_param",)
    unused_blocks = ("transform_param", "save_output_param")
    bottoms = between(3, 5)

    @property
    def more_offsets(self) -> int:
        """That a prior has beyond its box's four."""
        return 0

    def more_columns(self, priors: Array, offsets: Array) -> Array:
        return offsets

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (offsets, scores, priors) = self.layer_param.detection_output_param, bottom[:3]
        require(param.num_classes, "num_classes is missing or 0")
        require(param.nms_param.nms_threshold >= 0, "nms_threshold cannot be negative")
        require(0 < param.nms_param.eta <= 1, "eta must be over 0 and at most 1")
        self.sets = 1 if param.share_location else param.num_classes
        planes = (1, 2) if param.variance_encoded_in_target else (2,)
        self.count = count = prior_count(priors, planes)
        require(
            offsets
            and scores
            and offsets[0] == scores[0]
            and (prod(offsets[1:]), prod(scores[1:]))
            == ((4 + self.more_offsets) * count * self.sets, count * param.num_classes),
            f"{count} priors and {param.num_classes} classes do not suit "
            f"offsets of {offsets} and scores of {scores}; {CHOOSING}",
        )
        self.top_k = param.nms_param.top_k if param.nms_param.HasField("top_k") else -1
        self.threshold = (
            param.confidence_threshold if param.HasField("confidence_threshold") else -inf
        )
        self._resolve_first_stage(offsets[0], bottom[3:])
        return [(1, 1, 1, 7 + self.more_offsets)]

    def _resolve_first_stage(self, images: int, shapes: Shapes) -> None:
        param = self.layer_param.detection_output_param
        is_image = len(shapes) == 1 and len(shapes[0]) == 4
        is_image = is_image and not param.HasField("objectness_score")
        self.has_objectness = bool(shapes) and not is_image
        self.moves_priors = len(shapes) == 2
        require(param.share_location or not self.moves_priors, "five bottoms need share_location")
        for shape, width in zip(shapes if self.has_objectness else (), (2, 4), strict=False):
            require(
                shape[:1] == (images,) and prod(shape[1:]) == width * self.count,
                f"RefineDet's first stage must give {(images, width * self.count)}, not {shape}",
            )

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param, images = self.layer_param.detection_output_param, len(bottom[0])
        table = bottom[2][0].reshape(bottom[2].shape[1], self.count, 4).astype(float)
        offsets = bottom[0].reshape(images, self.count, self.sets, 4 + self.more_offsets)
        scores = bottom[1].reshape(images, self.count, param.num_classes)
        if self.has_objectness:
            objectness = bottom[3].reshape(images, self.count, 2)[..., 1:]
            is_background = objectness < param.objectness_score
            scores = np.where(is_background, np.arange(param.num_classes) == 0, scores)
        found = []
        for image in range(images):
            priors = table
            if self.moves_priors:
                priors = table.copy()
                priors[0] = self._decoded(table, bottom[4][image].reshape(self.count, 4))
            passing = scores[image] > self.threshold
            labels = [
                x for x in np.flatnonzero(passing.any(axis=0)) if x != param.background_label_id
            ]
            rows = [np.empty((0, 7 + self.more_offsets))]
            for label in labels:
                chosen = np.flatnonzero(passing[:, label])
                chosen = chosen[best_first(scores[image, chosen, label], self.top_k)]
                boxes, kept = self._suppress(
                    priors[:, chosen], offsets[image, chosen, label % self.sets]
                )
                rows.append(
                    detection_rows(
                        image, int(label), scores[image, chosen[kept], label], boxes[kept]
                    )
                )
            every = np.concatenate(rows)
            found.append(every[np.sort(best_first(every[:, 2], param.keep_top_k))])
        return top_of(found, images, 7 + self.more_offsets)

    def _decoded(self, priors: Array, offsets: Array) -> Array:
        param = self.layer_param.detection_output_param
        scaled = offsets if param.variance_encoded_in_target else offsets * priors[1]
        return decoded(priors[0], scaled, param.code_type, float(not param.normalized_bbox))

    def _suppress(self, priors: Array, offsets: Array) -> tuple[Array, Array]:
        param = self.layer_param.detection_output_param
        extra, nms = float(not param.normalized_bbox), param.nms_param
        boxes = self._decoded(priors, offsets[:, :4])
        boxes = boxes.clip(0, 1) if param.clip else boxes
        kept = _boxes.suppress(boxes, nms.nms_threshold, extra, nms.eta, param.keep_top_k)
        if self.more_offsets:
            boxes = np.hstack([boxes, self.more_columns(priors, offsets[:, 4:])])
        return boxes, kept


class TextDetectionOutput(DetectionOutput):
    """A row goes on with four corners; or, without use_polygon, with two points and a height."""

    @property
    def more_offsets(self) -> int:
        return 8 if self.layer_param.detection_output_param.use_polygon else 5

    def resolve(self, bottom: Shapes) -> Shapes:
        is_centred = self.layer_param.detection_output_param.code_type == CENTER_SIZE
        require(is_centred, "for TextBoxes++ the code_type must be CENTER_SIZE")
        return super().resolve(bottom)

    def more_columns(self, priors: Array, offsets: Array) -> Array:
        boxes = priors[0]
        is_scaled = self.layer_param.detection_output_param.variance_encoded_in_target
        variances = np.ones(boxes.shape) if is_scaled else priors[1]
        sides = boxes[:, 2:] - boxes[:, :2]
        steps = variances[:, :2] * sides
        if self.more_offsets == 8:
            return np.asarray(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]] + offsets * np.tile(steps, 4))
        points = np.tile(boxes[:, :2] + sides / 2, 2) + offsets[:, :4] * np.tile(steps, 2)
        return np.asarray(np.c_[points, np.exp(variances[:, 3] * offsets[:, 4]) * sides[:, 1]])
