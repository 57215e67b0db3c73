"""Losses on the distances between features and classes."""

from __future__ import annotations

from math import inf, prod

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, identity, maximum, minimum, product, square, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import between, canonical_axis
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.loss import LossLayer, describe_total
from pycaffe_lite.layer.parts.labels import describe_range_check, whole
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.class_losses import ClassLoss


@register_layer("CenterLoss")
class CenterLoss(LossLayer):
    """Half the mean squared distance to the class's centre.

    The centres' diff is the paper's update, and not the derivative: it ignores the loss weight.
    """

    blocks = ("center_loss_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, shape = self.layer_param.center_loss_param, bottom[0]
        self.axis = canonical_axis(param.axis, shape)
        require(param.num_output, "num_output is missing or 0")
        self.view = prod(shape[: self.axis]), prod(shape[self.axis :])
        require(prod(bottom[1]) == self.view[0], f"{shape} needs {self.view[0]} labels")
        self.expect_weights(((param.num_output, self.view[1]), param.center_filler))
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        centres, labels = self.weights[0].data, bottom[1].grouped()
        away = self.scratch("away", self.view)
        describe_range_check(self, program, "the label", labels, centres.shape[0])
        program.add(ops.Gather(centres[None], labels, away[None]))
        program.map(away, lambda x, centre: x - centre, bottom[0].reshape(*self.view), away)
        describe_total(program, top[0], 2 * max(self.view[0], 1), square, away)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        centres, labels = self.weights[0], bottom[1].data.grouped()
        away = self.scratch("away", self.view)
        if centres.wanted:
            classes = centres.diff.shape[0]
            total = self.scratch("total", centres.diff.shape)
            members = self.scratch("members", (classes, 1))
            index = self.counting(classes)[:, None]
            program.copy(total, 0.0)
            program.add(ops.Gather(total[None], labels, away[None], "add"))
            program.sum(members, lambda label, index: whole(label) == index, labels, index)
            program.map(centres.diff, lambda d, t, n: d - t / (1 + n), centres.diff, total, members)
        if bottom[0].wanted:
            dx = bottom[0].diff.reshape(*self.view)
            program.map(dx, lambda away, dy, n: away * dy / n, away, top[0].diff, self.view[0])


class DistanceLoss(ClassLoss):
    """From distances to each class. A second top has a mean for the true class and the others."""

    tops = between(1, 2)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.resolve_samples(bottom)
        return [(), (2,)]

    def is_true(self) -> Tensor:
        return self.scratch("is true", self.view)

    def describe_truth(self, program: Program, labels: Tensor) -> Tensor:
        terms = self.checked_labels(program, labels), self.class_index
        program.map(self.is_true(), lambda label, index: whole(label) == index, *terms)
        return self.is_true()

    def describe_means(self, program: Program, top: Tensors, values: Tensor) -> None:
        for means in top[1:]:
            for side, count in enumerate([1, max(self.view[1] - 1, 1)]):
                mean = self.scratch(f"mean {side}", ())
                terms = values, self.is_true(), 1 - side
                describe_total(program, mean, self.batch * count, _if_on_side, *terms)
                program.copy(means[side], mean)


def _if_on_side(value: Symbol, is_true: Symbol, side: Symbol) -> Symbol:
    return where(is_true == side, value, 0)


@register_layer("GeneralContrastiveLoss")
class GeneralContrastiveLoss(DistanceLoss):
    """Draws the true class within one margin, and pushes the others beyond another."""

    blocks = ("general_contrastive_loss_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.layer_param.general_contrastive_loss_param
        for flag in (
            "max_negative_only",
            "max_positive_only",
            "exp_negative_weight",
            "add_intra_mae",
        ):
            require(not getattr(param, flag), f"{flag} is not supported")
        self.margins = param.positive_margin, param.negative_margin, param.positive_outlier_thresh
        self.gains = param.positive_weight, param.negative_weight
        return super().resolve(bottom)

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        is_true, costs = self.describe_truth(program, bottom[1]), self.scratch("costs", self.view)
        program.map(
            costs,
            lambda x, is_true, near, far, most: where(
                is_true, minimum(maximum(x - near, 0), most), maximum(far - x, 0)
            ),
            *(bottom[0].reshape(*self.view), is_true, *self.margins),
        )
        terms = costs, is_true, *self.gains
        describe_total(program, top[0], self.batch, lambda c, t, a, b: c * where(t, a, b), *terms)
        self.describe_means(program, top, costs)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x = bottom[0].reshape(*self.view)
        program.map(
            x.diff,
            lambda x, is_true, near, far, most, a, b, dy, n: (
                where(is_true, (x > near) * (x < most) * a, (x < far) * -b) * dy / n
            ),
            *(x.data, self.is_true(), *self.margins, *self.gains, top[0].diff, self.batch),
        )


@register_layer("GeneralTripletLoss")
class GeneralTripletLoss(DistanceLoss):
    """Pushes the other classes a margin beyond the true one, which is drawn once for them all."""

    blocks = ("general_triplet_loss_param",)

    def _each(self, name: str) -> Tensor:
        return self.scratch(name, (self.view[0], 1, 1))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, x = self.layer_param.general_triplet_loss_param, bottom[0].reshape(*self.view)
        is_true, costs = self.describe_truth(program, bottom[1]), self.scratch("costs", self.view)
        own = self._each("own")
        program.sum(own, _if_on_side, x, is_true, 1)
        terms = x, is_true, own, param.margin
        program.map(costs, lambda x, t, own, gap: where(t, 0, maximum(own + gap - x, 0)), *terms)
        is_far = self._each("is far")
        bound = param.positive_upper_bound if param.positive_first else inf
        program.map(is_far, lambda own, bound: own > bound, own, bound)
        program.map(costs, lambda cost, is_far: where(is_far, 0, cost), costs, is_far)
        if param.hardest_only:
            worst, first, index = self._each("worst"), self._each("first"), self.class_index
            program.max(worst, identity, costs)
            program.max(first, lambda c, worst, i: where(c == worst, -i, -inf), costs, worst, index)
            program.map(costs, lambda c, first, i: c * (-i == first), costs, first, index)
        describe_total(program, top[0], self.batch, product, costs, param.negative_weight)
        self.describe_means(program, top, x)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        def gradient(
            cost: Symbol, is_true: Symbol, worst: Symbol, is_far: Symbol, *settings: Symbol
        ) -> Symbol:
            always, draw, push, dy, count = settings
            is_drawn = (worst > 0) | always | is_far
            return where(is_true, is_drawn * draw, (cost > 0) * -push) * dy / count

        param, costs = self.layer_param.general_triplet_loss_param, self.scratch("costs", self.view)
        worst, is_far = self._each("worst"), self._each("is far")
        program.max(worst, identity, costs)
        program.map(
            bottom[0].diff.reshape(*self.view),
            gradient,
            *(costs, self.is_true(), worst, is_far, float(param.add_center_loss)),
            *(param.positive_weight, param.negative_weight, top[0].diff, self.batch),
        )
