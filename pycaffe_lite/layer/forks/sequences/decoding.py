"""Reads strings from a CTC net's scores, by each step's best class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import between, exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.forks.sequences.labels import class_count, require_rows, without_blanks
from pycaffe_lite.layer.registry import register_layer


def _decoded(scores: Array, blank: int, merges: bool = True) -> list[Array]:
    """From (N, T, C)."""
    best = scores.reshape(*scores.shape[:2], -1).argmax(axis=2)
    is_kept = best != blank
    if merges:
        is_kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [row[kept] for row, kept in zip(best, is_kept, strict=True)]


def _edit_distance(first: Array, second: Array) -> int:
    steps = np.arange(len(second) + 1)
    row = steps
    for letter in first:
        without_insertions = np.minimum(row + 1, np.r_[row[0] + 1, row[:-1] + (second != letter)])
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


@register_layer("CTCGreedyDecoder")
class CTCGreedyDecoder(HostLayer):
    """From (T, N, C) to strings, padded with -1. With labels: their likeness, and the share of
    strings that are right."""

    blocks = ("ctc_decoder_param",)
    bottoms = between(1, 2)
    shape_depends_on_data = False

    def resolve(self, bottom: Shapes) -> Shapes:
        self.classes = class_count(bottom[0])
        index = self.layer_param.ctc_decoder_param.blank_index
        self.blank = self.classes - 1 if index < 0 else index
        steps, count = bottom[0][:2]
        if bottom[1:]:
            require_rows(bottom[1], count)
        return [(1, 2, 1, 1) if bottom[1:] else (count, steps, 1, 1)]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        merges = self.layer_param.ctc_decoder_param.ctc_merge_repeated
        strings = _decoded(bottom[0].swapaxes(0, 1), self.blank, merges)
        if bottom[1:]:
            pairs = zip(strings, without_blanks(bottom[1], self.blank, self.classes), strict=True)
            errors = np.array([_edit_distance(a, b) / max(len(a), len(b), 1) for a, b in pairs])
            return [np.reshape([1 - errors.mean(), (errors == 0).mean()], (1, 2, 1, 1))]
        rows = np.full((len(strings), len(bottom[0])), -1.0)
        for row, string in zip(rows, strings, strict=True):
            row[: len(string)] = string
        return [rows[:, :, None, None]]


@register_layer("LabelsequenceAccuracy")
class LabelsequenceAccuracy(HostLayer):
    """From (N, T, C) and labels, the share of strings that are right."""

    blocks = ("labelsequence_accuracy_param",)
    bottoms = exactly(2)
    shape_depends_on_data = False

    def resolve(self, bottom: Shapes) -> Shapes:
        self.classes = class_count(bottom[0])
        require_rows(bottom[1], bottom[0][0])
        return [()]

    def compute(self, *bottom: Array) -> Sequence[Array]:
        blank = self.layer_param.labelsequence_accuracy_param.blank_label
        truth = without_blanks(bottom[1], blank, self.classes)
        return [np.array(np.mean(list(map(np.array_equal, _decoded(bottom[0], blank), truth))))]
