"""Softmax and sigmoid losses in which some samples count for more."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, identity, log, maximum, sigmoid, softplus, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.loss import describe_total
from pycaffe_lite.layer.parts.labels import counts, describe_pick, whole
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.class_losses import SOFTMAX_FLOOR, SoftmaxWithLoss
from pycaffe_lite.layer.stock.distance_losses import SigmoidCrossEntropyLoss


@register_layer("SoftmaxWithLossOHEM")
class SoftmaxWithLossOHEM(SoftmaxWithLoss):
    """R-FCN's. A third top has each position's loss, undivided."""

    tops = between(1, 3)

    def resolve(self, bottom: Shapes) -> Shapes:
        return [*super().resolve(bottom), bottom[1]]

    def describe_weights(self, program: Program, bottom: Tensors) -> Tensor | float:
        """One for each label."""
        return 1.0

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        labels = self.checked_labels(program, bottom[1], self.ignored)
        chances = self.describe_probabilities(program, bottom, top[:2])
        losses, weights = (self.scratch(name, labels.shape) for name in ("losses", "weights"))
        picked = describe_pick(self, program, chances, labels)
        terms = labels, self.ignored, self.describe_weights(program, bottom)
        program.map(weights, lambda label, ignored, w: where(counts(label, ignored), w, 0), *terms)
        terms = picked, SOFTMAX_FLOOR, weights
        program.map(losses, lambda p, least, weight: -log(maximum(p, least)) * weight, *terms)
        divisor = self.describe_divisor(program, labels, self.view[0])
        describe_total(program, top[0], divisor, identity, losses)
        for shown in top[2:]:
            program.copy(self.labels(shown), losses)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        labels = self.labels(bottom[1].data)
        program.map(
            bottom[0].diff.reshape(*self.view),
            lambda p, label, i, weight, dy, n: (p - (whole(label) == i)) * (weight * dy / n),
            *(self.scratch("probabilities", self.view), labels, self.class_index),
            *(self.scratch("weights", labels.shape), top[0].diff, self.scratch("divisor", ())),
        )


class ClassWeightedSoftmaxWithLoss(SoftmaxWithLossOHEM):
    """SegNet's. The divisor still counts the labels, and is not the sum of their weights."""

    def class_weights(self) -> Sequence[float]:
        return self.layer_param.loss_param.class_weighting

    def resolve(self, bottom: Shapes) -> Shapes:
        shapes = super().resolve(bottom)
        given, classes = len(self.class_weights()), self.view[1]
        require(bottom[2:] or given == classes, f"{given} weights are given for {classes} classes")
        return shapes

    def describe_weights(self, program: Program, bottom: Tensors) -> Tensor:
        labels = self.labels(bottom[1])
        table = Tensor.holding(list(self.class_weights()), labels.dtype)
        weights = self.scratch("weights", labels.shape)
        program.add(
            ops.Gather(table[None, :, None], labels.grouped(), weights.grouped()[None, :, None])
        )
        return weights


@register_layer("WeightedSoftmaxWithLoss")
class WeightedSoftmaxWithLoss(ClassWeightedSoftmaxWithLoss):
    """Three forks' layers: the weights are a third bottom, or a list, or pos_mult for one class."""

    blocks = ("softmax_param", "loss_param", "class_weighted_loss_param")
    bottoms, tops = between(2, 3), between(1, 2)

    def class_weights(self) -> Sequence[float]:
        param, listed = self.layer_param.softmax_param, self.layer_param.class_weighted_loss_param
        usual = [param.pos_mult if index == param.pos_cid else 1 for index in range(self.view[1])]
        return listed.weights or usual

    def resolve(self, bottom: Shapes) -> Shapes:
        message = self.layer_param
        has_list = message.HasField("class_weighted_loss_param")
        sources = len(bottom[2:]) + has_list + message.softmax_param.HasField("pos_mult")
        require(sources <= 1, "give only one of a third bottom, pos_mult and a list of weights")
        require(prod(bottom[-1]) == prod(bottom[1]), "each label needs a weight")
        return super().resolve(bottom)

    def describe_weights(self, program: Program, bottom: Tensors) -> Tensor:
        return self.labels(bottom[2]) if bottom[2:] else super().describe_weights(program, bottom)


class BalancedSigmoidCrossEntropyLoss(SigmoidCrossEntropyLoss):
    """HED's. In each picture, the ones weigh the zeros' share, and the zeros the ones'.

    Other targets add nothing to the loss, and yet get the plain gradient.
    """

    gain_of_zeros = 1.0
    gradient_gain_of_others = 1.0

    def _balance(self, target: Symbol, ones: Symbol, zeros: Symbol, otherwise: float) -> Symbol:
        share = where(target == 1, zeros, ones * self.gain_of_zeros) / (ones + zeros)
        return where((target == 1) | (target == 0), share, otherwise)

    def _tallies(self, target: Tensor) -> Tensors:
        return [self.scratch(name, (target.shape[0], 1)) for name in ("ones", "zeros")]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        def term(x: Symbol, target: Symbol, ones: Symbol, zeros: Symbol) -> Symbol:
            return (softplus(x) - x * target) * self._balance(target, ones, zeros, 0)

        x, target = (tensor.grouped(1) for tensor in bottom)
        for tally, value in zip(self._tallies(target), (1, 0), strict=True):
            program.sum(tally, lambda target, value: target == value, target, value)
        describe_total(program, top[0], self.batch, term, x, target, *self._tallies(target))

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        def gradient(x: Symbol, target: Symbol, dy: Symbol, n: Symbol, *tallies: Symbol) -> Symbol:
            ones, zeros = tallies
            weight = self._balance(target, ones, zeros, self.gradient_gain_of_others)
            return (sigmoid(x) - target) * weight * dy / n

        x, target = bottom[0].grouped(1), bottom[1].data.grouped(1)
        tallies = self._tallies(target)
        program.map(x.diff, gradient, x.data, target, top[0].diff, self.batch, *tallies)


class RcfSigmoidCrossEntropyLoss(BalancedSigmoidCrossEntropyLoss):
    gain_of_zeros = 1.1
    gradient_gain_of_others = 0.0
