"""Losses that compare class scores with labels."""

from __future__ import annotations

from math import prod
from typing import ClassVar

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir import ops
from pycaffe_lite.ir.formula import Symbol, identity, log, maximum, where
from pycaffe_lite.ir.program import Program
from pycaffe_lite.ir.tensor import Shape, Tensor
from pycaffe_lite.layer.bases.builtin import between
from pycaffe_lite.layer.bases.compute import Pairs, Shapes, Tensors
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.bases.loss import LossLayer, batch_size, describe_total
from pycaffe_lite.layer.parts.labels import (
    NO_LABEL,
    class_view,
    counts,
    describe_pick,
    describe_range_check,
    whole,
)
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.softmax import describe_softmax, softmax_axis
from pycaffe_lite.logs import logger
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.proto.reading import read_blob

# Caffe keeps a probability at least this large before it takes the logarithm.
SOFTMAX_FLOOR = float(np.finfo(np.float32).tiny)
PROBABILITY_FLOOR = 1e-20


class ClassLoss(LossLayer):
    view: Shape  # the scores as (outer, classes, inner)

    def resolve_samples(self, bottom: Shapes) -> None:
        """One label for each sample, all of whose values are class scores."""
        self.batch = batch_size(*bottom)
        self.view = class_view((prod(bottom[0][:1]), prod(bottom[0][1:])), bottom[1], 1)

    def labels(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(self.view[0], 1, self.view[2])

    def checked_labels(self, program: Program, tensor: Tensor, ignored: float = NO_LABEL) -> Tensor:
        describe_range_check(self, program, "the label", tensor, self.view[1], ignored)
        return self.labels(tensor)

    @property
    def class_index(self) -> Tensor:
        return self.counting(self.view[1])[:, None]


class SoftmaxLoss(ClassLoss):
    """Starts with a softmax, which an optional second top shows."""

    tops = between(1, 2)

    def describe_probabilities(self, program: Program, bottom: Tensors, top: Tensors) -> Tensor:
        probabilities = self.scratch("probabilities", self.view)
        describe_softmax(self, program, bottom[0].reshape(*self.view), probabilities)
        for shown in top[1:]:
            program.copy(shown.reshape(*self.view), probabilities)
        return probabilities


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(SoftmaxLoss):
    """-log(softmax(x)[label])"""

    blocks: ClassVar[tuple[str, ...]] = ("softmax_param", "loss_param")

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view = class_view(bottom[0], bottom[1], softmax_axis(self.layer_param.softmax_param))
        return [(), bottom[0]]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        labels = self.checked_labels(program, bottom[1], self.ignored)
        picked = describe_pick(
            self, program, self.describe_probabilities(program, bottom, top), labels
        )
        describe_total(
            program,
            top[0],
            self.describe_divisor(program, labels, self.view[0]),
            lambda p, label, ignored, least: where(
                counts(label, ignored), -log(maximum(p, least)), 0
            ),
            *(picked, labels, self.ignored, SOFTMAX_FLOOR),
        )

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        classes = self.labels(self.scratch("classes", bottom[1].data.shape))
        program.map(
            bottom[0].diff.reshape(*self.view),
            lambda p, label, i, ignored, dy, n: where(
                label != ignored, (p - (label == i)) * (dy / n), 0
            ),
            *(self.scratch("probabilities", self.view), classes, self.class_index, self.ignored),
            *(top[0].diff, self.scratch("divisor", ())),
        )


@register_layer("InfogainLoss")
class InfogainLoss(SoftmaxLoss):
    """-sum(H[label] * log(softmax(x))), with H a third bottom or the file `source`."""

    blocks = ("infogain_loss_param", "loss_param")
    bottoms = between(2, 3)

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        if len(bottom) == 2:
            source = self.layer_param.infogain_loss_param.source
            require(source, "the matrix must be a third bottom, or the file `source`")
            self.stored_matrix = Tensor.holding(read_blob(source).values(), self.blobs.dtype)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view = class_view(bottom[0], bottom[1], self.layer_param.infogain_loss_param.axis)
        matrix, classes = bottom[2] if bottom[2:] else self.stored_matrix.shape, self.view[1]
        require(
            prod(matrix) == classes**2, f"{classes} classes cannot use a matrix of shape {matrix}"
        )
        return [(), bottom[0]]

    @property
    def rows(self) -> Tensor:
        """H[label], as (outer, inner, classes)."""
        return self.scratch("rows", (self.view[0], self.view[2], self.view[1]))

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        labels = self.checked_labels(program, bottom[1], self.ignored)
        matrix = (bottom[2] if bottom[2:] else self.stored_matrix).reshape(
            self.view[1], self.view[1]
        )
        program.add(ops.Gather(matrix[None], labels.grouped(), self.rows.grouped(0, 2)))

        def term(p: Symbol, gain: Symbol, label: Symbol, ignored: Symbol, least: Symbol) -> Symbol:
            return where(counts(label, ignored), -gain * log(maximum(p, least)), 0)

        p, gains = self.describe_probabilities(program, bottom, top), self.rows.transpose(0, 2, 1)
        divisor = self.describe_divisor(program, labels, self.view[0])
        describe_total(
            program, top[0], divisor, term, p, gains, labels, self.ignored, PROBABILITY_FLOOR
        )

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        labels, gains = self.labels(bottom[1].data), self.rows.transpose(0, 2, 1)
        total = self.scratch("total gain", labels.shape)

        def gradient(
            p: Symbol,
            gain: Symbol,
            total: Symbol,
            label: Symbol,
            ignored: Symbol,
            dy: Symbol,
            n: Symbol,
        ) -> Symbol:
            return where(counts(label, ignored), (p * total - gain) * (dy / n), 0)

        program.sum(total, identity, gains)
        program.map(
            bottom[0].diff.reshape(*self.view),
            gradient,
            *(self.scratch("probabilities", self.view), gains, total, labels, self.ignored),
            *(top[0].diff, self.scratch("divisor", ())),
        )


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(ClassLoss):
    """-log(x[label]), for x that holds probabilities."""

    def resolve(self, bottom: Shapes) -> Shapes:
        self.resolve_samples(bottom)
        return [()]

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        labels = self.checked_labels(program, bottom[1])
        terms = (
            describe_pick(self, program, bottom[0].reshape(*self.view), labels),
            PROBABILITY_FLOOR,
        )
        describe_total(
            program, top[0], self.batch, lambda p, least: -log(maximum(p, least)), *terms
        )

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        x = bottom[0].reshape(*self.view)
        program.map(
            x.diff,
            lambda p, label, i, least, dy, n: where(
                whole(label) == i, -dy / n / maximum(p, least), 0
            ),
            *(x.data, self.labels(bottom[1].data), self.class_index, PROBABILITY_FLOOR),
            *(top[0].diff, self.batch),
        )


def _hinge(x: Symbol, label: Symbol, index: Symbol) -> tuple[Symbol, Symbol]:
    """How far the score is inside the margin, and that distance's slope."""
    slope = 1 - 2 * (whole(label) == index)
    return maximum(1 + slope * x, 0), slope


@register_layer("HingeLoss")
class HingeLoss(ClassLoss):
    """One-against-all hinge loss, plain (L1) or squared (L2)."""

    blocks = ("hinge_loss_param",)

    def resolve(self, bottom: Shapes) -> Shapes:
        self.resolve_samples(bottom)
        self.is_squared = float(
            self.layer_param.hinge_loss_param.norm == caffe_pb2.HingeLossParameter.L2
        )
        return [()]

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        super().prepare(bottom, top)
        message = self.layer_param
        # Caffe keeps the margins in the bottom's diff. With no backward pass to replace them, they
        # reach the layers below, and this layer gives Caffe's numbers there too.
        self.leaves_margins = list(message.loss_weight) == [0] and not message.propagate_down
        if self.leaves_margins and self.phase == caffe_pb2.TRAIN:
            logger.warning(
                "layer %r: as in Caffe, a HingeLoss with loss_weight 0 adds its margins to its "
                "bottom's gradient; give it `propagate_down: [false, false]` to stop that",
                self.name,
            )

    def _forward_program(self, bottom: Blobs, top: Blobs) -> Program:
        program = super()._forward_program(bottom, top)
        if self.leaves_margins:
            x, dx = (bottom[0]._tensor(diff).reshape(*self.view) for diff in (False, True))
            labels = self.labels(bottom[1]._tensor())
            program.map(dx, lambda *terms: _hinge(*terms)[0], x, labels, self.class_index)
        return program

    def describe_forward(self, program: Program, bottom: Tensors, top: Tensors) -> None:
        def term(x: Symbol, label: Symbol, index: Symbol, is_squared: Symbol) -> Symbol:
            depth, _ = _hinge(x, label, index)
            return where(is_squared, depth * depth, depth)

        terms = (
            bottom[0].reshape(*self.view),
            self.checked_labels(program, bottom[1]),
            self.class_index,
        )
        describe_total(program, top[0], self.batch, term, *terms, self.is_squared)

    def describe_backward(self, program: Program, top: Pairs, bottom: Pairs) -> None:
        def gradient(
            x: Symbol, label: Symbol, index: Symbol, is_squared: Symbol, dy: Symbol, n: Symbol
        ) -> Symbol:
            depth, slope = _hinge(x, label, index)
            return where(is_squared, 2 * depth, depth > 0) * slope * (dy / n)

        x = bottom[0].reshape(*self.view)
        terms = x.data, self.labels(bottom[1].data), self.class_index, self.is_squared
        program.map(x.diff, gradient, *terms, top[0].diff, self.batch)
