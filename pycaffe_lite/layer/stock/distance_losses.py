"""Losses that compare two arrays element by element."""

from __future__ import annotations

from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Symbol, maximum, sigmoid, softplus, sqrt, square, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.loss import (
    LossLayer,
    batch_size,
    describe_total,
    require_equal_counts,
)
from pycaffe_lite.layer.parts.labels import counts
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto import caffe_pb2


@register_layer("EuclideanLoss")
class EuclideanLoss(LossLayer):
    """sum((a - b) ** 2) / (2 * batch)"""

    def is_differentiable(self, bottom_index: int) -> bool:
        return True

    def resolve(self, bottom: Shapes) -> Shapes:
        self.batch = batch_size(*bottom)
        require_equal_counts(*bottom)
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        a, b = (tensor.grouped() for tensor in bottom)
        # Kept, as in Caffe: a script may load the next targets before the backward pass.
        difference = self.scratch("difference", a.shape)
        program.map(difference, lambda a, b: a - b, a, b)
        describe_total(program, top[0], 2 * self.batch, square, difference)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        for x, divisor in zip(bottom, (self.batch, -self.batch), strict=True):
            if x.wanted:
                dx = x.diff.grouped()
                terms = self.scratch("difference", dx.shape), top[0].diff, divisor
                program.map(dx, lambda difference, dy, n: difference * (dy / n), *terms)


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(LossLayer):
    """The cross-entropy between sigmoid(x) and targets from 0 to 1."""

    blocks = ("loss_param",)
    default_normalization = caffe_pb2.LossParameter.BATCH_SIZE

    def resolve(self, bottom: Shapes) -> Shapes:
        self.batch = batch_size(*bottom)
        require_equal_counts(*bottom)
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        x, target = (tensor.grouped() for tensor in bottom)

        def term(x: Symbol, target: Symbol, ignored: Symbol) -> Symbol:
            entropy = maximum(x, 0) - x * target + softplus(-abs(x))
            return where(counts(target, ignored), entropy, 0)

        divisor = self.describe_divisor(program, target, self.batch)
        describe_total(program, top[0], divisor, term, x, target, self.ignored)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x, target = (pair.grouped() for pair in bottom)

        def gradient(
            x: Symbol, target: Symbol, ignored: Symbol, dy: Symbol, divisor: Symbol
        ) -> Symbol:
            return where(counts(target, ignored), (sigmoid(x) - target) * (dy / divisor), 0)

        scale = top[0].diff, self.scratch("divisor", ())
        program.map(x.diff, gradient, x.data, target.data, self.ignored, *scale)


@register_layer("ContrastiveLoss")
class ContrastiveLoss(LossLayer):
    """Pulls similar pairs together, and pushes the others at least `margin` apart."""

    blocks = ("contrastive_loss_param",)
    bottoms = exactly(3)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def resolve(self, bottom: Shapes) -> Shapes:
        a, b, similar = bottom
        self.batch = batch_size(*bottom)
        require_equal_counts(a, b)
        require(a and prod(similar[1:]) == 1, f"each pair needs one label, not the shape {similar}")
        param = self.layer_param.contrastive_loss_param
        self.settings = param.margin, float(param.legacy_version)
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        a, b = (tensor.grouped(1) for tensor in bottom[:2])
        squared = self.scratch("squared", (a.shape[0], 1))

        def term(squared: Symbol, similar: Symbol, margin: Symbol, legacy: Symbol) -> Symbol:
            gap = maximum(margin - where(legacy, squared, sqrt(squared)), 0)
            return where(abs(similar) >= 1, squared, where(legacy, gap, gap * gap))

        program.sum(squared, lambda a, b: square(a - b), a, b)
        similar = bottom[2].reshape(*squared.shape)
        describe_total(program, top[0], 2 * self.batch, term, squared, similar, *self.settings)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        a, b = (pair.grouped(1) for pair in bottom[:2])
        squared, pull = (self.scratch(name, (a.data.shape[0], 1)) for name in ("squared", "pull"))

        def strength(squared: Symbol, similar: Symbol, margin: Symbol, legacy: Symbol) -> Symbol:
            gap = maximum(margin - where(legacy, squared, sqrt(squared)), 0)
            push = where(legacy, gap > 0, gap / (sqrt(squared) + 1e-4))  # Caffe's guard against 0
            return where(abs(similar) >= 1, 1, -push)

        program.map(pull, strength, squared, bottom[2].data.reshape(*pull.shape), *self.settings)
        for x, other in (a, b), (b, a):
            if x.wanted:
                terms = x.data, other.data, pull, top[0].diff, self.batch
                program.map(
                    x.diff, lambda x, other, pull, dy, n: (x - other) * (pull * dy / n), *terms
                )
