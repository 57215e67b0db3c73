"""DetectionEvaluate: marks each of SSD's detections as true or false."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pycaffe_lite.data.annotations.formats import read_names_and_sizes
from pycaffe_lite.data.augment.fitting import in_pixels
from pycaffe_lite.data.geometry import overlaps
from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.forks.detection.boxes import Truth, best_first
from pycaffe_lite.layer.registry import register_layer


@register_layer("DetectionEvaluate")
class DetectionEvaluate(HostLayer):
    """First a row for each class: (-1, class, true boxes, -1, -1). Then one for each detection:
    (image, class, score, is true, is false)."""

    blocks = ("detection_evaluate_param",)
    bottoms = exactly(2)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        file = self.layer_param.detection_evaluate_param.name_size_file
        self.sizes = list(read_names_and_sizes(file)) if file else []
        self.has_memory = bool(self.sizes)
        self.position = 0

    def save_state(self) -> Any:
        return self.position if self.has_memory else None

    def load_state(self, state: Any) -> None:
        self.position = int(state or 0)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.detection_evaluate_param
        require(0 < param.num_classes < 2**24, "num_classes is missing, or out of range")
        require(bottom[0][-1:] == (7,), f"the detections must be (1, 1, count, 7), not {bottom[0]}")
        Truth.check_shape(bottom[1])
        self.labels = np.setdiff1d(np.arange(param.num_classes), [param.background_label_id])
        return [(1, 1, len(self.labels), 5)]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        self.position += len(np.unique(bottom[0].const_data.reshape(-1, 7)[:, 0]))

    def _verdicts(self, found: Array, truth: Truth, place: int) -> Array:
        """For detections of one picture and class, best first."""
        param = self.layer_param.detection_evaluate_param
        boxes = [found[:, 3:], truth.boxes]
        if self.sizes:
            _, *size = self.sizes[(self.position + place) % len(self.sizes)]
            boxes = [in_pixels(each, size, param.resize_param) for each in boxes]
        table = overlaps(boxes[0], boxes[1], extra=float(bool(self.sizes)))
        nearest = table.argmax(axis=1)
        hits = np.flatnonzero(table.max(axis=1) >= param.overlap_threshold)
        is_true = np.zeros(len(found), bool)
        is_true[hits[np.unique(nearest[hits], return_index=True)[1]]] = True
        verdicts = np.c_[is_true, ~is_true]
        if not param.evaluate_difficult_gt:
            verdicts[hits[truth.are_difficult[nearest[hits]]]] = False
        return np.asarray(verdicts)

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param = self.layer_param.detection_evaluate_param
        truth = Truth.of(bottom[1], param.num_classes, param.background_label_id)
        counted = truth.labels[~truth.are_difficult | param.evaluate_difficult_gt]
        totals = np.full((len(self.labels), 5), -1.0)
        totals[:, 1] = self.labels
        totals[:, 2] = np.bincount(counted, minlength=param.num_classes)[self.labels]
        rows = [totals]
        detections = bottom[0].reshape(-1, 7).astype(np.float32)
        for place, image in enumerate(np.setdiff1d(detections[:, 0], [-1])):
            in_image = detections[detections[:, 0] == image]
            for label in np.setdiff1d(in_image[:, 1], [-1]):
                found = in_image[in_image[:, 1] == label]
                own = truth.where((truth.images == image) & (truth.labels == label))
                verdicts = np.tile([0, 1], (len(found), 1))
                if len(own.boxes):
                    found = found[best_first(found[:, 2])]
                    verdicts = self._verdicts(found, own, place)
                rows.append(np.c_[found[:, :3], verdicts])
        return [np.concatenate(rows)[None, None]]
