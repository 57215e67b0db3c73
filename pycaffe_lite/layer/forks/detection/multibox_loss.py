"""MultiBoxLoss: SSD's loss on the boxes and classes of matched priors, and on hard negatives."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.backend.cpu import _boxes
from pycaffe_lite.data.geometry import areas
from pycaffe_lite.errors import require
from pycaffe_lite.ir.forms import prior_count
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLoss
from pycaffe_lite.layer.bases.loss import batch_size, fixed_divisor
from pycaffe_lite.layer.forks.detection.boxes import Truth, best_first, decoded
from pycaffe_lite.layer.forks.detection.matching import FREE, IGNORED, is_outside, match, offsets_to
from pycaffe_lite.layer.registry import register_layer
from pycaffe_lite.layer.stock.class_losses import SOFTMAX_FLOOR

LEAST_AREA_TO_MINE = 1e-5


class _Positives(NamedTuple):
    """Of one picture. Without share_location, a class has a set of offsets of its own."""

    priors: Array
    sets: Array
    labels: Array
    errors: Array

    def where(self, chosen: Array) -> _Positives:
        return _Positives(*(column[chosen] for column in self))


@register_layer("MultiBoxLoss")
class MultiBoxLoss(HostLoss):
    """From offsets, raw class scores, priors and AnnotatedData's labels."""

    blocks = ("multibox_loss_param", "loss_param")
    bottoms = exactly(4)

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def resolve(self, bottom: Shapes) -> Shapes:
        self.param = param = self.layer_param.multibox_loss_param
        offsets, scores, priors, labels = bottom
        classes, mines = param.num_classes, param.mining_type != param.NONE
        require(classes, "num_classes is missing or 0")
        require(param.background_label_id < classes, "background_label_id is not a class")
        require(param.share_location or not mines, "mining needs share_location")
        agrees = not param.HasField("do_neg_mining") or param.do_neg_mining == mines
        require(agrees, "do_neg_mining and mining_type disagree")
        require(param.sample_size > 0 and 0 <= param.neg_pos_ratio < inf, "a mining count is wrong")
        is_binary = classes == 2 and param.background_label_id == 0
        require(
            is_binary or not param.map_object_to_agnostic, "map_object_to_agnostic needs 2 classes"
        )
        self.count = prior_count(priors)
        self.sets = 1 if param.share_location else classes
        self.batch = batch_size(offsets, scores)
        sizes = prod(offsets[1:]), prod(scores[1:])
        require(
            offsets and scores and sizes == (4 * self.count * self.sets, self.count * classes),
            f"{self.count} priors and {classes} classes do not suit "
            f"offsets of {offsets} and scores of {scores}",
        )
        Truth.check_shape(labels)
        return [()]

    def _decoded(self, offsets: Array) -> Array:
        scaled = offsets if self.param.encode_variance_in_target else offsets * self.variances
        return decoded(self.priors, scaled, self.param.code_type).astype(np.float32)

    def _positives(self, matches: Array, truth: Truth, offsets: Array, boxes: Array) -> _Positives:
        """`boxes` are what was matched."""
        param, chosen = self.param, np.flatnonzero(matches >= 0)
        truth = truth.where(matches[chosen])
        sets = truth.labels * (not param.share_location)
        targets = offsets_to(truth.boxes, self.priors[chosen], param.code_type)
        variances = self.variances[chosen]
        require((variances > 0).all(), "a prior's variance is not positive")
        if param.encode_variance_in_target:
            errors = (offsets[chosen, sets] - targets) / variances
        else:
            errors = offsets[chosen, sets] - targets / variances
        if param.bp_inside:
            errors[is_outside(boxes[chosen])] = 0
        labels = np.ones_like(sets) if param.map_object_to_agnostic else truth.labels
        return _Positives(chosen, sets, labels, errors)

    def _matched(self, truth: Truth, offsets: Array) -> tuple[_Positives, Array, Array]:
        """Also each prior's match and best overlap, which only mining reads."""
        param = self.param
        groups = {0: truth}
        if not (param.share_location or param.use_prior_for_matching):
            groups = {
                label: truth.where(truth.labels == label) for label in np.unique(truth.labels)
            }
        parts = []
        for index, own in groups.items():
            boxes = (
                self.priors if param.use_prior_for_matching else self._decoded(offsets[:, index])
            )
            matches, best = match(boxes, own.boxes, param)
            parts.append(self._positives(matches, own, offsets, boxes))
        return _Positives(*map(np.concatenate, zip(*parts, strict=True))), matches, best

    def _box_losses(self, errors: Array) -> tuple[Array, Array]:
        """One for each positive, and their gradients."""
        slopes = errors if self.param.loc_loss_type == self.param.L2 else errors.clip(-1, 1)
        return (slopes * (errors - slopes / 2)).sum(axis=1), slopes

    def _class_losses(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        """One for each row, and the probabilities. A label of -1 is no class at all."""
        own = scores[np.arange(len(scores)), labels]
        if self.param.conf_loss_type == self.param.LOGISTIC:
            losses = np.logaddexp(scores, 0).sum(axis=1) - own * (labels >= 0)
            return losses, 1 / (1 + np.exp(-scores))
        by_class = np.ascontiguousarray(scores.T)  # NumPy is slow along short rows
        peaks = by_class.max(axis=0)
        powers = np.exp(by_class - peaks)
        totals = powers.sum(axis=0)
        losses = -np.log(np.maximum(np.exp(own - peaks) / totals, SOFTMAX_FLOOR))
        return losses, (powers / totals).T

    def _hardest(self, candidates: Array, losses: Array, most: int, offsets: Array) -> Array:
        param = self.param
        ranked = candidates[best_first(losses[candidates])]
        if param.HasField("nms_param") and param.nms_param.nms_threshold > 0:
            ranked = ranked if param.nms_param.top_k < 0 else ranked[: param.nms_param.top_k]
            boxes = self.priors if param.use_prior_for_nms else self._decoded(offsets[:, 0])
            ranked = ranked[areas(boxes[ranked]) >= LEAST_AREA_TO_MINE]
            limit = param.nms_param.nms_threshold
            ranked = ranked[_boxes.suppress(boxes[ranked].astype(float), limit, most=most)]
        return ranked[:most]

    def _chosen(
        self, truth: Truth, offsets: Array, scores: Array
    ) -> tuple[_Positives, Array, Array]:
        """The positives, and the priors that have a class loss, with their labels."""
        param = self.param
        mines = param.mining_type != param.NONE
        is_classless = param.conf_loss_type == param.LOGISTIC and not mines
        labels = np.full(self.count, -1 if is_classless else param.background_label_id)
        rows = np.arange(self.count)
        if not len(truth.boxes):
            nothing = np.empty(0, int)
            rows = nothing if mines else rows
            return _Positives(nothing, nothing, nothing, np.empty((0, 4))), rows, labels[rows]
        positives, matches, best = self._matched(truth, offsets)
        labels[positives.priors] = positives.labels
        if not mines:
            return positives, rows, labels
        losses, _ = self._class_losses(scores, labels)
        if param.mining_type == param.MAX_NEGATIVE:
            candidates = np.flatnonzero((matches == FREE) & (best < param.neg_overlap))
            most = int(np.float32(len(positives.priors)) * np.float32(param.neg_pos_ratio))
            rows = np.r_[
                positives.priors, self._hardest(candidates, losses, min(most, self.count), offsets)
            ]
        else:
            losses[positives.priors] += self._box_losses(positives.errors)[0]
            rows = self._hardest(rows, losses, param.sample_size, offsets)
            rows = rows[matches[rows] != IGNORED]
            positives = positives.where(np.isin(positives.priors, rows))
        return positives, rows, labels[rows]

    def evaluate(self, *bottom: Array) -> tuple[float, Sequence[Array]]:
        param, images = self.param, len(bottom[0])
        offsets = bottom[0].reshape(images, self.count, self.sets, 4)
        scores = bottom[1].reshape(images, self.count, param.num_classes)
        self.priors, self.variances = bottom[2][0].reshape(2, self.count, 4).astype(np.float32)
        classes = 2**31 if param.map_object_to_agnostic else param.num_classes
        truth = Truth.of(bottom[3], classes, param.background_label_id)
        truth = truth.where(~truth.are_difficult | param.use_difficult_gt)
        doffsets, dscores = np.zeros_like(offsets), np.zeros_like(scores)
        box_loss = class_loss = 0.0
        matched = 0
        for image in range(images):
            own = truth.where(truth.images == image)
            positives, rows, labels = self._chosen(own, offsets[image], scores[image])
            matched += len(positives.priors)
            losses, slopes = self._box_losses(positives.errors)
            box_loss += losses.sum(dtype=float)
            doffsets[image, positives.priors, positives.sets] = slopes
            losses, chances = self._class_losses(scores[image, rows], labels)
            class_loss += losses.sum(dtype=float)
            dscores[image, rows] = chances - (labels[:, None] == np.arange(param.num_classes))
        divisor = fixed_divisor(self.layer_param.loss_param, images, images * self.count, matched)
        # As in the fork, a term with no gradient is left out of the value too.
        has_boxes, has_classes, *_ = self.layer_param.propagate_down or [True] * 2
        doffsets *= param.loc_weight * has_boxes / divisor
        dscores *= has_classes / divisor
        loss = (param.loc_weight * box_loss * has_boxes + class_loss * has_classes) / divisor
        return loss, [doffsets, dscores]
