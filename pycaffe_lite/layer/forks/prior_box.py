"""PriorBox: SSD's default boxes, which depend only on sizes."""

from __future__ import annotations

import math
from math import inf, prod

import numpy as np

from pycaffe_lite.backend.memory import Array
from pycaffe_lite.backend.program import Program
from pycaffe_lite.backend.tensor import Tensor
from pycaffe_lite.errors import require
from pycaffe_lite.layer.builtin import exactly
from pycaffe_lite.layer.compute import ComputeLayer, Shapes, Tensors
from pycaffe_lite.layer.pooler import image_size
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import PriorBoxParameter


def _box_sizes(param: PriorBoxParameter, truncates: bool) -> list[tuple[float, float]]:
    """The width and height of each of a cell's boxes."""
    if param.width or param.height:
        require(len(param.width) == len(param.height), "give as many widths as heights")
        return list(zip(param.width, param.height, strict=True))
    given = [*param.min_size, *param.max_size, *param.aspect_ratio]
    require(
        param.min_size and all(0 < x < inf for x in given),
        "min_size is missing, or a size or ratio is not positive",
    )
    require(
        len(param.max_size) in (0, len(param.min_size)),
        "give a max_size for each min_size, or none",
    )
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio][: 1 + param.flip]
    sizes = []
    taken = int if truncates else float
    for index, side in enumerate(map(taken, param.min_size)):
        larger = [math.sqrt(side * taken(size)) for size in param.max_size[index : index + 1]]
        sizes += [(each, each) for each in (float(side), *larger)]
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@register_layer("PriorBox")
class PriorBox(ComputeLayer):
    """From a feature map and the image, (1, 2, 4 * boxes): corners from 0 to 1, then variances."""

    blocks = ("prior_box_param",)
    bottoms = exactly(2)
    truncates_sizes = True  # as SSD does

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.prior_box_param
        require(len(param.variance) in (0, 1, 4), "give one variance or four")
        require(len(param.offset_w) == len(param.offset_h), "give as many offset_w as offset_h")
        # These pairs are (x, y); a 0 means that the bottoms decide.
        self.fixed_image = param.img_w or param.img_size, param.img_h or param.img_size
        self.fixed_step = param.step_w or param.step, param.step_h or param.step
        self.cells = image_size(bottom[0])[::-1]
        self.image = self.fixed_image if all(self.fixed_image) else image_size(bottom[1])[::-1]
        require(all(self.image + self.cells), "the feature map or the image is empty")
        offsets = list(zip(param.offset_w, param.offset_h, strict=True)) or [(param.offset,) * 2]
        sizes = _box_sizes(param, self.truncates_sizes)
        boxes = [(offset, size) for size in sizes for offset in offsets]
        self.offsets = np.array([offset * 2 for offset, _ in boxes])
        self.reaches = np.array([(-w, -h, w, h) for _, (w, h) in boxes]) / 2
        self.variances = np.resize(param.variance or [0.1], 4)
        return [(1, 2, prod(self.cells) * self.reaches.size)]

    def priors(self) -> Array:
        step = self.fixed_step if all(self.fixed_step) else np.divide(self.image, self.cells)
        cells = np.tile(np.dstack(np.meshgrid(*map(np.arange, self.cells))), 2)[:, :, None]
        corners = ((cells + self.offsets) * np.tile(step, 2) + self.reaches) / np.tile(
            self.image, 2
        )
        corners = corners.clip(0, 1) if self.layer_param.prior_box_param.clip else corners
        return np.stack([corners, np.broadcast_to(self.variances, corners.shape)]).reshape(1, 2, -1)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        program.copy(top[0], Tensor.holding(self.priors(), self.blobs.dtype))
