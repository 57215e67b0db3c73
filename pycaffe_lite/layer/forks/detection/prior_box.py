"""PriorBox: SSD's default boxes, which depend only on sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import forms
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Shapes, Tensors
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import PriorBoxParameter


class Prior(NamedTuple):
    """One of a cell's boxes. Each pair is (x, y)."""

    size: tuple[float, float]
    offset: tuple[float, float]
    """Of its centre, in cells."""
    shift: tuple[float, float] = (0, 0)
    """More of that, in pixels."""


FACEBOXES_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}


def _stretched(param: PriorBoxParameter, side: float, fork: str) -> list[tuple[float, float]]:
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio][: 1 + (param.flip and fork != "sstd")]
    if fork != "sstd":
        return [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    wide = [(side * ratio, side) for ratio in ratios[1:]]
    return wide + [size[::-1] for size in wide] * param.flip


def _sizes(param: PriorBoxParameter, fork: str, truncates: bool) -> Iterator[Prior]:
    middle = param.offset, param.offset
    if param.width or param.height:
        require(len(param.width) == len(param.height), "give as many widths as heights")
        yield from (Prior(size, middle) for size in zip(param.width, param.height, strict=True))
        return
    given = [*param.min_size, *param.max_size, *param.aspect_ratio]
    require(
        param.min_size and all(0 < x < inf for x in given),
        "min_size is missing, or a size or ratio is not positive",
    )
    require(
        len(param.max_size) in (0, len(param.min_size)),
        "give a max_size for each min_size, or none",
    )
    as_max_size = int if truncates and fork != "textboxes" else float
    as_min_size = float if fork == "sstd" else as_max_size
    for index, side in enumerate(map(as_min_size, param.min_size)):
        if fork == "faceboxes":
            shifts = itertools.product(FACEBOXES_SHIFTS.get(int(side), [0]), repeat=2)
            yield from (Prior((side - 1, side - 1), middle, (x, y)) for y, x in shifts)
        else:
            yield Prior((side, side), middle)
        larger = [math.sqrt(side * as_max_size(size)) for size in param.max_size[index : index + 1]]
        sizes = [(each, each) for each in larger] + _stretched(param, side, fork)
        yield from (Prior(size, middle) for size in sizes)


def priors_of_a_cell(param: PriorBoxParameter, fork: str, truncates: bool = True) -> list[Prior]:
    require(len(param.offset_w) == len(param.offset_h), "give as many offset_w as offset_h")
    priors = list(_sizes(param, fork, truncates))
    if offsets := list(zip(param.offset_w, param.offset_h, strict=True)):
        priors = [prior._replace(offset=offset) for prior in priors for offset in offsets]
    if fork == "textboxes" or param.denser_prior_boxes:
        pairs = ((prior, prior._replace(offset=(prior.offset[0], 1))) for prior in priors)
        priors = [prior for pair in pairs for prior in pair]
    return priors


@register_layer("PriorBox")
class PriorBox(ComputeLayer):
    """From a feature map and the image, (1, 2, 4 * boxes): corners from 0 to 1, then variances."""

    blocks = ("prior_box_param",)
    bottoms = exactly(2)
    clips_by_default = False

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.prior_box_param
        require(len(param.variance) in (0, 1, 4), "give one variance or four")
        image = param.img_w or param.img_size, param.img_h or param.img_size
        step = param.step_w or param.step, param.step_h or param.step
        for shape in bottom[:1] if all(image) else bottom:
            image_size(shape)
        fork = self.layer_param.fork
        truncates_sizes = not self.layer_param.as_opencv
        priors = np.array(priors_of_a_cell(param, fork, truncates_sizes), float)
        sizes, offsets, shifts = priors.swapaxes(0, 1)
        boxes = np.hstack([offsets, offsets, shifts - sizes / 2, shifts + sizes / 2])
        clips_unless_told = self.clips_by_default or fork == "textboxes"
        self.priors = forms.Priors(
            boxes=np.ascontiguousarray(boxes),
            variances=tuple(np.resize(param.variance or [0.1], 4).tolist()),
            clips=param.clip if param.HasField("clip") else clips_unless_told,
            image=image if all(image) else None,
            step=step if all(step) else None,
        )
        return self.priors.result_shapes(bottom)

    def form(self) -> forms.Form:
        return self.priors

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        values = self.priors.values([x.shape for x in bottom])
        program.copy(top[0], Tensor.holding(values, self.blobs.dtype))


@register_layer("PriorBoxClustered")
class PriorBoxClustered(PriorBox):
    """Intel's name for a PriorBox with widths and heights."""

    clips_by_default = True
