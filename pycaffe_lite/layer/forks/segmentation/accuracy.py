"""The segmentation forks' measures of accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pycaffe_lite.errors import require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.parts.labels import class_numbers, class_view
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.accuracy import Accuracy
from pycaffe_lite.proto import caffe_pb2


class SegNetAccuracy(Accuracy):
    """A class that the batch lacks scores 1, and a label of no class is a miss."""

    score_of_absent_class = 1.0
    refuses_unknown_labels = False  # its recipes ignore the void label in the loss only

    def resolve(self, bottom: Shapes) -> Shapes:
        total, (classes,) = super().resolve(bottom)
        return [total, (classes, 1, 1, 1)]


@register_layer("EltwiseAccuracy")
class EltwiseAccuracy(Accuracy):
    blocks = ("eltwise_accuracy_param",)
    tops = exactly(1)

    def settings(self) -> caffe_pb2.AccuracyParameter:
        return self.layer_param.eltwise_accuracy_param

    def resolve(self, bottom: Shapes) -> Shapes:
        super().resolve(bottom)
        return [(1, 1, 1, 1)]


@register_layer("SegAccuracy")
class SegAccuracy(HostLayer):
    """The pixels' accuracy, the mean recall of the classes that occur, and the mean IoU of all.

    Without `reset`, it goes on counting from pass to pass.
    """

    blocks = ("seg_accuracy_param",)
    bottoms = exactly(2)
    shape_depends_on_data = False

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        self.has_memory = not self.layer_param.seg_accuracy_param.reset
        self.earlier: Array = np.zeros((3, 1))

    def save_state(self) -> Any:
        return self.earlier.tolist() if self.has_memory else None

    def load_state(self, state: Any) -> None:
        if state is not None:
            self.earlier = np.reshape(np.array(state, float), (3, -1))

    def resolve(self, bottom: Shapes) -> Shapes:
        self.view = class_view(bottom[0], bottom[1], 1)
        require(self.earlier.shape[1] in (1, self.view[1]), "the number of classes has changed")
        return [(1, 1, 1, 3)]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        scores, tallies = self.results(*(blob.const_data for blob in bottom))
        top[0]._load(scores)
        if self.has_memory:
            self.earlier = tallies

    def compute(self, *bottom: Array) -> Sequence[Array]:
        """Also each class's pixels: the true ones, the predicted ones, and those that are both."""
        classes = self.view[1]
        guesses = classes - 1 - bottom[0].reshape(self.view)[:, ::-1].argmax(axis=1).ravel()
        labels = np.trunc(bottom[1]).ravel()
        is_counted = ~np.isin(labels, self.layer_param.seg_accuracy_param.ignore_label)
        labels, guesses = class_numbers(labels[is_counted], classes), guesses[is_counted]
        groups = labels, guesses, labels[labels == guesses]
        tallies = self.earlier + [np.bincount(group, minlength=classes) for group in groups]
        true, predicted, right = tallies
        either = true + predicted - right
        recall = (right / true)[true > 0].sum() / max(np.count_nonzero(true), 1)
        scores = (
            right.sum() / max(true.sum(), 1),
            recall,
            np.where(either, right / either, 1).mean(),
        )
        return np.reshape(scores, (1, 1, 1, 3)), tallies
