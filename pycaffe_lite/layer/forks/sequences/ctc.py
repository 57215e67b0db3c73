"""Connectionist temporal classification, in the two families that wrap warp-ctc."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLoss
from pycaffe_lite.layer.forks.sequences.labels import class_count, require_rows, without_blanks
from pycaffe_lite.layer.parts.labels import class_numbers
from pycaffe_lite.layer.registry import register_layer


def _path_sums(chances: Array, states: Array) -> Array:
    """Of the paths up to each step and state. `chances` are logarithms, (T, N, states)."""
    barriers = np.full(states.shape, -inf)  # to skipping the blank between two different labels
    barriers[:, 2:][states[:, 2:] != states[:, :-2]] = 0
    sums = np.empty(chances.shape)
    before = np.full((len(states), states.shape[1] + 2), -inf)
    before[:, 2] = 0
    for step, own in enumerate(chances):
        arrived = np.logaddexp(before[:, 2:], before[:, 1:-1])
        skipped = before[:, :-2] + barriers if step else -inf
        before[:, 2:] = sums[step] = np.logaddexp(arrived, skipped) + own
    return sums


def ctc(scores: Array, lengths: Array, strings: list[Array], blank: int) -> tuple[Array, Array]:
    """Each sample's cost, and the gradient of their sum. A string that cannot fit costs 0."""
    steps, count, _ = scores.shape
    logs = scores - scores.max(axis=2, keepdims=True)
    logs = logs - np.log(np.exp(logs).sum(axis=2, keepdims=True))
    last_states = np.array([2 * len(string) for string in strings])
    states = np.full((count, last_states.max() + 2), blank)
    for row, string in zip(states, strings, strict=True):
        row[1 : 2 * len(string) : 2] = string
    needed = np.array([len(each) + np.count_nonzero(each[1:] == each[:-1]) for each in strings])
    fits = np.maximum(needed, 1) <= lengths

    step, sample, state = np.ix_(range(steps), range(count), range(states.shape[1]))
    is_used = (step < lengths[:, None]) & (state <= last_states[:, None]) & fits[:, None]
    chances = np.where(is_used, logs[step, sample, states], -inf)
    # Each sample's steps and states backwards. What is unused stays in its place.
    late = np.where(step < lengths[:, None], lengths[:, None] - 1 - step, step)
    far = np.where(state <= last_states[:, None], last_states[:, None] - state, state)
    forwards = _path_sums(chances, states)
    backwards = _path_sums(chances[late, sample, far], states[sample[0], far[0]])[late, sample, far]
    totals = np.logaddexp(backwards[0, :, 0], backwards[0, :, 1])

    is_reached = is_used & (forwards > -inf) & (backwards > -inf)
    shares = np.where(is_reached, np.exp(forwards + backwards - chances - totals[:, None]), 0)
    gradient = np.exp(logs) * is_used[:, :, :1]
    np.subtract.at(gradient, (step, sample, states), shares)
    return np.where(fits, -totals, 0), gradient


@register_layer("CtcLoss")
class CtcLoss(HostLoss):
    """From raw scores (T, N, C). The top is the mean cost, and the gradient that of the sum."""

    blocks = ("ctc_loss_param",)
    bottoms = exactly(2)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, classes = self.layer_param.ctc_loss_param, class_count(bottom[0])
        wanted = param.time_step, param.alphabet_size
        require(
            wanted == (bottom[0][0], classes),
            f"time_step and alphabet_size are {wanted}, and the scores {bottom[0]}",
        )
        require(0 <= param.blank_label < classes, f"blank_label must be under {classes}")
        require_rows(bottom[1], bottom[0][1])
        return [()]

    def evaluate(self, *bottom: Array) -> tuple[float, Sequence[Array]]:
        scores = bottom[0].reshape(*bottom[0].shape[:2], -1)
        steps, count, classes = scores.shape
        blank = self.layer_param.ctc_loss_param.blank_label
        strings = without_blanks(bottom[1], blank, classes)
        costs, gradient = ctc(scores, np.full(count, steps), strings, blank)
        return costs.mean(), [gradient]


@register_layer("WarpCTCLoss")
class WarpCTCLoss(HostLoss):
    """As CtcLoss, with three ways to give the labels. The gradient ignores the loss weight."""

    blocks = ("ctc_loss_param",)
    bottoms = between(2, 4)
    obeys_loss_weight = False

    def resolve(self, bottom: Shapes) -> Shapes:
        classes, (steps, count) = class_count(bottom[0]), bottom[0][:2]
        self.blank = self.layer_param.ctc_loss_param.blank_index
        require(0 <= self.blank < classes, f"blank_index must be from 0 to {classes - 1}")
        sizes = list(map(prod, bottom[1:]))
        if len(bottom) == 2:
            require_rows(bottom[1], count)
        elif len(bottom) == 3:
            require(sizes == [steps * count] * 2, f"the flags and labels must be {(steps, count)}")
        else:
            fits = sizes[:2] == [count] * 2 and sizes[2] % count == 0
            require(
                fits, f"it needs {count} lengths of inputs and of labels, and labels (L, {count})"
            )
        return [()]

    def _lengths_and_strings(
        self, given: Sequence[Array], shape: Shape
    ) -> tuple[Array, list[Array]]:
        steps, count, classes = shape
        if len(given) == 1:
            return np.full(count, steps), without_blanks(given[0], self.blank, classes)
        labels = given[-1].reshape(-1, count).T
        if len(given) == 2:
            lengths = 1 + _leading(given[0].reshape(steps, count).T[:, 1:] != 0)
            sizes = _leading(labels >= 0)
            labels = labels + (self.blank == 0)
        else:
            lengths, sizes = given[0].ravel(), given[1].ravel()
            require(
                ((lengths >= 0) & (lengths <= steps)).all(), f"a length is not from 0 to {steps}"
            )
            require(((sizes >= 0) & (sizes <= labels.shape[1])).all(), "a label's length is wrong")
        rows = zip(labels, sizes.astype(int), strict=True)
        return lengths.astype(int), [class_numbers(row[:size], classes) for row, size in rows]

    def evaluate(self, *bottom: Array) -> tuple[float, Sequence[Array]]:
        scores = bottom[0].reshape(*bottom[0].shape[:2], -1)
        costs, gradient = ctc(
            scores, *self._lengths_and_strings(bottom[1:], scores.shape), self.blank
        )
        counted = costs[~np.isinf(costs)]
        return counted.sum() / max(len(counted), 1), [gradient]


def _leading(flags: Array) -> Array:
    """How many are true at the start of each row."""
    return np.asarray(np.logical_and.accumulate(flags, axis=1).sum(axis=1))
