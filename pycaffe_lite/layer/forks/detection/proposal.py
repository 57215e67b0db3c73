"""Faster R-CNN's proposal layer, under OpenCV's name for it and in place of the Python one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf, prod

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.errors import CaffeError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.forks.detection.boxes import best_first
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import PriorBoxParameter, ProposalParameter
from pycaffe_lite.proto.fields import assign

YAML_KEYS = {"feat_stride": "feat_stride", "scales": "scale", "ratios": "ratio"}


def _read_param_str(text: str, param: ProposalParameter) -> None:
    """The YAML that these files have: keys, each with a number or a list of numbers."""
    _, *parts = re.split(r"(\w+)['\"]?\s*:", text)
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        require(key in YAML_KEYS, f"the built-in proposal layer does not know param_str's {key!r}")
        numbers = [float(number) for number in re.findall(r"-?\d*\.?\d+(?:[eE][+-]?\d+)?", value)]
        require(numbers and max(numbers) < 2**31, f"param_str gives no usable number for {key!r}")
        assign(param, YAML_KEYS[key], int(numbers[0]) if key == "feat_stride" else numbers)


@register_layer("Proposal")
class Proposal(HostLayer):
    """From scores, box deltas and im_info to regions, and on a second top their scores."""

    blocks = ("proposal_param",)
    bottoms, tops = exactly(3), between(1, 2)

    @property
    def is_as_opencv(self) -> bool:
        """Which pads with zeros to post_nms_topn, drops scores of 0, and does not read min_size."""
        return self.layer_param.as_opencv and self.layer_param.type == "Proposal"

    @contextmanager
    def _naming_module(self) -> Iterator[None]:
        """The user's own version of the Python layer may well accept what this one refuses."""
        try:
            yield
        except CaffeError as error:
            module = self.layer_param.python_param.module
            note = f"(the built-in Proposal stands in for the Python module {module})"
            if self.type == "Python" and note not in str(error):
                error.args = (f"{error.args[0]} {note}",)
            raise

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        with self._naming_module():
            super().setup(bottom, top)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        with self._naming_module():
            super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        with self._naming_module():
            super().forward(bottom, top)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.param = param = ProposalParameter()
        if self.type == "Python" and self.phase == caffe_pb2.TRAIN:
            param.pre_nms_topn, param.post_nms_topn = 12000, 2000
        param.MergeFrom(self.layer_param.proposal_param)
        _read_param_str(self.param_str, param)
        ratios, scales = np.array(param.ratio or [0.5, 1, 2]), np.array(param.scale or [8, 16, 32])
        require(all(0 < x < inf for x in (*ratios, *scales)), "ratios and scales must be positive")
        widths = np.round(np.sqrt(param.base_size**2 / ratios))
        sizes = np.c_[widths, np.round(widths * ratios)][:, None] * scales[:, None]
        reach = (sizes.reshape(-1, 2) - 1) / 2
        self.anchors = (param.base_size - 1) / 2 + np.hstack([-reach, reach])

    def resolve(self, bottom: Shapes) -> Shapes:
        (scores, deltas, info), anchors = bottom, len(self.anchors)
        wanted = [(1, each * anchors, *image_size(scores)) for each in (2, 4)]
        require(
            [scores, deltas] == wanted,
            f"one image and {anchors} anchors need {wanted}, not {[scores, deltas]}",
        )
        require(
            prod(info) >= 3,
            f"im_info holds a height, a width and a scale, and has the shape {info}",
        )
        rows = self.is_as_opencv * self.param.post_nms_topn or 1
        return [(rows, 5), (rows, 1)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param, (rows, columns) = self.param, bottom[0].shape[2:]
        scores = bottom[0][0, len(self.anchors) :].transpose(1, 2, 0).ravel()
        deltas = np.ascontiguousarray(bottom[1][0].transpose(1, 2, 0), float).reshape(-1, 4)
        height, width, zoom = bottom[2].ravel()[:3]
        shifts = np.tile(np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))), 2) * float(
            param.feat_stride
        )
        anchors = (shifts[:, :, None] + self.anchors).reshape(-1, 4)
        boxes = _boxes.decode(anchors, deltas, PriorBoxParameter.CENTER_SIZE, 1)
        boxes = np.maximum(np.minimum(boxes, [width - 1, height - 1] * 2), 0)
        is_large = (boxes[:, 2:] - boxes[:, :2] + 1 >= param.min_size * zoom).all(axis=1)
        eligible = np.flatnonzero(scores > 0 if self.is_as_opencv else is_large)
        best = eligible[best_first(scores[eligible], param.pre_nms_topn or -1)]
        kept = best[
            _boxes.suppress(boxes[best], param.nms_thresh, 1, most=param.post_nms_topn or -1)
        ]
        regions = np.c_[np.zeros(len(kept)), boxes[kept], scores[kept]]
        if self.is_as_opencv and param.post_nms_topn:
            regions = np.pad(regions, [(0, param.post_nms_topn - len(kept)), (0, 0)])
        return regions[:, :5], regions[:, 5:]
