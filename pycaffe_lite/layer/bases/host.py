"""The base of layers whose results have a shape that only the data can tell."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from pycaffe_lite.errors import located, require
from pycaffe_lite.ir.forms import Form
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.layer.bases.builtin import BuiltinLayer
from pycaffe_lite.layer.bases.compute import Shapes
from pycaffe_lite.layer.bases.layer import Blobs


class HostLayer(BuiltinLayer):
    """Runs on the host in either mode, and has no gradient."""

    shape_depends_on_data = True
    has_memory = False
    """Whether a forward pass leaves something behind for the next."""

    def is_differentiable(self, bottom_index: int) -> bool:
        return False

    def resolve(self, bottom: Shapes) -> Shapes:
        """Check the settings against these shapes; return the tops' shapes before any pass."""
        raise NotImplementedError

    def compute(self, *bottom: Array) -> Sequence[Array]:
        raise NotImplementedError

    def form(self) -> Form | None:
        """What the resolved layer is, if a form says it."""
        return None

    def results(self, *bottom: Array) -> Sequence[Array]:
        """The tops' values. This leaves the layer as it is, so threads may call it at once."""
        with located(layer=self.name), np.errstate(all="ignore"):
            twin, _ = self.resolved_copy([array.shape for array in bottom])
            return twin.compute(*bottom)

    def resolved_copy(self, bottom: Shapes) -> tuple[HostLayer, Shapes]:
        twin = copy.copy(self)
        return twin, twin.resolve(bottom)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        with located(layer=self.name):
            require(not set(bottom) & set(top), f"{self.type} cannot work in place")
            for blob, shape in zip(
                top, self.resolve([b._array_shape for b in bottom]), strict=False
            ):
                blob.reshape(shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        results = self.results(*(blob.const_data for blob in bottom))
        for blob, values in zip(top, results, strict=False):
            blob.reshape(values.shape)
            blob._load(values)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob, is_wanted in zip(bottom, propagate_down, strict=True):
            if is_wanted:
                blob.diff[...] = 0


class HostLoss(HostLayer):
    """A loss that searches or matches, and finds its gradients along with its value."""

    is_loss = True
    shape_depends_on_data = False
    obeys_loss_weight: ClassVar[bool] = True
    _gradients: Sequence[Array] = ()

    def is_differentiable(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def evaluate(self, *bottom: Array) -> tuple[float, Sequence[Array]]:
        """The loss, and the gradients of the first bottoms."""
        raise NotImplementedError

    def compute(self, *bottom: Array) -> Sequence[Array]:
        loss, gradients = self.evaluate(*bottom)
        return [np.array(loss), *gradients]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        loss, *self._gradients = self.results(*(blob.const_data for blob in bottom))
        top[0]._load(loss)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        super().backward(top, propagate_down, bottom)
        weight = top[0].const_diff.item() if self.obeys_loss_weight else 1
        for blob, is_wanted, gradient in zip(bottom, propagate_down, self._gradients, strict=False):
            if is_wanted:
                with located(layer=self.name):
                    require(gradient.size == blob.count, "its bottoms have changed since forward")
                np.multiply(gradient.reshape(blob.shape), weight, out=blob.diff)
