"""MultiStageMeanfield: CRF-RNN's rounds of a dense conditional random field."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.data import lists
from pycaffe_lite.errors import WeightsMisfitError, require
from pycaffe_lite.ir.forms import require_same
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import exactly
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.host import HostLayer
from pycaffe_lite.layer.bases.layer import Blobs
from pycaffe_lite.layer.forks.segmentation.lattice import Lattice
from pycaffe_lite.layer.parts.pooler import image_size
from pycaffe_lite.layer.registry import register_layer

# The files that give the diagonals, and the published values for when they are absent.
DIAGONALS = {"spatial.par": 3.0, "bilateral.par": 5.0}


def _diagonal(file: str, classes: int) -> Array:
    if not os.path.exists(file):
        return np.full(classes, DIAGONALS[file])
    with lists.reading(file) as lines:
        numbers = [number for line in lines for number in lists.numbers_in(line)]
        require(len(numbers) >= classes, f"it holds {len(numbers)} numbers for {classes} classes")
    return np.array(numbers[:classes])


def _by_pixel(planes: Array) -> Array:
    return planes.reshape(len(planes), -1).T.astype(float)


class _Round(NamedTuple):
    """Each array is (pixels, classes)."""

    chances: Array
    filtered: list[Array]
    message: Array
    scores: Array


@register_layer("MultiStageMeanfield")
class MultiStageMeanfield(HostLayer):
    """From unary scores, starting scores and the picture. The blobs weigh the spatial filter's
    classes, the bilateral filter's, and their compatibility."""

    blocks = ("multi_stage_meanfield_param",)
    bottoms = exactly(3)
    shape_depends_on_data = False

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        image_size(bottom[0].shape)
        classes = bottom[0].shape[1]
        if not self.blobs:
            for diagonal in *(_diagonal(file, classes) for file in DIAGONALS), -np.ones(classes):
                self.blobs.add_blob(1, 1, classes, classes)
                self.blobs[-1].data[0, 0] = np.diag(diagonal)

    def resolve(self, bottom: Shapes) -> Shapes:
        param, (unary, start, picture) = self.layer_param.multi_stage_meanfield_param, bottom
        require_same([unary, start])
        require(param.num_iterations, "num_iterations is missing or 0")
        thetas = param.theta_alpha, param.theta_beta, param.theta_gamma
        require(min(thetas) > 0, "the thetas must be positive")
        wanted = unary[0], 3, *image_size(unary)
        require(
            picture == wanted and all(unary[1:]), f"the picture must be {wanted}, not {picture}"
        )
        sizes = [blob.count for blob in self.blobs]
        if sizes != [unary[1] ** 2] * 3:
            raise WeightsMisfitError(f"the input no longer fits the weights: it is {unary}")
        return [unary]

    def _matrices(self, classes: int) -> list[Array]:
        return [blob.const_data.reshape(classes, classes).astype(float) for blob in self.blobs]

    def _lattices(self, picture: Array) -> list[Lattice]:
        param = self.layer_param.multi_stage_meanfield_param
        require(np.isfinite(picture).all(), "the picture holds NaN or infinity")
        places = _by_pixel(np.indices(picture.shape[1:])[::-1])
        bilateral = np.c_[places / param.theta_alpha, _by_pixel(picture) / param.theta_beta]
        return [Lattice(places / param.theta_gamma), Lattice(bilateral)]

    def _rounds(self, unary: Array, start: Array, lattices: list[Lattice]) -> Iterator[_Round]:
        *mixings, compatibility = self._matrices(len(unary))
        scores = _by_pixel(start)
        for _ in range(self.layer_param.multi_stage_meanfield_param.num_iterations):
            chances = np.exp(scores - scores.max(axis=1, keepdims=True))
            chances /= chances.sum(axis=1, keepdims=True)
            filtered = [lattice.forward(chances) for lattice in lattices]
            message = filtered[0] @ mixings[0].T + filtered[1] @ mixings[1].T
            scores = _by_pixel(unary) - message @ compatibility.T
            yield _Round(chances, filtered, message, scores)

    def compute(self, *bottom: Array) -> Sequence[Array]:
        result = np.empty(bottom[0].shape)
        for index, (unary, start, picture) in enumerate(zip(*bottom, strict=True)):
            for each in self._rounds(unary, start, self._lattices(picture)):
                result[index] = each.scores.T.reshape(unary.shape)
        return [result]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """The rounds run again, so that a forward pass need keep nothing."""
        super().backward(top, propagate_down, bottom)
        arrays = (blob.const_data for blob in bottom)
        for index, (unary, start, picture) in enumerate(zip(*arrays, strict=True)):
            *mixings, compatibility = self._matrices(len(unary))
            *dmixings, dcompatibility = (blob.diff[0, 0] for blob in self.blobs)
            lattices = self._lattices(picture)
            dscores = _by_pixel(top[0].const_diff[index])
            dunary = np.zeros(dscores.shape)
            for each in reversed(list(self._rounds(unary, start, lattices))):
                dunary += dscores
                dcompatibility -= dscores.T @ each.message
                dmessage = -dscores @ compatibility
                dchances = np.zeros(dscores.shape)
                for which, lattice in enumerate(lattices):
                    dmixings[which] += dmessage.T @ each.filtered[which]
                    dchances += lattice.backward(dmessage @ mixings[which])
                dscores = each.chances * (
                    dchances - (dchances * each.chances).sum(1, keepdims=True)
                )
            for blob, is_wanted, diff in zip(
                bottom, propagate_down, (dunary, dscores), strict=False
            ):
                if is_wanted:
                    blob.diff[index] = diff.T.reshape(unary.shape)
