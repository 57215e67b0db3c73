"""The box layers of MS-CNN and Cascade R-CNN. Regions are (R, 5, 1, 1)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import ClassVar

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.data.geometry import areas
from pycaffe_lite.errors import require, require_known
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import at_least, between
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.forks.detection.boxes import best_first
from pycaffe_lite.layer.forks.detection.region_pooling import require_regions
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.caffe_pb2 import BoxGroupOutputParameter, BoxOutputParameter, LayerParameter

OVERLAPS = "IOU", "IOMU", "IOFU"  # in the order of suppress's divisors
NO_REGION = 0, 1, 1, 10, 10


def _unscaled(message: LayerParameter, deltas: Array) -> Array:
    """The last axis holds dx, dy, dw and dh."""
    param = message.bbox_reg_param
    if not (param.bbox_mean and param.bbox_std):
        return deltas.astype(float)
    require(len(param.bbox_mean) == len(param.bbox_std) == 4, "give four bbox_mean and bbox_std")
    return np.asarray(deltas * np.array(param.bbox_std) + np.array(param.bbox_mean))


def _as_blob(rows: Array) -> Array:
    return rows[:, :, None, None]


class Proposing(HostLayer):
    """A second top has the regions again, each followed by its score."""

    bottoms, tops = at_least(1), between(1, 2)
    extra: ClassVar[int]
    """What a side has beyond the difference of its ends."""
    param: BoxOutputParameter | BoxGroupOutputParameter
    images: int

    def candidates(self, bottom: Sequence[Array], image: int) -> Iterator[Array]:
        """Rows of a box and its score."""
        raise NotImplementedError

    def checked(self) -> Shapes:
        require_known("nms_type", self.param.nms_type, OVERLAPS)
        require(
            self.param.field_xyr > 0 and self.param.field_whr > 0, "the ratios must be positive"
        )
        return [(1, 5, 1, 1), (1, 6, 1, 1)]

    def placed(self, scores: Array, deltas: Array, field: Shape, stride: int) -> Sequence[Array]:
        """The near corners, sizes and scores of the cells that pass. `deltas` is (4, H, W)."""
        y, x = np.nonzero(scores >= self.param.fg_thr)
        limits = np.repeat([1 / self.param.field_xyr, math.log(self.param.field_whr)], 2)
        moves = _unscaled(self.layer_param, deltas[:, y, x].T).clip(-limits, limits)
        sizes = np.exp(moves[:, 2:]) * field
        return (np.c_[x, y] + 0.5) * stride + moves[:, :2] * field - sizes / 2, sizes, scores[y, x]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param = self.param
        found = [np.empty((0, 6))]
        for image in range(self.images):
            rows = np.concatenate(list(self.candidates(bottom, image)))[::-1]
            rows = rows[(rows[:, 2:4] - rows[:, :2] + self.extra >= param.min_size).all(axis=1)]
            rows = rows[best_first(rows[:, 4], param.max_nms_num or -1)]
            kept = _boxes.suppress(
                np.ascontiguousarray(rows[:, :4]),
                param.iou_thr,
                self.extra,
                most=param.max_post_nms_num or -1,
                divisor=OVERLAPS.index(param.nms_type),
            )
            found.append(np.c_[np.full(len(kept), image), rows[kept]])
        rows = np.concatenate(found)
        if not len(rows):
            return _as_blob(np.array([NO_REGION], float)), np.zeros((1, 6, 1, 1))
        return _as_blob(rows[:, :5]), _as_blob(rows)


@register_layer("BoxOutput")
class BoxOutput(Proposing):
    """Each bottom has the classes' scores, and then four deltas."""

    blocks = ("box_output_param", "bbox_reg_param")
    extra = 0

    def resolve(self, bottom: Shapes) -> Shapes:
        self.param = param = self.layer_param.box_output_param
        lists = param.field_w, param.field_h, param.downsample_rate
        require(min(map(len, lists)) >= len(bottom), "each bottom needs a field and a rate")
        for shape in bottom:
            require(image_size(shape) and shape[1] >= 6, f"{shape} lacks two classes and deltas")
        require_same([shape[:1] for shape in bottom])
        self.images = bottom[0][0]
        self.heads = list(zip(*lists, strict=False))
        return self.checked()

    def candidates(self, bottom: Sequence[Array], image: int) -> Iterator[Array]:
        for heads, (width, height, stride) in zip(bottom, self.heads, strict=False):
            head = heads[image]
            margins = head[1:-4].max(axis=0) - head[0]
            near, sizes, scores = self.placed(margins, head[-4:], (width, height), stride)
            near = np.maximum(near, 0)
            yield np.c_[
                near, np.minimum(near + sizes, np.multiply(head.shape[:0:-1], stride)), scores
            ]


@register_layer("BoxGroupOutput")
class BoxGroupOutput(Proposing):
    """Each group has two bottoms, probabilities and deltas, with a row for each anchor."""

    blocks = ("box_group_output_param", "bbox_reg_param")
    extra = 1

    def resolve(self, bottom: Shapes) -> Shapes:
        self.param = param = self.layer_param.box_group_output_param
        self.groups = param.box_group_param
        require(len(bottom) == 2 * len(self.groups), "each box_group_param needs two bottoms")
        for group in self.groups:
            require(len(group.field_h) == len(group.field_w) > 0, "give as many field_h as field_w")
        self.images = prod(bottom[0][:1]) // len(self.groups[0].field_h)
        for group, chances, deltas in zip(self.groups, bottom[::2], bottom[1::2], strict=True):
            wanted = self.images * len(group.field_h), 4, *image_size(chances)
            fits = deltas == wanted and chances[0] == wanted[0] and chances[1]
            require(
                fits, f"the probabilities {chances} and deltas {deltas} do not suit the anchors"
            )
        return self.checked()

    def candidates(self, bottom: Sequence[Array], image: int) -> Iterator[Array]:
        for group, chances, deltas in zip(self.groups, bottom[::2], bottom[1::2], strict=True):
            end = np.multiply(chances.shape[:1:-1], group.stride)
            fields = zip(group.field_w, group.field_h, strict=True)
            for row, field in enumerate(fields, image * len(group.field_h)):
                near, sizes, scores = self.placed(
                    1 - chances[row, 0], deltas[row], field, group.stride
                )
                yield np.c_[np.maximum(near, 0), np.minimum(near + sizes - 1, end), scores]


@register_layer("DecodeBBox")
class DecodeBBox(HostLayer):
    """Moves regions by the last four of their deltas. In TRAIN it drops those that are turned
    inside out, and those that a third bottom shows to be nearly a true box."""

    blocks = ("decode_bbox_param", "bbox_reg_param")
    bottoms = between(2, 3)

    def resolve(self, bottom: Shapes) -> Shapes:
        require_same([shape[:1] for shape in bottom])
        require(bottom[0] and prod(bottom[0][1:]) >= 4, f"{bottom[0]} holds no deltas")
        return [(bottom[0][0], 5, 1, 1)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        deltas, regions, *matches = (
            each.reshape(len(each), prod(each.shape[1:])) for each in bottom
        )
        require_regions(regions.shape)
        moves = _unscaled(self.layer_param, deltas[:, -4:])
        sides = regions[:, 3:] - regions[:, 1:3] + 1
        centres = (regions[:, 1:3] + regions[:, 3:]) / 2 + moves[:, :2] * sides
        reaches = (sides * np.exp(moves[:, 2:]) - 1) / 2
        rows = np.c_[regions[:, 0], centres - reaches, centres + reaches]
        if self.phase == caffe_pb2.TRAIN:
            is_kept = (reaches >= 0).all(axis=1)
            for match in matches:
                is_kept &= match[:, -1] < self.layer_param.decode_bbox_param.gt_iou_thr
            rows = rows[is_kept] if is_kept.any() else np.array([NO_REGION], float)
        return [_as_blob(rows)]


@register_layer("ScaleRoute")
class ScaleRoute(HostLayer):
    """Keeps, of each bottom, the rows whose regions in bottom 0 are of the right size."""

    blocks = ("scale_route_param",)
    bottoms = tops = at_least(1)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        require(len(bottom) == len(top), "each bottom needs a top of its own")

    def resolve(self, bottom: Shapes) -> Shapes:
        require(all(bottom), "each bottom needs a row for each region")
        return [(1, *shape[1:]) for shape in bottom]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param = self.layer_param.scale_route_param
        require_regions(bottom[0].shape)
        require_same([each.shape[:1] for each in bottom])
        regions = bottom[0].reshape(-1, 5)
        scales = np.sqrt(areas(regions[:, 1:], extra=1))
        high = param.high_scale if param.HasField("high_scale") else inf
        rows = np.flatnonzero((scales >= param.low_scale) & (scales < high))
        if len(regions) and not len(rows):
            limits = [limit for limit in (param.low_scale, high) if 0 < limit < inf] or [1]
            rows = np.abs(np.log(scales) - np.log(limits).mean()).argmin(keepdims=True)
        return [each[rows] for each in bottom]
