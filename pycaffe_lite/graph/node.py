"""One layer with its blobs."""

from __future__ import annotations

from collections.abc import Collection

from pycaffe_lite.blob import Blob, Stamp, stamp_of
from pycaffe_lite.containers import BlobList
from pycaffe_lite.graph.alias_diffs import AliasDiffs
from pycaffe_lite.ir.program import Program
from pycaffe_lite.layer.bases.builtin import BuiltinLayer, loss_weights
from pycaffe_lite.layer.bases.layer import Layer
from pycaffe_lite.layer.overrides import BOTH_WAYS, FORWARD, computer_of, has_our
from pycaffe_lite.proto.caffe_pb2 import LayerParameter, ParamSpec


class Node:
    """Keeps its own record of the wiring, since a user's layer may overwrite any attribute."""

    def __init__(
        self, message: LayerParameter, layer: Layer, bottom: list[Blob], top: list[Blob]
    ) -> None:
        self.name, self.message, self.layer = message.name, message, layer
        self.bottom: list[Blob] = BlobList(bottom)
        self.top: list[Blob] = BlobList(top)
        self.is_builtin = isinstance(layer, BuiltinLayer)
        self._is_input = self.is_builtin and message.type == "Input"
        self.computer = computer_of(layer)
        self.aliases: dict[Blob, Blob] = {}
        """Views that are still to be read and that it changes, each with the top that does so."""
        self.alias_diffs: AliasDiffs | None = None
        self._reshapes_itself = self.is_builtin and has_our(layer, *FORWARD)
        self.loss_weights = loss_weights(layer, len(top))
        self.losses: list[tuple[Blob, float]] = []
        if any(self.loss_weights):
            self.losses = [pair for pair in zip(top, self.loss_weights, strict=True) if pair[1]]
        self.needs_backward = False
        self.propagate_down = [False] * len(bottom)
        self.borrowed: list[int] = []  # the blobs that an earlier layer owns
        self._has_inline_blobs = bool(layer.blobs)
        self.has_weights = self._has_inline_blobs
        """Whether its blobs were written in the prototxt, loaded, or shared from such a layer."""
        self.is_fork_named = bool(message.fork)
        """Whether its fork was stated, and not inferred: weights then cannot overrule it."""
        self.added_settings: LayerParameter | None = None
        """What its stored blobs have shown, beyond the prototxt."""
        self._weighed: Stamp = []

    def param_spec(self, index: int) -> ParamSpec:
        if isinstance(self.layer, BuiltinLayer) and index in self.layer.statistics:
            name = self.message.param[index].name if index < len(self.message.param) else ""
            return ParamSpec(name=name, lr_mult=0, decay_mult=0)
        return self.message.param[index] if index < len(self.message.param) else ParamSpec()

    def wanted_from_file(self) -> Collection[int]:
        if self._has_inline_blobs:
            return ()
        if isinstance(self.layer, BuiltinLayer):
            return self.layer.wanted_from_file()
        return range(len(self.layer.blobs))

    def learns(self, index: int) -> bool:
        """Whether this layer computes that blob's gradient."""
        spec = self.param_spec(index)
        is_told = spec.HasField("param_propagate_down")
        return spec.param_propagate_down if is_told else bool(spec.lr_mult)

    def is_differentiable(self, index: int) -> bool:
        return not isinstance(self.layer, BuiltinLayer) or self.layer.is_differentiable(index)

    def setup(self) -> None:
        self.layer.setup(self.bottom, self.top)
        if not self._reshapes_itself:
            self.layer.reshape(self.bottom, self.top)
        self._weigh_losses()

    def reshape(self) -> None:
        self.layer.reshape(self.bottom, self.top)
        self._weigh_losses()

    def forward(self) -> None:
        if not self._reshapes_itself:
            self.layer.reshape(self.bottom, self.top)
        self.layer.forward(self.bottom, self.top)
        self._weigh_losses()

    def backward(self) -> None:
        if self.needs_backward:
            if self.alias_diffs:
                self.alias_diffs.gather()
            self.layer.backward(self.top, self.propagate_down, self.bottom)

    def ready_programs(self, is_backward: bool) -> list[Program] | None:
        """What an earlier pass has left, if running that is all that this pass would do."""
        if is_backward and not self.needs_backward:
            return []
        if self._is_input and not self.losses and has_our(self.layer, *BOTH_WAYS):
            return [Program()]
        computer = self.computer
        if not (computer and computer._forward and computer.is_resolved_for(self.bottom, self.top)):
            return None
        if computer.shape_depends_on_data or not has_our(self.layer, *BOTH_WAYS):
            return None
        if is_backward:
            program = computer._backward.get(tuple(self.propagate_down))
            return [program] if program and not self.alias_diffs else None
        if computer is not self.layer:  # a user may have changed what the formula uses
            self.reshape()
        return [computer._forward] if computer._forward else None

    def _weigh_losses(self) -> None:
        """A loss's diff holds its weight, from which the backward pass starts."""
        if not self.losses:
            return
        stamp = stamp_of(*[blob for blob, _ in self.losses])
        if stamp != self._weighed:
            for blob, weight in self.losses:
                blob.diff[...] = weight
            self._weighed = stamp
