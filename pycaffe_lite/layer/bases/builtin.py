"""What the built-in layers declare about themselves, for nets to read."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, cast

from pycaffe_lite.containers import BlobList
from pycaffe_lite.errors import InvalidInputError, InvalidTypeError, located
from pycaffe_lite.ir.memory import DType
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.layer.bases.layer import Blobs, Layer
from pycaffe_lite.proto.arrays import StoredBlob
from pycaffe_lite.proto.caffe_pb2 import LayerParameter

MANY = 2**31
Stored = dict[int, StoredBlob]


def exactly(count: int) -> range:
    return range(count, count + 1)


def between(least: int, most: int) -> range:
    return range(least, most + 1)


def at_least(count: int) -> range:
    return range(count, MANY)


def canonical_axis(axis: int, shape: Shape, name: str = "axis") -> int:
    if not -len(shape) <= axis < len(shape):
        raise InvalidInputError(f"{name} {axis} does not exist in the shape {shape}")
    return axis % len(shape)


def _check_count(kind: str, what: str, allowed: range, count: int) -> None:
    if count not in allowed:
        most = " or more" if allowed.stop == MANY else f" to {allowed[-1]}" * (len(allowed) > 1)
        raise InvalidInputError(f"{kind} takes {allowed.start}{most} {what}(s), not {count}")


class _AssignedInPlace:
    """A net holds its layers' lists of blobs. With no `__get__`, to read one costs no call."""

    def __set__(self, layer: BuiltinLayer, blobs: Blobs) -> None:
        layer.blobs[:] = blobs


class BuiltinLayer(Layer):
    blocks: ClassVar[tuple[str, ...]] = ()
    """The fields of LayerParameter that hold this type's settings."""
    unused_blocks: ClassVar[tuple[str, ...]] = ()
    """Blocks that real files give it to no effect, in which unknown fields do no harm."""
    bottoms: ClassVar[range] = exactly(1)
    tops: ClassVar[range] = exactly(1)
    is_loss: ClassVar[bool] = False
    shape_depends_on_data: ClassVar[bool] = False
    statistics: tuple[int, ...] = ()
    """The blobs that no solver may update, whatever the prototxt says."""
    input_files: Sequence[str] = ()
    """Those that it reads, and that have a format which some layer writes."""
    protected_files: Sequence[str] = ()
    """Those that it must not write: see `protect_inputs`."""

    blobs = cast(BlobList, _AssignedInPlace())

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        layer = super().__new__(cls)
        vars(layer)["blobs"] = BlobList()
        return layer

    @functools.cached_property
    def name(self) -> str:
        return self.layer_param.name or self.type

    def is_differentiable(self, bottom_index: int) -> bool:
        """False for a bottom such as a label, which force_backward then leaves alone."""
        return True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        with located(layer=self.name):
            _check_count(self.type, "bottom", self.bottoms, len(bottom))
            _check_count(self.type, "top", self.tops, len(top))
            self.prepare(bottom, top)
            self.reshape(bottom, top)
            if self.is_loss or self.layer_param.loss_weight:
                for blob, weight in zip(top, loss_weights(self, len(top)), strict=True):
                    if weight:
                        blob.diff[...] = weight

    def prepare(self, bottom: Blobs, top: Blobs) -> None:
        """The part of setup that is the layer's own."""

    def wanted_from_file(self) -> Collection[int]:
        """The blobs that a pass reads, and whose values the layer's settings do not give."""
        return range(len(self.blobs))

    def adapt(self, stored: Stored) -> Stored | LayerParameter:
        """The stored blobs in this layer's order and shapes, where its forks have had others.

        If they are a namesake's, the settings that make this layer into it; that is then asked.
        """
        return stored

    def reshaped(self, stored: Stored) -> Stored:
        """An `adapt` for a layer whose forks agree on all but the axes."""
        shapes = dict(enumerate(blob.shape for blob in self.blobs))
        return {
            index: blob.seen_as(shapes.get(index, blob.shape)) for index, blob in stored.items()
        }

    def save_state(self) -> Any:
        """What a resumed run needs besides the blobs, as JSON values; None if nothing."""

    def load_state(self, state: Any) -> None:
        pass

    def writes_weights(self) -> bool:
        """Whether a forward pass may change its blobs."""
        return False

    def continue_from(self, original: Any) -> None:
        """For a copy with the original's attributes: take up where that stands, and share none of
        what a pass changes."""
        self.load_state(original.save_state())


class SourceLayer(BuiltinLayer):
    """Has no bottoms, and gives its tops their shapes when it fills them."""

    bottoms, tops = exactly(0), at_least(1)
    is_fed_by_caller: ClassVar[bool] = False
    """Whether it only hands on the caller's arrays, so that a flow takes its tops as inputs."""


def require_dtype(blobs: Blobs, dtype: DType) -> None:
    for blob in blobs:
        if blob._data.dtype != dtype:
            raise InvalidTypeError("float32 and float64 blobs cannot be mixed in one layer")


def loss_weights(layer: Layer, tops: int) -> list[float]:
    given = layer.layer_param.loss_weight[:]
    if isinstance(layer, BuiltinLayer) and layer.is_loss and len(given) <= 1:
        return (given or [1.0]) + [0.0] * (tops - 1)
    if len(given) not in (0, tops):
        raise InvalidInputError(f"{len(given)} loss_weight values are given for {tops} top(s)")
    return given or [0.0] * tops


def protect_inputs(layers: Sequence[Layer]) -> None:
    """Tell each of these layers what the others read."""
    ours = [layer for layer in layers if isinstance(layer, BuiltinLayer)]
    inputs = [path for layer in ours for path in layer.input_files]
    for layer in ours if inputs else ():
        layer.protected_files = inputs
