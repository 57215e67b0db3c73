"""The R-CNN family's loss on boxes, and R-FCN's choice of hard examples."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.formula import Symbol, maximum, minimum, where
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.loss import LossLayer, batch_size, describe_total, fixed_divisor
from pycaffe_lite.layer.forks.detection.boxes import best_first
from pycaffe_lite.layer.registry import register_layer


def _smooth(error: Symbol, steepness: Symbol) -> Symbol:
    is_near = abs(error) < 1 / steepness
    return where(is_near, 0.5 * steepness * error * error, abs(error) - 0.5 / steepness)


@register_layer("SmoothL1Loss")
class SmoothL1Loss(LossLayer):
    """Weights may follow as bottoms: for the differences, and then for their losses.

    With only the first, as in Fast R-CNN, the gradient lacks their factor.
    """

    blocks: ClassVar[tuple[str, ...]] = ("smooth_l1_loss_param", "loss_param")
    bottoms = between(2, 4)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def resolve(self, bottom: Shapes) -> Shapes:
        require_same([shape + (1,) * (4 - len(shape)) for shape in bottom])
        self.steepness = self.layer_param.smooth_l1_loss_param.sigma**2
        require(self.steepness > 0, "sigma cannot be 0")
        self.divisor: float = batch_size(*bottom)
        self.view = prod(bottom[0][:1]), prod(bottom[0][1:2]), prod(bottom[0][2:])
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, target, *weights = (tensor.reshape(*self.view) for tensor in bottom)
        inside, outside, *_ = *weights, 1.0, 1.0
        errors = self.scratch("errors", self.view)
        program.map(errors, lambda x, target, inside: (x - target) * inside, x, target, inside)
        terms = errors, self.steepness, outside
        describe_total(program, top[0], self.divisor, lambda e, k, w: _smooth(e, k) * w, *terms)
        for each in top[1:]:
            by_position = each.reshape(self.view[0], 1, self.view[2])
            program.sum(by_position, _smooth, errors, self.steepness)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        weights = [pair.data.reshape(*self.view) for pair in bottom[2:]]
        terms = self.scratch("errors", self.view), self.steepness, top[0].diff
        for x, side in zip(bottom, (1, -1), strict=False):
            if x.wanted:
                program.map(
                    x.diff.reshape(*self.view),
                    lambda e, k, dy, share, u, w: (
                        minimum(maximum(e * k, -1), 1) * dy * share * u * w
                    ),
                    *terms,
                    side / self.divisor,
                    *(weights if weights[1:] else (1.0, 1.0)),
                )


@register_layer("SmoothL1LossOHEM")
class SmoothL1LossOHEM(SmoothL1Loss):
    """R-FCN's obeys loss_param. A second top has each position's loss, undivided."""

    bottoms, tops = between(2, 3), between(1, 2)

    def resolve(self, bottom: Shapes) -> Shapes:
        super().resolve(bottom)
        batch, _, pixels = self.view
        self.divisor = fixed_divisor(self.layer_param.loss_param, batch, *[batch * pixels] * 2)
        return [(), (batch, 1, *(*bottom[0], 1, 1, 1, 1)[2:4])]


@register_layer("BoxAnnotatorOHEM")
class BoxAnnotatorOHEM(HostLayer):
    """From regions, their losses, labels and box weights, to the last two for the hardest only."""

    blocks = ("box_annotator_ohem_param",)
    bottoms, tops = exactly(4), exactly(2)
    shape_depends_on_data = False

    def resolve(self, bottom: Shapes) -> Shapes:
        require(self.layer_param.box_annotator_ohem_param.roi_per_img, "roi_per_img is missing")
        count = batch_size(*bottom)
        fits = list(map(prod, bottom[:3])) == [5 * count, count, count]
        require(fits, f"it needs five numbers, a loss and a label for each region: {list(bottom)}")
        return bottom[2:]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        param, (regions, losses, labels, weights) = (
            self.layer_param.box_annotator_ohem_param,
            bottom,
        )
        images = regions.reshape(-1, 5)[:, 0]
        new_labels, new_weights = np.full(labels.shape, param.ignore_label, float), 0 * weights
        for image in np.unique(images):
            own = np.flatnonzero(images == image)
            kept = own[best_first(losses.ravel()[own], param.roi_per_img)]
            new_labels[kept] = labels[kept]
            new_weights[kept] = weights[kept]
        return new_labels, new_weights
