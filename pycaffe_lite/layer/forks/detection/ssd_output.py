"""The DetectionOutput of SSD and RefineDet, and its namesake in TextBoxes++."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.backend.cpu._plan import Plan
from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.forks.detection.boxes import decoded, top_of
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2

CENTER_SIZE = caffe_pb2.PriorBoxParameter.CENTER_SIZE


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

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.detection_output_param
        nms = param.nms_param
        require(param.num_classes, "num_classes is missing or 0")
        require(nms.nms_threshold >= 0, "nms_threshold cannot be negative")
        require(0 < nms.eta <= 1, "eta must be over 0 and at most 1")
        ends_in_image = len(bottom) == 4 and len(bottom[3]) == 4
        has_objectness = param.HasField("objectness_score") or not ends_in_image
        has_objectness &= len(bottom) > 3
        require(param.share_location or len(bottom) < 5, "five bottoms need share_location")
        has_threshold = param.HasField("confidence_threshold")
        self.detection = forms.Detect(
            classes=param.num_classes,
            background=param.background_label_id,
            sets=1 if param.share_location else param.num_classes,
            offset_count=4 + self.more_offsets,
            code=param.code_type,
            has_variances=not param.variance_encoded_in_target,
            counts_pixels=not param.normalized_bbox,
            clips=param.clip,
            threshold=param.confidence_threshold if has_threshold else -inf,
            top_k=nms.top_k if nms.HasField("top_k") else -1,
            nms_threshold=nms.nms_threshold,
            eta=nms.eta,
            keep_top_k=param.keep_top_k,
            objectness_threshold=param.objectness_score if has_objectness else None,
            moves_priors=len(bottom) == 5,
        )
        self.count = self.detection.prior_count(bottom)
        return [(1, 1, 1, 7 + self.more_offsets)]

    def form(self) -> forms.Form | None:
        return self.detection

    def compute(self, *bottom: Array) -> Sequence[Array]:
        return self._rows_and_priors(bottom)[:1]

    def _rows_and_priors(self, bottom: Sequence[Array]) -> tuple[Array, Array]:
        form, dtype = self.detection, bottom[0].dtype
        inputs = [np.require(array, dtype, ["C", "A"]) for array in bottom[: form.input_count]]
        table = np.empty(_boxes.table_shape(form, [array.shape for array in inputs]), dtype)
        Plan([_boxes.bind(form, inputs, table)], threads=1)()
        return _boxes.rows_of(table)


class TextDetectionOutput(DetectionOutput):
    """A row goes on with four corners; or, without use_polygon, with two points and a height."""

    @property
    def more_offsets(self) -> int:
        return 8 if self.layer_param.detection_output_param.use_polygon else 5

    def resolve(self, bottom: Shapes) -> Shapes:
        is_centred = self.layer_param.detection_output_param.code_type == CENTER_SIZE
        require(is_centred, "for TextBoxes++ the code_type must be CENTER_SIZE")
        return super().resolve(bottom)

    def form(self) -> None:
        return None

    def compute(self, *bottom: Array) -> Sequence[Array]:
        form, images = self.detection, len(bottom[0])
        arrays = [array.astype(float) for array in bottom]
        found, chosen = self._rows_and_priors(arrays)
        rows = found[0, 0, : len(chosen)]
        image, label = rows[:, :2].astype(int).T
        planes = arrays[2][0].reshape(arrays[2].shape[1], self.count, 4)[:, chosen]
        boxes = planes[0]
        variances = planes[1] if form.has_variances else np.ones(boxes.shape)
        if form.moves_priors:
            moves = arrays[4].reshape(images, self.count, 4)[image, chosen]
            boxes = decoded(boxes, moves * variances, form.code, form.counts_pixels)
        offsets = arrays[0].reshape(images, self.count, form.sets, form.offset_count)
        outlines = self._outlines(boxes, variances, offsets[image, chosen, label % form.sets, 4:])
        return top_of([np.hstack([rows, outlines])], images, 7 + self.more_offsets)

    def _outlines(self, boxes: Array, variances: Array, offsets: Array) -> Array:
        sides = boxes[:, 2:] - boxes[:, :2]
        steps = variances[:, :2] * sides
        if self.more_offsets == 8:
            return np.asarray(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]] + offsets * np.tile(steps, 4))
        points = np.tile(boxes[:, :2] + sides / 2, 2) + offsets[:, :4] * np.tile(steps, 2)
        return np.asarray(np.c_[points, np.exp(variances[:, 3] * offsets[:, 4]) * sides[:, 1]])
