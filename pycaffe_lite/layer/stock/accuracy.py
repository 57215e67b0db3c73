"""Accuracy: the share of labels that are among the top_k scores."""

from __future__ import annotations

from pycaffe_lite.errors import require
from pycaffe_lite.ir.formula import Function, Symbol, identity, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Tensor
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import ComputeLayer, Shapes, Tensors
from pycaffe_lite.layer.parts.labels import (
    class_view,
    counts,
    describe_pick,
    describe_range_check,
    ignored_label,
    is_in_range,
    whole,
)
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.proto.caffe_pb2 import AccuracyParameter


def _outranks(x: Symbol, index: Symbol, own: Symbol, label: Symbol, order: Symbol) -> Symbol:
    """A tie goes to the higher index. With NaN, even the label's own score counts against it.

    An `order` of -1 ranks the lowest first.
    """
    return 1 - (x * order < own * order) - (x == own) * (index * order <= whole(label) * order)


def _is_hit(rank: Symbol, top_k: Symbol, counted: Symbol, label: Symbol, classes: Symbol) -> Symbol:
    return (rank < top_k) * counted * is_in_range(label, classes)


@register_layer("Accuracy")
class Accuracy(ComputeLayer):
    """An optional second top has each class's accuracy. With no label to count, the result is 0."""

    blocks = ("accuracy_param",)
    bottoms, tops = exactly(2), between(1, 2)
    score_of_absent_class = 0.0
    refuses_unknown_labels = True

    def settings(self) -> AccuracyParameter:
        return self.layer_param.accuracy_param

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        param = self.settings()
        self.view = class_view(bottom[0], bottom[1], param.axis)
        classes = self.view[1]
        require(1 <= param.top_k <= classes, f"top_k {param.top_k} must be from 1 to {classes}")
        return [(), (classes,)]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        param, (outer, classes, inner) = self.settings(), self.view
        x, labels = bottom[0].reshape(*self.view), bottom[1].reshape(outer, 1, inner)
        ignored, index = ignored_label(param), self.counting(classes)[:, None]
        hit, counted = self.scratch("hit", labels.shape), self.scratch("counted", labels.shape)
        if self.refuses_unknown_labels:
            describe_range_check(self, program, "the label", labels, classes, ignored)
        own = describe_pick(self, program, x, labels)
        program.sum(hit, _outranks, x, index, own, labels, -1 if param.min_is_better else 1)
        program.map(counted, counts, labels, ignored)
        program.map(hit, _is_hit, hit, param.top_k, counted, labels, classes)

        def describe_ratio(result: Tensor, empty: float, term: Function, *inputs: Tensor) -> None:
            total = self.scratch(f"total of {result.size}", result.shape)
            program.sum(result, term, hit, *inputs)
            program.sum(total, term, counted, *inputs)
            program.map(
                result, lambda hits, n, empty: where(n, hits / n, empty), result, total, empty
            )

        describe_ratio(top[0].reshape(), 0, identity)
        for each in top[1:]:
            describe_ratio(
                each.reshape(classes, 1),
                self.score_of_absent_class,
                lambda n, label, i: n * (whole(label) == i),
                labels,
                index,
            )
